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
_Seen = dict[Field, list[list[Any]]]  # For each example of a transaction, the values that it gives.
_MOST_STEPS = 4000  # Of all the transactions' examples, shared by their counts. Routing a step is slow.


class Statement(NamedTuple):
    operation: Operation
    values: Document  # Of the document that it is about: those that it gives, and those that others imply.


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
        self._named = {name: {index.fields[0] for index in schemas[name].all_indexes} for name in samples}
        self.assumed: dict[Field, Field] = {}  # An inserted document's field, and whose value it was given.
        pairs: Counter[tuple[Field, Field]] = Counter()
        for shape in shapes:
            parts = on_collections(shape.examples[0], schemas)
            for part in parts:
                self._named.get(part.collection, set()).update(named_fields(routed_filter(part)))
            for join in (each for each in parts[1:] if each.via == "lookup"):
                for inner, outer in join.options["on"].items():
                    pairs[(parts[0].collection, outer), (join.collection, inner)] += round(shape.count)
        steps = sum(each.count * len(each.examples[0]) for each in transactions)
        self.examples: list[list[list[Statement]]] = []  # For each kind of transaction.
        for each in transactions:
            examples, seen = self._completed(each.examples[: 3 + _MOST_STEPS * each.count // steps])
            self.examples.append(examples)
            pairs.update(dict.fromkeys(_equal_pairs(seen), each.count))
        self.links = _merged(
            (pair, count)
            for pair, count in pairs.items()
            if all(field in self._columns_of(name) for name, field in pair)
        )

    def fields(self, collection: str) -> list[str]:
        return list(dict.fromkeys(field for link in self.links if (field := link.field(collection))))

    def collection_of(self, operation: Operation) -> str:
        return next((each.collection for each in on_collections(operation, self._schemas)), "")

    def _completed(self, examples: Sequence[Sequence[Operation]]) -> tuple[list[list[Statement]], _Seen]:
        """A log leaves out inserted documents. Each gets the tenant, say, that the other steps name."""
        found = [[Statement(each, known_values(each)) for each in example] for example in examples]
        seen: _Seen = defaultdict(lambda: [[] for _ in found])
        by_collection: dict[str, list[tuple[int, Statement]]] = defaultdict(list)

        def learn(number: int, name: str, values: Document) -> None:
            for field, value in values.items():
                if value not in seen[name, field][number]:
                    seen[name, field][number].append(value)

        for number, example in enumerate(found):
            for step in example:
                if (name := self.collection_of(step.operation)) in self._samples:
                    by_collection[name].append((number, step))
                    learn(number, name, step.values)
        for name, steps in by_collection.items():
            ties, turns = self._ties(name, seen), Counter[int]()
            for number, (operation, values) in steps:
                is_bare = operation.kind == "insert" and operation.document is None
                # Two inserts beside two accounts are one for each.
                for field, source in ties:
                    if field not in values and (given := seen[source][number]):
                        values[field] = given[turns[number] % len(given)]
                        if is_bare and source[0] != name:
                            self.assumed.setdefault((name, field), source)
                if is_bare:
                    turns[number] += 1
                    drawn = self._random.random()
                    for field in sorted(self._named[name] & self._columns_of(name).keys() - {"_id"}):
                        column = self._columns_of(name)[field]
                        values.setdefault(field, column[int(drawn * len(column))])
                    learn(number, name, values)
        return found, seen

    def _ties(self, name: str, seen: _Seen) -> list[tuple[str, Field]]:
        """Fields of the collection, each with a field of the transaction whose values it seems to hold.

        The likeliest comes first. An example that skips its step takes the next.
        """
        found = []
        columns = {field: values for field, values in self._columns_of(name).items() if field != "_id"}
        distinct = {field: set(filter(_is_plain, values)) for field, values in columns.items()}
        for source, given in sorted(seen.items(), key=lambda each: each[0]):
            values = {value for each in given for value in each if _is_plain(value)}
            # Only between fields that hold the same values does the spelling decide, as for W_ID and H_W_ID.
            scores = {
                field: (field == source[1], likeness, SequenceMatcher(None, field, source[1]).ratio())
                for field, held in distinct.items()
                if (likeness := _likeness(values, held)) or field == source[1]
            }
            if field := max(scores, key=scores.__getitem__, default=""):
                found.append((scores[field], source, field))
        return [(field, source) for _, source, field in sorted(found, reverse=True)]


def _lasting_columns(overview: Sequence[Document]) -> dict[str, list[Any]]:
    """A field that the newest documents lack, such as one that only an import wrote, ties no insert."""
    by_age = sorted(overview, key=lambda each: sort_key(moment(each.get("_id"))))
    written_now = columns_of(by_age[-ENOUGH:])
    return {field: values for field, values in columns_of(overview).items() if field in written_now}


def _is_plain(value: object) -> bool:
    return value is not None and type(value).__hash__ is not None


def _likeness(given: set[Any], held: set[Any]) -> float:
    """From 0 to 1. Small numbers are everywhere, so for them the two ranges must be much the same."""
    if len(given) < 2 or not given & held:
        return 0
    if not all(isinstance(each, int | float) for each in given | held):
        return 1
    lows, highs = (min(given), min(held)), (max(given), max(held))
    overlap = (min(highs) - max(lows)) / (max(highs) - min(lows))
    return round(overlap, 1) if overlap > 1 / 2 else 0


def _equal_pairs(seen: _Seen) -> Iterator[tuple[Field, Field]]:
    for one, other in combinations(sorted(seen), 2):
        both = [(a, b) for a, b in zip(seen[one], seen[other], strict=True) if a and b]
        equal = [a[0] for a, b in both if a[0] in b or b[0] in a]
        varies = one[1] == other[1] or any(each != equal[0] for each in equal)
        if one[0] != other[0] and 2 * len(equal) > len(both) and varies:
            yield one, other


def _merged(pairs: Iterable[tuple[tuple[Field, Field], int]]) -> list[Link]:
    """The most used first. A pair that would give a collection two fields starts a link of its own."""
    links: list[tuple[dict[str, str], int]] = []
    for pair, count in sorted(pairs, key=lambda each: (-each[1], each[0])):
        merged, uses = dict(pair), count
        for link in list(links):
            shared = [link[0][name] == merged[name] for name in link[0].keys() & merged]
            if shared and all(shared):
                links.remove(link)
                merged, uses = link[0] | merged, link[1] + uses
        links += [(merged, uses)] * (len(merged) > 1)
    return [Link(tuple(sorted(fields.items()))) for fields, _ in sorted(links, key=lambda link: -link[1])]
