"""Which fields an update changes. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from shardlab.common.connections import Document
from shardlab.keys.fields import field_value, overlap
from shardlab.keys.order import sort_key
from shardlab.keys.ranges import named_fields
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.stand_ins import is_stand_in

Change = Literal["no", "maybe", "yes"]

UNKNOWN = object()


def replaces(operation: Operation) -> bool:
    """Whether it writes a whole new document, so that no one can tell which fields differ."""
    update = operation.update
    if isinstance(update, list):
        return any(stage.keys() & {"$replaceRoot", "$replaceWith", "$project"} for stage in update)
    return update is not None and not any(name.startswith("$") for name in update)


def written_fields(operation: Operation) -> list[str]:
    return sorted({path for path, _ in _writes(operation)})


def changed_fields(operation: Operation) -> list[str]:
    """The dotted paths that it names and may give a new value. See `replaces` for the rest."""
    return sorted({path for path, value in _writes(operation) if not _keeps(operation, path, value)})


def changes(operation: Operation, field: str) -> Change:
    """Writing the very value that the filter asks for is no change, and `_id` never changes."""
    if field.partition(".")[0] == "_id":
        return "no"
    if replaces(operation):
        if not isinstance(operation.update, Mapping):
            return "maybe"
        if _keeps(operation, field, field_value(operation.update, field)):
            return "no"
        return "maybe" if equal_value(operation.filter, field) is UNKNOWN else "yes"
    for path, value in _writes(operation):
        inside = field.startswith(f"{path}.") and isinstance(value, Mapping)
        written = field_value(value, field[len(path) + 1 :]) if inside else value
        if overlap(path, field) and not _keeps(operation, field if inside else path, written):
            return "yes"
    return "no"


def saves_whole(operation: Operation, usual_fields: int) -> bool:
    """Whether it writes most of a document, as an ORM's save does, and so mostly values that it had."""
    is_wide = len(changed_fields(operation)) >= max(3, usual_fields / 2)
    return not operation.multi and (replaces(operation) or operation.upsert or is_wide)


def shape_changes(shape: Shape, field: str, usual_fields: int) -> Change:
    """As `changes`, but a whole save only may change a field, unless the examples show that it does.

    `usual_fields` is how many a document of the collection has.
    """
    first, written = shape.examples[0], dict[object, object]()
    if first.update is None or field.partition(".")[0] == "_id":
        return "no"
    # A redacted log has one stand-in for the old value and the new.
    is_hidden = not shape.name and is_stand_in(written_value(first, field))
    if not is_hidden and all(changes(example, field) == "no" for example in shape.examples):
        return "no"
    if not saves_whole(first, usual_fields):
        return "yes"
    for example in [] if is_hidden else shape.examples:
        if (value := written_value(example, field)) is UNKNOWN:
            return "maybe" if replaces(example) else "yes"
        # A save finds its document by an id. One that asks what the field holds expects another value.
        if field in named_fields(example.filter) and changes(example, field) == "yes":
            return "yes"
        if written.setdefault(sort_key(example.filter), sort_key(value)) != sort_key(value):
            return "yes"
    return "maybe"


def written_value(operation: Operation, field: str) -> object:
    """The value that it gives the field, or an object that equals nothing."""
    if replaces(operation):
        return field_value(operation.update, field) if isinstance(operation.update, Mapping) else UNKNOWN
    for path, value in _writes(operation):
        if value is not UNKNOWN and f"{field}.".startswith(f"{path}."):
            return value if path == field else field_value({"": value}, field[len(path) :])
    return UNKNOWN


def has_equality(query: Document, field: str) -> bool:
    return equal_value(query, field) is not UNKNOWN


def equal_value(query: Document, field: str) -> object:
    """The one value that a filter allows the field, or an object that equals nothing."""
    for name, condition in query.items():
        if name == "$and" or (name == "$or" and len(condition) == 1):
            found = [value for part in condition if (value := equal_value(part, field)) is not UNKNOWN]
            if found:
                return found[0]
        elif f"{field}.".startswith(f"{name}.") and (value := _single(condition)) is not UNKNOWN:
            return value if name == field else field_value({"": value}, field[len(name) :])
    return UNKNOWN


def _single(condition: Any) -> object:
    if hasattr(condition, "pattern"):
        return UNKNOWN
    if not isinstance(condition, Mapping) or not any(name[:1] == "$" != name for name in condition):
        return condition
    if len(condition.get("$in", ())) == 1:
        return _single(condition["$in"][0])
    return condition if condition.keys() & {"$sample", "$ref"} else condition.get("$eq", UNKNOWN)


def _keeps(operation: Operation, path: str, value: object) -> bool:
    return value is not UNKNOWN and equal_value(operation.filter, path) == value


def _writes(operation: Operation) -> Iterator[tuple[str, Any]]:
    update = operation.update or {}
    for step in update if isinstance(update, list) else [update]:
        for operator, body in step.items():
            if operator in ("$set", "$addFields"):
                yield from ((path, value) for path, value in body.items() if value != f"${path}")
            elif operator == "$rename":
                yield from ((path, UNKNOWN) for pair in body.items() for path in pair)
            elif operator[:1] == "$" and operator not in (
                "$setOnInsert",
                "$replaceRoot",
                "$replaceWith",
                "$project",
            ):
                yield from ((path, UNKNOWN) for path in ([body] if isinstance(body, str) else body))
