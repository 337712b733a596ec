"""What an operation does to other collections, through views, joins and outputs. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile, pairwise
from typing import Any

from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.workload.commands import pipeline_operation
from shardlab.workload.operation import Operation, Via
from shardlab.workload.pipelines import all_of, reads_documents
from shardlab.workload.stand_ins import stand_in

Schemas = Mapping[str, CollectionSchema]  # By DATABASE.COLLECTION.

_NAMING_STAGES = ("$lookup", "$graphLookup", "$unionWith", "$out", "$merge")
_OF_A_QUERY = {"$match", "$sort", "$skip", "$limit", "$project"}
_MAX_VIEW_DEPTH = 20  # The server's own limit.


def on_collections(operation: Operation, schemas: Schemas, depth: int = 0) -> list[Operation]:
    """The operation and then all its joins and outputs, each on a real collection and not on a view."""
    resolved = resolve_view(operation, schemas)
    if depth > _MAX_VIEW_DEPTH:
        raise ShardlabError(f"The joins of {operation.collection} are nested over {_MAX_VIEW_DEPTH} deep.")
    # A join compares by the collation of the pipeline, and not by that of the collection it reads.
    own = schemas[resolved.collection].collation if resolved.collection in schemas else None
    outer = replace(resolved, collation=resolved.collation or own or SIMPLE_COLLATION)
    joined = (found for join in _direct(outer) for found in on_collections(join, schemas, depth + 1))
    return [resolved] * reads_documents(resolved.pipeline) + [*joined]


def joins_of(operation: Operation) -> list[Operation]:
    """Each $lookup, $graphLookup and $unionWith at any depth, with `via` set.

    A value that the outer document supplies is a stand-in, and `options["on"]` maps each such field of
    the joined collection to the outer document's field.
    """
    return [
        found for join in _direct(operation) if join.kind == "aggregate" for found in (join, *joins_of(join))
    ]


def plain_lookups(pipeline: Sequence[Document]) -> int:
    """How many of its first joins an unsharded server makes a part of the query's own plan."""
    found = 0
    for stage, following in pairwise([*dropwhile(lambda early: early.keys() <= _OF_A_QUERY, pipeline), {}]):
        if "$lookup" in stage and not stage["$lookup"].get("pipeline") and "$unwind" not in following:
            found += 1
        elif "$group" not in stage:
            break
    return found


def as_written(query: Operation) -> Operation:
    """The join that a shard sent this query for, with stand-ins again in place of its variables."""
    name = query.collection.partition(".")[2]
    return next(_lookup(query, {"from": name, "pipeline": query.pipeline}))


def resolve_view(operation: Operation, schemas: Schemas) -> Operation:
    """A read of a view, as the pipeline that the server runs on the collection beneath."""
    for _ in range(_MAX_VIEW_DEPTH + 1):
        options = schemas[operation.collection].options if operation.collection in schemas else {}
        if (
            "viewOn" not in options
            or "timeseries" in options
            or operation.kind not in ("find", "aggregate", "count", "distinct")
        ):
            return operation
        stages = [*options.get("pipeline", ()), *(operation.pipeline or _stages_of(operation))]
        collation = operation.collation or options.get("collation") or SIMPLE_COLLATION
        beneath = pipeline_operation(f"{operation.database}.{options['viewOn']}", stages)
        operation = replace(
            operation,
            collection=beneath.collection,
            kind="aggregate",
            filter=beneath.filter,
            pipeline=stages,
            collation=collation,
            options={name: value for name, value in operation.options.items() if name in ("let", "on")},
        )
    raise ShardlabError(
        f"The view {operation.collection} is defined on itself, or over {_MAX_VIEW_DEPTH} deep."
    )


def in_databases(operation: Operation, renamed: Callable[[str], str]) -> Operation:
    """The same operation, with every database that it or a stage of it names renamed."""

    def moved(stage: Document) -> Document:
        name, body = next(iter(stage.items()))
        if name == "$facet":
            return {name: {label: [*map(moved, branch)] for label, branch in body.items()}}
        if name not in _NAMING_STAGES or not isinstance(body, Mapping):
            return stage
        body = placed(body) | {part: placed(body[part]) for part in ("from", "into") if part in body}
        return {name: body | ({"pipeline": [*map(moved, body["pipeline"])]} if "pipeline" in body else {})}

    def placed(target: Any) -> Any:
        is_named = isinstance(target, Mapping) and "db" in target
        return {**target, "db": renamed(target["db"])} if is_named else target

    collection = f"{renamed(operation.database)}.{operation.collection.partition('.')[2]}"
    return replace(operation, collection=collection, pipeline=[*map(moved, operation.pipeline)])


def _stages_of(read: Operation) -> list[Document]:
    stages = {"$match": read.filter, "$sort": read.sort, "$limit": read.limit}
    return [{name: body} for name, body in stages.items() if body]


def _direct(outer: Operation, stages: Sequence[Document] | None = None) -> Iterator[Operation]:
    for stage in outer.pipeline if stages is None else stages:
        for name, body in stage.items():
            if name == "$facet":
                yield from (join for branch in body.values() for join in _direct(outer, branch))
            elif name == "$lookup":
                yield from _lookup(outer, body)
            elif name == "$graphLookup":
                field = body["connectToField"]
                restriction = [body["restrictSearchWithMatch"]] if body.get("restrictSearchWithMatch") else []
                match = {"$match": all_of([{field: stand_in(field)}, *restriction])}
                yield _join(outer, "graphLookup", body["from"], [match], {field: body["connectFromField"]})
            elif name == "$unionWith":
                union: Document = {"coll": body} if isinstance(body, str) else body
                yield _join(outer, "unionWith", union.get("coll"), union.get("pipeline", []), {})
            elif name in ("$out", "$merge"):
                merge = body if name == "$merge" and isinstance(body, Mapping) else {"into": body}
                yield Operation(
                    collection=_namespace(outer, merge["into"]),
                    kind="insert",
                    via="out" if name == "$out" else "merge",
                    options={"on": merge["on"]} if "on" in merge else {},
                    time=outer.time,
                )


def _lookup(outer: Operation, body: Document) -> Iterator[Operation]:
    on: dict[str, str] = {}
    stages = []
    if field := body.get("foreignField"):
        on[field] = body["localField"]
        stages.append({"$match": {field: stand_in(field)}})
    for stage in body.get("pipeline", ()):
        is_match = "$match" in stage
        stages.append(
            {"$match": _with_variables(stage["$match"], body.get("let", {}), on)} if is_match else stage
        )
    yield _join(outer, "lookup", body.get("from"), stages, on)


def _with_variables(query: Document, variables: Document, on: dict[str, str]) -> Document:
    """The server puts in each variable's value, and then routes an $eq in $expr as an equality."""
    plain = {name: value for name, value in query.items() if name != "$expr"}
    if "$and" in plain:
        plain["$and"] = [_with_variables(clause, variables, on) for clause in plain["$and"]]
    rest = []
    for term in _terms(query["$expr"]) if "$expr" in query else ():
        sides = term.get("$eq", ()) if isinstance(term, Mapping) else ()
        names = sorted(side for side in sides if isinstance(side, str) and side.startswith("$"))
        fields = [name[1:] for name in names if not name.startswith("$$")]
        given = [name[2:] for name in names if name.startswith("$$") and name[2:3].islower()]
        if len(fields) == len(given) == 1 and fields[0] not in plain:
            plain[fields[0]] = stand_in(fields[0])
            variable, dot, path = given[0].partition(".")
            if isinstance(source := variables.get(variable), str):
                on[fields[0]] = source.removeprefix("$") + dot + path
        else:
            rest.append(term)
    return plain | ({"$expr": all_of(rest)} if rest else {})


def _terms(expression: Any) -> list[Any]:
    if isinstance(expression, Mapping) and isinstance(expression.get("$and"), list):
        return [term for part in expression["$and"] for term in _terms(part)]
    return [expression]


def _join(outer: Operation, via: Via, source: Any, stages: list[Document], on: dict[str, str]) -> Operation:
    return pipeline_operation(
        _namespace(outer, source),
        stages,
        via=via,
        options={"on": on},
        collation=outer.collation,
        time=outer.time,
        transaction=outer.transaction,
    )


def _namespace(outer: Operation, source: Any) -> str:
    """A pipeline that starts with $documents names no collection."""
    if isinstance(source, Mapping):
        return f"{source.get('db', outer.database)}.{source['coll']}"
    return f"{outer.database}.{source}" if source else outer.collection
