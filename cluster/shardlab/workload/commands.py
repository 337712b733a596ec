"""An operation as the command that a server takes, and back. Pure."""

from collections.abc import Iterator
from typing import Any

from shardlab.common.connections import Document
from shardlab.workload.comments import as_label, comment_in, without_comment
from shardlab.workload.operation import Kind, Operation
from shardlab.workload.pipelines import leading_filter

# Sessions, concerns and timeouts are left behind: they belong to the run that sent them.
_OPTIONS: dict[Kind, tuple[str, ...]] = {
    "find": ("projection", "skip", "hint", "min", "max", "let", "allowDiskUse", "filemd5"),
    "aggregate": ("hint", "let", "allowDiskUse"),
    "count": ("skip", "hint"),
    "distinct": ("hint",),
    "findAndModify": ("new", "fields", "arrayFilters", "hint", "let"),
    "update": ("arrayFilters", "hint", "let"),
    "delete": ("hint", "let"),
}
_SPELLINGS = {"findandmodify": "findAndModify", "mapreduce": "mapReduce"}
OPERATION_COMMANDS = frozenset({*_OPTIONS, *_SPELLINGS, "insert", "mapReduce", "bulkWrite", "filemd5"})


def command_of(operation: Operation, name: str | None = None) -> Document:
    """To run in the operation's database, on its collection or on the one called `name`."""
    kind, query = operation.kind, operation.filter
    command: Document = {kind: name or operation.collection.partition(".")[2]}
    shared = operation.options | _given(collation=operation.collation)
    sort = operation.sort or None
    if kind == "insert":
        return command | {"documents": [operation.document or {}]}
    if kind == "aggregate":
        stages = operation.pipeline or ([{"$match": query}] if query else [])
        return command | {"pipeline": stages, "cursor": {}} | shared
    if kind == "find":
        return command | _given(filter=query, sort=sort, limit=operation.limit) | shared
    if kind in ("count", "distinct"):
        return command | _given(query=query, key=operation.field, limit=operation.limit) | shared
    if kind == "findAndModify":
        change = {"update": operation.update, "upsert": operation.upsert}
        change = {"remove": True} if operation.update is None else change
        return command | _given(query=query, sort=sort) | change | shared
    variables = _given(let=shared.pop("let", None))
    statement: Document = {"limit": 0 if operation.multi else 1}
    if kind == "update":
        statement = _given(
            u={} if operation.update is None else operation.update,
            multi=operation.multi,
            upsert=operation.upsert,
            sort=sort,
        )
    return command | {f"{kind}s": [{"q": query} | statement | shared]} | variables


def operations_in(command: Document, database: str, **known: Any) -> list[Operation]:
    """One for each statement or inserted document. `known` sets more of their fields, such as `time`.

    A command of another kind has none, and nor has a write that a log gives without its statements.
    """
    given = next(iter(command))
    name = _SPELLINGS.get(given, given)
    collection = f"{database}.{command[given]}"
    known = {"comment": as_label(command.get("comment"))} | known
    if name == "bulkWrite":
        return list(_bulk_statements(command, known))
    if name == "filemd5":  # It reads the chunks of one GridFS file, and so counts as a find with a mark.
        chunks, query = f"{database}.{command.get('root') or 'fs'}.chunks", {"files_id": command[name]}
        return [Operation(collection=chunks, kind="find", filter=query, options={"filemd5": True}, **known)]
    if name == "insert":
        documents = command.get("documents", ())
        return [Operation(collection=collection, kind="insert", document=one, **known) for one in documents]
    if name in ("update", "delete"):
        variables = _given(let=command.get("let"))
        statements = command.get(f"{name}s", ())
        return [statement_operation(collection, name, one | variables, **known) for one in statements]
    if name == "mapReduce":
        stages = [{"$match": command.get("query") or {}}]
        return [
            pipeline_operation(collection, stages, via="mapReduce", **_shared("aggregate", command), **known)
        ]
    if name == "aggregate":
        return [pipeline_operation(collection, command["pipeline"], **_shared("aggregate", command), **known)]
    if name not in ("find", "count", "distinct", "findAndModify"):
        return []
    kind: Any = name
    return [
        Operation(
            collection=collection,
            kind=kind,
            sort=command.get("sort") or {},
            limit=command.get("limit") or None,
            update=command.get("update"),
            upsert=command.get("upsert") in (True, 1),
            field=command.get("key"),
            **_shared(kind, command),
            **_with_filter(command.get("filter" if name == "find" else "query") or {}, known),
        )
    ]


def read_concern_of(command: Document) -> str | None:
    """The level of the transaction that the command starts, if it starts one."""
    if not command.get("startTransaction"):
        return None
    return str(command.get("readConcern", {}).get("level", "local"))


def statement_operation(collection: str, kind: Any, statement: Document, **known: Any) -> Operation:
    """One of an update's `updates`, or of a delete's `deletes`."""
    return Operation(
        collection=collection,
        kind=kind,
        sort=statement.get("sort") or {},
        update=statement.get("u", {}) if kind == "update" else None,
        upsert=statement.get("upsert") in (True, 1),
        multi=statement.get("multi") in (True, 1) or statement.get("limit") in (0, "0"),
        **_shared(kind, statement),
        **_with_filter(statement["q"], known),
    )


def pipeline_operation(collection: str, pipeline: list[Document], **known: Any) -> Operation:
    stages = [{"$match": without_comment(one["$match"])} if "$match" in one else one for one in pipeline]
    known = _with_filter(leading_filter(pipeline), known) | {"filter": leading_filter(stages)}
    return Operation(collection=collection, kind="aggregate", pipeline=stages, **known)


def _with_filter(query: Document, known: Document) -> Document:
    comment = known.get("comment") or as_label(comment_in(query))
    return known | {"filter": without_comment(query), "comment": comment}


def _bulk_statements(command: Document, known: Document) -> Iterator[Operation]:
    for statement in command.get("ops", ()):
        kind = next(iter(statement))
        collection = command["nsInfo"][statement[kind]]["ns"]
        if kind == "insert":
            yield Operation(collection=collection, kind="insert", document=statement["document"], **known)
        else:
            usual = _given(q=statement["filter"], u=statement.get("updateMods"), let=command.get("let"))
            yield statement_operation(collection, kind, statement | usual, **known)


def _shared(kind: Kind, command: Document) -> Document:
    options = {name: command[name] for name in _OPTIONS[kind] if command.get(name)}
    if "let" in options:  # A router adds the server's own variables, such as NOW, which a client may not set.
        options["let"] = {name: value for name, value in options["let"].items() if not name[:1].isupper()}
    return {"collation": command.get("collation") or None, "options": options}


def _given(**fields: object) -> Document:
    return {name: value for name, value in fields.items() if value is not None}
