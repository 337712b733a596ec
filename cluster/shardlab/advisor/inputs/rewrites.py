"""A workload as it would be after some changes to the application's code. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple
from zlib import crc32

from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.model.chance import RARE
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.keys.ranges import named_fields
from shardlab.workload.operation import Operation, Shape, Workload
from shardlab.workload.routing import routed_filter
from shardlab.workload.shapes import detail_of, shape_of, step_of
from shardlab.workload.stand_ins import replaced, stand_in
from shardlab.workload.updates import has_equality
from shardlab.workload.values import known_values, with_condition

_NULL = sort_key(None)


class Rewrite(NamedTuple):
    shape: Shape
    kind: Literal["filter", "singly", "unordered", "cache"]
    fields: tuple[str, ...] = ()  # That its filter gets.

    def __str__(self) -> str:
        subject, fields = subject_of(self.shape), " and ".join(self.fields)
        return {
            "filter": f"Add {fields} to the filter of {subject}, if the caller can know it.",
            "singly": (
                f"Rewrite {subject}: update one document at a time, with {fields} in the filter, as a "
                "retryable write."
            ),
            "unordered": f"Give {subject} ordered: false, if the rest may go on after a document fails.",
            "cache": f"Answer {subject} from the application's memory. Nothing wrote that collection.",
        }[self.kind]


def rewritten(workload: Workload, rewrites: Sequence[Rewrite], sampled: Mapping[str, Sampled]) -> Workload:
    """The shapes keep their order. Those that are cached are gone."""
    finder = _Finder(sampled)
    by_shape = {id(rewrite.shape): rewrite for rewrite in rewrites}
    by_step = {_step(rewrite.shape.examples[0]): rewrite for rewrite in rewrites}
    shapes = []
    for shape in workload.shapes:
        if (rewrite := by_shape.get(id(shape))) is None:
            shapes.append(shape)
        elif rewrite.kind != "cache":
            shapes.append(_shape_after(rewrite, finder))

    def transaction(steps: list[Operation]) -> list[Operation]:
        given = {field: value for step in steps for field, value in known_values(step).items()}
        own_rewrites = (by_step.get(_step(step)) for step in steps)
        return [
            _after(step, own, finder, given) if own else step
            for step, own in zip(steps, own_rewrites, strict=True)
        ]

    kinds = [replace(kind, examples=[*map(transaction, kind.examples)]) for kind in workload.transactions]
    return replace(workload, shapes=shapes, transactions=kinds)


def stays_within(operation: Operation, field: str, sampled: Sampled, *, finds_one: bool = True) -> bool:
    """Whether the documents that one such operation finds all have one value of the field.

    Only then can the field be added to its filter. A list of one store's shipments has many values of _id.
    If no two sampled documents fit one filter, the sample cannot tell, and `finds_one` is the answer.
    """
    query = replaced(routed_filter(operation), lambda _: 0)
    given = [name for name in named_fields(query) if has_equality(query, name)]
    if not given or sampled.sample is None:
        return False
    values_by_filter = defaultdict(list)
    columns = (_overview_column(sampled.sample, name) for name in (field, *given))
    for value, *filter_values in zip(*columns, strict=True):
        if value == _NULL and _NULL not in filter_values:
            return False  # The new filter would no longer find this document.
        values_by_filter[tuple(filter_values)].append(value)
    several = [values for values in values_by_filter.values() if len(values) > 1]
    if not several:
        return finds_one
    return sum(len(set(values)) > 1 for values in several) <= RARE * len(several)


@lru_cache(16)  # One collection's shapes come in a row, and ask about the same few fields.
def _overview_column(sample: Sample, field: str) -> list[tuple[Any, ...]]:
    return [sort_key(field_value(document, field)) for document in sample.overview()]


class _Finder:
    """The sampled document that a filter looks for."""

    def __init__(self, sampled: Mapping[str, Sampled]) -> None:
        self._sampled, self._places = sampled, cache(self._places_by)

    def document(self, operation: Operation) -> Document:
        """If the sample lacks it, another one, which is the same whenever the filter's values are."""
        sample, values = self._sampled[operation.collection].sample, known_values(operation)
        assert sample
        wanted = sort_key(list(values.values()))
        other = crc32(repr(operation.filter).encode()) % len(sample)
        return sample.document(
            self._places(operation.collection, tuple(values)).get(wanted, other) if values else other
        )

    def _places_by(self, name: str, fields: tuple[str, ...]) -> dict[Any, int]:
        sample = self._sampled[name].sample
        assert sample
        documents = enumerate(map(sample.document, range(len(sample))))
        return {
            sort_key([field_value(document, field) for field in fields]): place
            for place, document in documents
        }


def _step(operation: Operation) -> tuple[str, str]:
    return step_of(operation), detail_of(operation)


def _shape_after(rewrite: Rewrite, finder: _Finder) -> Shape:
    shape = rewrite.shape
    unknown = {} if shape.has_values else {field: stand_in(field) for field in rewrite.fields}
    examples = [_after(example, rewrite, finder, unknown) for example in shape.examples]
    new = replace(
        shape,
        examples=examples,
        shape=shape_of(examples[0].filter, shape.mask),
        detail=detail_of(examples[0], shape.mask),
    )
    if rewrite.kind == "singly" and (effort := shape.effort).written > effort.operations > 0:
        new.count *= effort.written / effort.operations
        new.effort = replace(effort, operations=effort.written, cpu_seconds=0)
    return new


def _after(operation: Operation, rewrite: Rewrite, finder: _Finder, given: Document) -> Operation:
    """`given` has values for the new fields, such as the tenant that the rest of its transaction names."""
    if rewrite.kind == "unordered":
        return replace(operation, ordered=False)
    if rewrite.kind == "singly":
        operation = replace(operation, multi=False, retryable=True, batched=False)
    lacking = [field for field in rewrite.fields if not has_equality(operation.filter, field)]
    document = finder.document(operation) if set(lacking) - given.keys() else {}
    return with_condition(
        operation, {field: given.get(field, field_value(document, field)) for field in lacking}
    )
