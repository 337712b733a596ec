"""Which fields hold the same value in different collections, within a transaction or a join. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from itertools import combinations
from random import Random
from typing import Any, NamedTuple

from shardlab.advisor.inputs.arrival import columns_of
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.model.survey import ENOUGH
from shardlab.common.connections import Document
from shardlab.keys.order import sort_key
from shardlab.keys.ranges import named_fields
from shardlab.keys.times import moment
from shardlab.workload.joins import Schemas, on_collections
from shardlab.workload.operation import Operation, Shape, TransactionShape
from shardlab.workload.routing import routed_filter
from shardlab.workload.values import known_values

Field = tuple[str, str]  # A collection, and a field of it.
_Seen = dict[Field, list[list[Any]]]  # For each field, the values that it has in each example transaction.
# Routing a step is slow, so the kinds of transaction share about this many steps, by their counts.
_MOST_STEPS = 4000


class Statement(NamedTuple):
    operation: Operation
    # The fields of the document that it is about: those that it gives, and those that other steps imply.
    values: Document


@dataclass(frozen=True)
class Link:
    """One thing, such as the tenant, under its name in each collection."""

    members: tuple[Field, ...]

    def field(self, collection: str) -> str | None:
        return dict(self.members).get(collection)


class Linking:
    def __init__(
        self,
        shapes: Sequence[Shape],
        transactions: Sequence[TransactionShape],
        schemas: Schemas,
        samples: Mapping[str, Sample],
    ) -> None:
        self._schemas, self._samples, self._random = schemas, samples, Random(0)
        self._columns_of = cache(
            lambda name: _lasting_columns(samples[name].overview()) if name in samples else {}
        )
        # By collection, the fields that start an index or that a query names.
        self._named = {name: {index.fields[0] for index in schemas[name].all_indexes} for name in samples}
        self.assumed: dict[Field, Field] = {}  # An inserted document's field, and whose value it was given.
        pairs: Counter[tuple[Field, Field]] = Counter()
        for shape in shapes:
            parts = on_collections(shape.examples[0], schemas)
            for part in parts:
                if part.collection in self._named:
                    self._named[part.collection].update(named_fields(routed_filter(part)))
            for pair in _joined_pairs(parts):
                pairs[pair] += round(shape.count)
        steps = sum(kind.count * len(kind.examples[0]) for kind in transactions)
        self.examples: list[list[list[Statement]]] = []  # For each kind of transaction.
        for kind in transactions:
            most_examples = 3 + _MOST_STEPS * kind.count // steps  # Even the rarest kind gets three.
            examples, seen = self._completed(kind.some(most_examples))
            self.examples.append(examples)
            pairs.update(dict.fromkeys(_equal_pairs(seen), kind.count))
        self.links = _merged(
            (pair, count)
            for pair, count in pairs.items()
            if all(field in self._columns_of(name) for name, field in pair)
        )

    def fields(self, collection: str) -> list[str]:
        return list(dict.fromkeys(field for link in self.links if (field := link.field(collection))))

    def collection_of(self, operation: Operation) -> str:
        return next((part.collection for part in on_collections(operation, self._schemas)), "")

    def _completed(self, examples: Sequence[Sequence[Operation]]) -> tuple[list[list[Statement]], _Seen]:
        """The examples of one kind of transaction, with the values that a log leaves out filled in.

        A log has no inserted documents. So an insert gets the tenant, say, that the other steps name.
        """
        found = [[Statement(step, known_values(step)) for step in example] for example in examples]
        seen: _Seen = defaultdict(lambda: [[] for _ in found])
        by_collection: dict[str, list[tuple[int, Statement]]] = defaultdict(list)

        for number, example in enumerate(found):
            for step in example:
                if (name := self.collection_of(step.operation)) in self._samples:
                    by_collection[name].append((number, step))
                    _note_values(seen, number, name, step.values)
        for name, steps in by_collection.items():
            self._fill_in(name, steps, seen)
        return found, seen

    def _fill_in(self, name: str, steps: Sequence[tuple[int, Statement]], seen: _Seen) -> None:
        """Adds the implied values to one collection's steps. Each step comes with its example's number."""
        ties, turns = self._ties(name, seen), Counter[int]()
        for number, (operation, values) in steps:
            lacks_document = operation.kind == "insert" and operation.document is None
            # Inserts take the values in turn: if a transfer names two accounts and inserts two entries,
            # each account gets one entry.
            for field, source in ties:
                if field not in values and (given := seen[source][number]):
                    values[field] = given[turns[number] % len(given)]
                    if lacks_document and source[0] != name:
                        self.assumed.setdefault((name, field), source)
            if lacks_document:
                turns[number] += 1
                # Other fields that an index or a query names get the values of one random document.
                drawn, columns = self._random.random(), self._columns_of(name)
                for field in sorted(self._named[name] & (columns.keys() - {"_id"})):
                    values.setdefault(field, columns[field][int(drawn * len(columns[field]))])
                _note_values(seen, number, name, values)

    def _ties(self, name: str, seen: _Seen) -> list[tuple[str, Field]]:
        """Fields of the collection, each with a field of the transaction whose values it seems to hold.

        The likeliest pair comes first. If an example lacks that pair's source, the next pair is used.
        """
        found = []
        columns = {field: values for field, values in self._columns_of(name).items() if field != "_id"}
        distinct = {field: set(filter(_is_plain, values)) for field, values in columns.items()}
        for source in sorted(seen):
            values = {value for of_example in seen[source] for value in of_example if _is_plain(value)}
            # Only between fields that hold the same values does the spelling decide, as for W_ID and H_W_ID.
            scores = {
                field: (field == source[1], likeness, SequenceMatcher(None, field, source[1]).ratio())
                for field, held in distinct.items()
                if (likeness := _likeness(values, held)) or field == source[1]
            }
            if field := max(scores, key=scores.__getitem__, default=""):
                found.append((scores[field], source, field))
        return [(field, source) for _, source, field in sorted(found, reverse=True)]


def _joined_pairs(parts: Sequence[Operation]) -> Iterator[tuple[Field, Field]]:
    """The fields that an operation's $lookup stages match. `parts` has the operation, then its joins."""
    for join in parts[1:]:
        if join.via == "lookup":
            for inner, outer in join.options["on"].items():
                yield (parts[0].collection, outer), (join.collection, inner)


def _note_values(seen: _Seen, example_number: int, collection: str, values: Document) -> None:
    for field, value in values.items():
        known = seen[collection, field][example_number]
        if value not in known:
            known.append(value)


def _lasting_columns(overview: Sequence[Document]) -> dict[str, list[Any]]:
    """A field that the newest documents lack, such as one that only an import wrote, ties no insert."""
    by_age = sorted(overview, key=lambda document: sort_key(moment(document.get("_id"))))
    written_now = columns_of(by_age[-ENOUGH:])
    return {field: values for field, values in columns_of(overview).items() if field in written_now}


def _is_plain(value: object) -> bool:
    return value is not None and type(value).__hash__ is not None


def _likeness(given: set[Any], held: set[Any]) -> float:
    """How sure it is, from 0 to 1, that two sets of values are of the same thing.

    One shared text or id is proof enough. But unrelated fields share small numbers, so for numbers the two
    ranges must be much the same.
    """
    if len(given) < 2 or not given & held:
        return 0
    if not all(isinstance(value, int | float) for value in given | held):
        return 1
    lows, highs = (min(given), min(held)), (max(given), max(held))
    overlap = (min(highs) - max(lows)) / (max(highs) - min(lows))
    return round(overlap, 1) if overlap > 1 / 2 else 0


def _equal_pairs(seen: _Seen) -> Iterator[tuple[Field, Field]]:
    """Fields of two collections that share a value in most of the examples that have both."""
    for left, right in combinations(sorted(seen), 2):
        (left_collection, left_name), (right_collection, right_name) = left, right
        both = [
            (lefts, rights) for lefts, rights in zip(seen[left], seen[right], strict=True) if lefts and rights
        ]
        equal = [lefts[0] for lefts, rights in both if lefts[0] in rights or rights[0] in lefts]
        # Two fields that are always 1, say, are equal by accident, unless they have the same name too.
        is_telling = left_name == right_name or any(value != equal[0] for value in equal)
        if left_collection != right_collection and 2 * len(equal) > len(both) and is_telling:
            yield left, right


def _merged(pairs: Iterable[tuple[tuple[Field, Field], int]]) -> list[Link]:
    """Joins pairs that share a field into links, the most used first.

    A link has one field in each collection. A pair that would add a second starts a link of its own.
    """
    links: list[tuple[dict[str, str], int]] = []  # Each has its fields by collection, and its uses.
    for pair, count in sorted(pairs, key=lambda counted: (-counted[1], counted[0])):
        merged, uses = dict(pair), count
        for fields, earlier_uses in list(links):
            shared = fields.keys() & merged
            if shared and all(fields[name] == merged[name] for name in shared):
                links.remove((fields, earlier_uses))
                merged, uses = fields | merged, earlier_uses + uses
        if len(merged) > 1:  # A collection that is joined with itself makes no link.
            links.append((merged, uses))
    return [Link(tuple(sorted(fields.items()))) for fields, _ in sorted(links, key=lambda link: -link[1])]
