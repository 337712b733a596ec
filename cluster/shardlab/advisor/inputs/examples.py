"""The documents that queries take their values from, and slips in queries that the data gives away. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import cycle, islice
from random import Random
from uuid import UUID

from bson import DatetimeMS, Decimal128, ObjectId

from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.inputs.spellings import sampled_fields
from shardlab.common.connections import Document
from shardlab.common.extended_json import short_text
from shardlab.common.wording import did_you_mean
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names, field_value, why_absent
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.values import with_values

RUNS = 7  # Of a query that takes values from the data; odd, so that one is the median.

_COMPARISONS = ("$eq", "$gt", "$gte", "$lt", "$lte", "$in")
# MongoDB compares a value only with those of its own kind. bool comes first, as Python counts it an int.
_KINDS: dict[str, tuple[type, ...]] = {
    "true or false": (bool,),
    "a number": (int, float, Decimal128),
    "text": (str,),
    "a date": (datetime, DatetimeMS),
    "an ObjectId": (ObjectId,),
    "binary data": (bytes, UUID),
}


def examples_for(shape: Shape, sample: Sample, count: int = RUNS) -> list[Operation]:
    """Operations with values. They are the same in every run, so that no verdict hangs on a seed."""
    templates = [[example.filter, example.pipeline] for example in shape.examples]
    fields = list(dict.fromkeys(sampled_fields(templates)))
    is_written = bool(shape.name)  # The user wrote it down. A shape from a log has no name.
    if not fields:
        given = Random(0).sample(shape.examples, min(count, len(shape.examples)))
        if shape.has_values and not is_written:
            return given
        return [with_values(example, sample.document(0)) for example in given]
    # Only documents that have the fields will do, since any other would make a query for null. A log may
    # name fields that no document has any more, so for a logged shape the search gives up early.
    places = sample.shuffled if is_written else sample.shuffled[: 4 * count]
    having = (document for document in map(sample.document, places) if _has(document, fields))
    documents = list(islice(having, count))
    if not documents and is_written:
        raise _absent(shape, fields, sample.overview())
    documents = documents or [sample.document(0)]
    others = () if is_written else documents  # A logged range takes its far end from among these.
    return [
        with_values(example, document, others) for example, document in zip(cycle(shape.examples), documents)
    ]


def _absent(shape: Shape, fields: list[str], overview: list[Document]) -> ShardlabError:
    absent = [field for field in fields if not any(_has(document, [field]) for document in overview)]
    known = {name for document in overview for name in field_names(document) if name not in fields}
    advice = ""
    if absent:
        advice = did_you_mean(absent[0], known) or f" {why_absent(absent[0], overview)}"
    return ShardlabError(
        f"The query {shape.name} takes {' and '.join(map(repr, fields))} from a document, "
        f"but none has {'them all' if len(fields) > 1 else 'a value for it'}.{advice}"
    )


def title_of(shape: Shape) -> str:
    """The user's name for it, or else its form. Either way it holds no value."""
    if shape.name and not shape.name.startswith("{"):
        return shape.name
    kind = "" if shape.kind == "find" else f"{shape.kind} "
    detail = f" ({shape.detail})" if shape.detail else ""
    return f"{kind}{shape.shape}{detail}"


def subject_of(shape: Shape) -> str:
    """A title that names the collection too, for reports on several collections."""
    query = "" if shape.kind == "insert" else f" {shape.shape}"
    detail = f" ({shape.detail})" if shape.detail else ""
    return f"{shape.kind} {shape.collection}{query}{detail}"


def quoted_title(shape: Shape) -> str:
    return quoted(title_of(shape))


def quoted(title: str) -> str:
    return title if "{" in title else f'"{title}"'


def mismatches(shape: Shape, sample: Sequence[Document]) -> Iterator[tuple[str, str]]:
    """Finds values of a kind that their field never holds, such as a date that the query writes as text.

    Yields a sentence that says so, and one value that the field does hold.
    """
    for field, condition in _conditions(shape.examples[0].filter):
        held = [value for document in sample if (value := field_value(document, field)) is not None]
        kinds = set(map(_kind, held))
        odd = [value for value in _operands(condition) if _kind(value) not in (None, *kinds)]
        if odd and held and None not in kinds:
            slip = f"The query {title_of(shape)} compares {shape.mask(field)} with {_kind(odd[0])}, but the"
            yield f"{slip} data holds {_kind(held[0])} there, so it cannot match.", short_text(held[0])


def _has(document: Document, fields: Iterable[str]) -> bool:
    return all(field_value(document, field) is not None for field in fields)


def _conditions(query: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, condition in query.items():
        if name in ("$and", "$or") and isinstance(condition, list):
            for clause in condition:
                if isinstance(clause, Mapping):
                    yield from _conditions(clause)
        elif not name.startswith("$"):
            yield name, condition


def _operands(condition: object) -> Iterator[object]:
    if not isinstance(condition, Mapping):
        yield condition
        return
    for operator in _COMPARISONS:
        operand = condition.get(operator)
        if operator == "$in" and isinstance(operand, list):
            yield from operand
        else:
            yield operand


def _kind(value: object) -> str | None:
    return next((name for name, types in _KINDS.items() if isinstance(value, types)), None)
