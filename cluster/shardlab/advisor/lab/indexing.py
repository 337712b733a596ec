"""Which new indexes a server's planner uses, and which of those pay for themselves.

All that might help are built on an unsharded copy. Each is then hidden in turn, to see what it is worth.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import NamedTuple

from msgspec.structs import replace
from pymongo.errors import OperationFailure

from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.lab.copy import LabCopy, without_output
from shardlab.advisor.lab.replay import Replayer, cut_short
from shardlab.advisor.model import costs
from shardlab.advisor.model.demands import Demand, examined_by
from shardlab.advisor.model.indexes import new_indexes_for
from shardlab.advisor.model.memory import index_bytes
from shardlab.keys.indexes import Index
from shardlab.workload.joins import joins_of, on_collections
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.values import with_values

# A document costs four times as much through an index as in a scan. So it takes more than that to gain.
_FEWER = 2 * (costs.SCANNED + costs.FETCHED) / costs.SCANNED
_NOTICEABLE = ABOUT_EQUAL - 1  # Of the work that will be left.
_EXAMPLES, _MOST_SUSPECTS = 8, 20

NewIndex = tuple[str, Index]  # With its collection.


class Suspect:
    """A shape that examines far more documents than it needs."""

    def __init__(self, shape: Shape, demands: Sequence[Demand], measure: Measure) -> None:
        self.shape = shape
        self.reading = sum(demand.shape.count * demand.cost.reading for demand in demands)
        # By one operation in production.
        self.examined, effort = examined_by(shape, demands), shape.effort
        logged = max(effort.returned, effort.written) / max(1, effort.operations)
        self.needed = max(1, logged if effort.operations else demands[0].cost.needed)
        is_wasteful = self.examined > _FEWER * self.needed
        self.candidates = list(dict.fromkeys(_candidates(shape, measure))) if is_wasteful else []

    def examined_with(self, before: "Examined", after: "Examined") -> float:
        """What it will examine in production, if an index took the lab's count from `before` to `after`."""
        if _FEWER * after.documents >= before.documents:
            return self.examined
        return min(self.examined, self.needed + self.examined * after.wasted / before.documents)

    def reading_with(self, examined: float) -> float:
        """All its operations' work of reading, if each examines so many documents."""
        if examined >= self.examined:
            return self.reading
        return min(self.reading, self.shape.count * examined * (costs.SCANNED + costs.FETCHED))


class Examined(NamedTuple):
    """By some examples of a shape in the lab."""

    documents: int
    wasted: int  # Those that they did not return. Only these grow with the data, once an index serves.


class TriedIndex(NamedTuple):
    collection: str
    built: Index
    shapes: list[Shape]  # Those that it helps, the most first.
    examined: tuple[int, int]  # By some of their examples in the lab: without the index, and with it.
    saved: float  # Its part of today's work.


def suspects_in(measure: Measure) -> list[Suspect]:
    """Those that a new index might serve, and whose reading would stand out once the others were served."""
    shapes = (
        Suspect(shape, demands, measure)
        for shape, demands in measure.database.by_shape()
        if shape.kind != "insert"
    )
    suspects = sorted(
        (suspect for suspect in shapes if suspect.candidates), key=lambda suspect: -suspect.reading
    )
    rest = measure.database.one_server - sum(suspect.reading for suspect in suspects)
    return [suspect for suspect in suspects if suspect.reading > _NOTICEABLE * rest][:_MOST_SUSPECTS]


class IndexTrial:
    def __init__(self, measure: Measure, suspects: Sequence[Suspect], copy: LabCopy) -> None:
        """Afterwards the copy has the indexes that were `kept`, and no other new ones."""
        self._measure, self._copy = measure, copy
        self._examples = dict(_runnable(suspects, copy))
        self._before = self._counts(list(self._examples))
        # The shortest come first, so that a longer one that can do their job too is the one that stays.
        wanted = {new: None for suspect in self._examples for new in suspect.candidates}
        built = [new for new in sorted(wanted, key=lambda new: len(new[1].parts)) if self._build(*new)]
        self._now = self._counts(list(self._examples))
        self.kept = [tried for new in built if (tried := self._kept_or_dropped(*new))]
        self.kept.sort(key=lambda tried: -tried.saved)

    def shapes(self) -> list[Shape]:
        """The workload's, with the efforts that the indexes would leave them."""
        examined = {
            id(suspect.shape): (suspect, self._in_production(suspect, self._now)) for suspect in self._now
        }
        shapes = []
        for shape in self._measure.workload.shapes:
            suspect, left = examined.get(id(shape), (None, 0))
            if suspect and left < suspect.examined and (operations := shape.effort.operations):
                total = round(left * operations)
                shape = replace(
                    shape, effort=replace(shape.effort, examined=total, keys_examined=total, cpu_seconds=0)
                )
            shapes.append(shape)
        return shapes

    def _build(self, name: str, index: Index) -> bool:
        with suppress(OperationFailure):  # Such as for a 65th index.
            self._command(name, "createIndexes", indexes=[index.spec()])
            return True
        return False

    def _kept_or_dropped(self, name: str, index: Index) -> TriedIndex | None:
        """It must save a noticeable part of the work, and as large a part as it adds to the disk."""
        measure = self._measure
        self._command(name, "collMod", index={"name": index.name, "hidden": True})
        without = self._now | self._counts(
            [suspect for suspect in self._now if name in dict(suspect.candidates)]
        )
        losses = {
            suspect: self._reading(suspect, without) - self._reading(suspect, self._now)
            for suspect in without
        }
        saved_by_all = sum(suspect.reading - self._reading(suspect, self._now) for suspect in self._now)
        disk = index_bytes(measure.sampled[name], index) / sum(
            sampled.bytes for sampled in measure.sampled.values()
        )
        saved = sum(losses.values()) - _upkeep(measure, name)
        if saved < max(_NOTICEABLE, disk) * (measure.database.one_server - saved_by_all):
            self._command(name, "dropIndexes", index=index.name)
            self._now = without
            return None
        self._command(name, "collMod", index={"name": index.name, "hidden": False})
        helped = sorted(
            (suspect for suspect in losses if losses[suspect] > 0), key=lambda suspect: -losses[suspect]
        )
        before, after = (
            sum(counts[suspect].documents for suspect in helped) for counts in (without, self._now)
        )
        shapes = [suspect.shape for suspect in helped]
        return TriedIndex(name, index, shapes, (before, after), saved / measure.database.one_server)

    def _command(self, name: str, verb: str, **fields: object) -> None:
        documents = self._copy.documents(name)
        documents.database.command({verb: documents.name, **fields})

    def _counts(self, suspects: Sequence[Suspect]) -> dict[Suspect, Examined]:
        return {suspect: _examined(self._examples[suspect], self._copy) for suspect in suspects}

    def _in_production(self, suspect: Suspect, counts: Mapping[Suspect, Examined]) -> float:
        return suspect.examined_with(self._before[suspect], counts[suspect])

    def _reading(self, suspect: Suspect, counts: Mapping[Suspect, Examined]) -> float:
        return suspect.reading_with(self._in_production(suspect, counts))


def _candidates(shape: Shape, measure: Measure) -> Iterator[NewIndex]:
    """For its own filter, and for those of its joins."""
    for part in on_collections(shape.examples[0], measure.schemas):
        sampled, mask = measure.sampled.get(part.collection), measure.workload.mask(part.collection)
        if sampled and sampled.picks and part.kind != "insert" and not sampled.schema.time_field:
            for index in new_indexes_for(with_values(part, sampled.picks[0]), sampled):
                # A field whose name is a value from the data, as in votes.ann, is no field to index.
                if all(mask(field) == field for field in index.fields):
                    yield part.collection, index


def _runnable(suspects: Sequence[Suspect], copy: LabCopy) -> Iterator[tuple[Suspect, list[Operation]]]:
    """Examples of each that the lab can run, with all their values."""
    replayer = Replayer(copy, lambda: copy, {}, copy.lab.version)
    for suspect in suspects:
        if copy.why_not(suspect.shape.examples[0]):
            continue
        filled = [*map(replayer.filled, islice(cycle(suspect.shape.examples), _EXAMPLES))]
        for example in filter(joins_of, filled):  # With no document to start from, a join would not run.
            replayer.prepare(copy, example)
        examples = [cut_short(without_output(example)) for example in filled]
        with suppress(OperationFailure):
            copy.explain(examples[0])
            yield suspect, examples


def _examined(examples: Sequence[Operation], copy: LabCopy) -> Examined:
    runs = [copy.explain(example) for example in examples]
    return Examined(
        sum(run.examined for run in runs), sum(max(0, run.examined - max(1, run.returned)) for run in runs)
    )


def _upkeep(measure: Measure, name: str) -> float:
    """At most: every written document changes an entry of the index."""
    writes = (demand for demand in measure.database.demands[name] if demand.shape.kind in costs.WRITES)
    return costs.INDEXED * sum(demand.shape.count * demand.cost.needed for demand in writes)
