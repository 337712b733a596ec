"""The part of a pipeline by which mongos routes it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardlab.common.connections import Document
from shardlab.keys.fields import overlap
from shardlab.keys.shard_key import ShardKey


def routing_filter(key: ShardKey, pipeline: Sequence[Document]) -> Document:
    """The conditions that the optimiser moves to the front, as one filter."""
    filters: list[Document] = []
    passed: list[Document] = []
    for stage in pipeline:
        query = stage["$geoNear"].get("query", {}) if "$geoNear" in stage else stage.get("$match")
        if query is None:
            passed.append(stage)
        for condition in _conditions(query or {}):
            moved: Document | None = condition
            for earlier in reversed(passed):
                moved = _before(earlier, moved, key) if moved else None
            filters += [moved] if moved else []
        if "$geoNear" in stage:  # It must stay first, so no later condition passes it.
            break
    return {"$and": filters} if len(filters) > 1 else next(iter(filters), {})


def _conditions(query: Document) -> Iterator[Document]:
    for name, value in query.items():
        if name == "$and":
            yield from (condition for clause in value for condition in _conditions(clause))
        else:
            yield {name: value}


def _before(stage: Document, query: Document, key: ShardKey) -> Document | None:
    """The same filter in terms of the stage's input, if it can be put so."""
    moved: Document = {}
    kind, body = next(iter(stage.items()))
    for name, value in query.items():
        if name in ("$and", "$or", "$nor"):
            moved[name] = [_before(stage, clause, key) for clause in value]
            if None in moved[name]:
                return None
        elif "$sort" in stage or (
            name == "$expr"
            and all(_source_of(key_field, kind, body) == key_field for key_field in key.fields)
        ):
            moved[name] = value
        elif name.startswith("$") or not (source := _source_of(name, kind, body)):
            return None
        else:
            moved[source] = value
    return moved


def _source_of(field: str, stage: str, body: Any) -> str | None:
    """The input field that a stage hands on, unchanged, as `field`."""
    if stage == "$group":
        return _renamed(body.get("_id")) if field == "_id" else None
    if stage in ("$addFields", "$set", "$project"):
        if not (named := [name for name in body if overlap(name, field)]):
            only_removes = not any(body.values())
            return field if stage != "$project" or field == "_id" or only_removes else None
        given = body[named[0]]
        if stage == "$project" and given in (1, True) and len(named[0]) <= len(field):
            return field
        return _renamed(given) if named == [field] and "." not in field else None
    if stage == "$unset":
        written = [body] if isinstance(body, str) else body
    elif stage == "$unwind":
        written = [body["path"], body.get("includeArrayIndex", "")] if isinstance(body, Mapping) else [body]
    elif stage in ("$lookup", "$graphLookup"):
        written = [body["as"]]
    else:
        return None
    return None if any(overlap(name.lstrip("$"), field) for name in written) else field


def _renamed(expression: object) -> str | None:
    is_field = isinstance(expression, str) and expression.startswith("$") and not expression.startswith("$$")
    return str(expression)[1:] if is_field and "." not in str(expression) else None
