"""Gathering the steps of each transaction, and grouping transactions that are the same piece of code."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from shardlab.common.reservoir import Reservoir
from shardlab.errors import ShardlabError
from shardlab.workload.logs.counts import Labels
from shardlab.workload.logs.entries import Entry
from shardlab.workload.logs.examples import Examples, packed, unpacked
from shardlab.workload.logs.shape_table import ShapeTable
from shardlab.workload.operation import Operation, Shape, TransactionShape
from shardlab.workload.shapes import step_of

_MAX_KINDS = 2_000
# Of 100 examples, luck gives one of four shards a fifth more than its share, so short transactions get more.
_FEWEST_EXAMPLES, _STEPS_IN_EXAMPLES = 100, 4_000
_MAX_STEPS = 1_000  # Kept of one transaction.
_MAX_OPEN_BYTES = 24 * 2**20
_OPEN_OVERHEAD_BYTES = 600

# What a step does, and to which collection. Its filter is left out, since one step may find its document
# in several ways: a customer by number or by name.
_Step = tuple[str, str]


@dataclass(slots=True)
class _Open:
    number: object
    opening: str  # The shape of its first step.
    kept: list[bytes]
    steps: dict[_Step, None]  # Each once, so that carts of any length are one kind.


@dataclass(slots=True)
class _Kind:
    steps: tuple[_Step, ...]  # In the order of the first such transaction.
    sample: Reservoir[bytes]
    openings: set[str] = field(default_factory=set)


class TransactionKinds:
    def __init__(self, examples: Examples, table: ShapeTable) -> None:
        self._table = table
        self._examples = examples
        self._open: dict[str | None, _Open] = {}  # By session, the longest silent first.
        self._open_bytes = 0
        self._kinds: dict[Hashable, _Kind] = {}

    def add_step(self, shape: Shape, entry: Entry) -> None:
        session, number = entry.session, entry.envelope.get("txnNumber")
        if session in self._open and self._open[session].number != number:
            self._close(session)
        if (transaction := self._open.pop(session, None)) is None:
            transaction = _Open(number, shape.shape, [], {})
            self._open_bytes += _OPEN_OVERHEAD_BYTES
        self._open[session] = transaction
        transaction.steps[shape.kind, entry.collection] = None
        if len(transaction.kept) < _MAX_STEPS:
            transaction.kept.append(step := packed(entry))
            self._open_bytes += len(step)
        if self._open_bytes > _MAX_OPEN_BYTES:
            for silent in list(self._open)[: len(self._open) // 4 + 1]:
                self._close(silent)

    def abort(self, entry: Entry) -> bool:
        """Whether it ended a transaction that had steps."""
        transaction = self._open.get(entry.session) if entry.is_in_transaction else None
        if transaction is None or transaction.number != entry.envelope.get("txnNumber"):
            return False
        self._take(entry.session)
        return True

    def shapes(self) -> list[TransactionShape]:
        for session in list(self._open):
            self._close(session)
        self._group()
        found = []
        for kind in self._kinds.values():
            examples = (unpacked(kept, self._table.name_for) for kept in _to_unpack(kind.sample))
            if sound := [steps for steps in examples if steps]:
                found.append(self._described(kind.sample.seen, sound))
        return sorted(found, key=lambda transaction: -transaction.count)

    @property
    def is_crowded(self) -> bool:
        return len(self._kinds) > _MAX_KINDS

    def make_room(self) -> None:
        self._group()
        if len(self._kinds) > _MAX_KINDS / 2:
            self._table.merge_databases()
            self._group()
        if len(self._kinds) > _MAX_KINDS / 2:
            raise ShardlabError(
                f"The workload has more than the limit of {_MAX_KINDS // 2:,} kinds of transaction."
            )

    def _group(self) -> None:
        """Each kind joins the more frequent one that is most like it, if any is like it at all."""
        groups: list[_Kind] = []
        by_step: dict[_Step, list[int]] = {}
        for kind in sorted(self._kinds.values(), key=lambda kind: (-kind.sample.seen, -len(kind.steps))):
            kind.steps = tuple(dict.fromkeys((verb, self._table.name_for(on)) for verb, on in kind.steps))
            near = [groups[at] for at in sorted({at for step in kind.steps for at in by_step.get(step, ())})]
            group = max(near, key=lambda group: _likeness(kind, group), default=None)
            if group and _likeness(kind, group):
                self._examples.merge(group.sample, kind.sample)
            else:
                for step in kind.steps:
                    by_step.setdefault(step, []).append(len(groups))
                groups.append(kind)
        self._kinds = {frozenset(group.steps): group for group in groups}

    def _described(self, count: int, examples: list[list[Operation]]) -> TransactionShape:
        runs = Counter(
            tuple(dict.fromkeys(step_of(step, self._table.mask(step.collection)) for step in example))
            for example in examples
        )
        steps: list[str] = []
        for run, _ in runs.most_common():
            place = 0
            for step in run:  # One that is new goes after the step that it followed.
                if step not in steps:
                    steps.insert(place, step)
                place = steps.index(step) + 1
        optional = [step for step in steps if not all(step in run for run in runs)]
        applications, comments = Labels(), Labels()
        for example in examples:
            applications.add(example[0].application)
            for comment in dict.fromkeys(step.comment for step in example):
                comments.add(comment)
        return TransactionShape(
            count=count,
            examples=examples,
            steps=steps,
            optional_steps=optional,
            applications=applications.most_frequent(),
            comments=comments.most_frequent(at_least=min(count, 2)),
        )

    def _take(self, session: str | None) -> _Open:
        transaction = self._open.pop(session)
        self._open_bytes -= _OPEN_OVERHEAD_BYTES + sum(map(len, transaction.kept))
        return transaction

    def _close(self, session: str | None) -> None:
        """A commit is often too quick for the log, so a transaction ends when its session goes on."""
        transaction = self._take(session)
        if (kind := self._kinds.get(steps := frozenset(transaction.steps))) is None:
            kind = self._kinds[steps] = _Kind(tuple(transaction.steps), self._examples.sample())
        if kind.sample.admits():
            kind.openings.add(transaction.opening)
            self._examples.keep(kind.sample, b"\n".join(transaction.kept))


def _to_unpack(sample: Reservoir[bytes]) -> list[bytes]:
    kept = sample.items()
    steps = sum(example.count(b"\n") + 1 for example in kept)
    sample.shrink(max(_FEWEST_EXAMPLES, _STEPS_IN_EXAMPLES * len(kept) // max(1, steps)))
    return sample.items()


def _likeness(kind: _Kind, group: _Kind) -> float:
    """The share of steps in common, if that is most of them. One that stopped early is half alike."""
    if not kind.openings & group.openings:  # The same code starts in the same way, whatever it then skips.
        return 0
    common = set(kind.steps) & set(group.steps)
    share = len(common) / len({*kind.steps, *group.steps})
    stopped_early = kind.steps == group.steps[: len(kind.steps)]
    return share if share > 0.5 else 0.5 * stopped_early
