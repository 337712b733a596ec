"""Gathering the steps of each transaction, and grouping transactions that are the same piece of code."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from shardlab.common.reservoir import Reservoir
from shardlab.errors import ShardlabError
from shardlab.workload.logs.entries import Entry
from shardlab.workload.logs.examples import Examples, packed, unpacked
from shardlab.workload.operation import Shape, TransactionShape

MAX_KINDS = 10_000

_EXAMPLES = 100
_MAX_STEPS = 1_000  # Kept of one transaction.
_MAX_OPEN_BYTES = 24 * 2**20
_OPEN_OVERHEAD_BYTES = 600

# What a step does, and to which collection. Its filter is left out, since one step may find its document
# in several ways: a customer by number or by name.
_Step = tuple[str, str]


@dataclass(slots=True)
class _Open:
    number: object
    kept: list[bytes]
    steps: dict[_Step, None]  # Each once, so that carts of any length are one kind.


@dataclass(slots=True)
class _Kind:
    steps: tuple[_Step, ...]  # In the order of the first such transaction.
    sample: Reservoir[bytes]


class Transactions:
    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._open: dict[str | None, _Open] = {}  # By session, the longest silent first.
        self._open_bytes = 0
        self._kinds: dict[Hashable, _Kind] = {}

    def add_step(self, shape: Shape, entry: Entry) -> None:
        session, number = entry.session, entry.envelope.get("txnNumber")
        if session in self._open and self._open[session].number != number:
            self._close(session)
        if (transaction := self._open.pop(session, None)) is None:
            transaction = _Open(number, [], {})
            self._open_bytes += _OPEN_OVERHEAD_BYTES
        self._open[session] = transaction
        transaction.steps[shape.kind, shape.collection] = None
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
        found = [
            TransactionShape(count=group.sample.seen, examples=examples)
            for group in _grouped(list(self._kinds.values()))
            if (examples := [steps for kept in group.sample.items() if (steps := unpacked(kept))])
        ]
        return sorted(found, key=lambda transaction: -transaction.count)

    def _take(self, session: str | None) -> _Open:
        transaction = self._open.pop(session)
        self._open_bytes -= _OPEN_OVERHEAD_BYTES + sum(map(len, transaction.kept))
        return transaction

    def _close(self, session: str | None) -> None:
        """A commit is often too quick for the log, so a transaction ends when its session goes on."""
        transaction = self._take(session)
        if (kind := self._kinds.get(steps := frozenset(transaction.steps))) is None:
            if len(self._kinds) >= MAX_KINDS:
                raise ShardlabError(
                    f"The workload has more than the limit of {MAX_KINDS:,} kinds of transaction."
                )
            kind = self._kinds[steps] = _Kind(tuple(transaction.steps), self._examples.sample(_EXAMPLES))
        if kind.sample.admits():
            self._examples.keep(kind.sample, b"\n".join(transaction.kept))


def _grouped(kinds: list[_Kind]) -> Iterator[_Kind]:
    """Each kind joins the more frequent one that is most like it, if any is like it at all."""
    groups: list[_Kind] = []
    by_step: dict[_Step, list[int]] = {}
    for kind in sorted(kinds, key=lambda kind: (-kind.sample.seen, -len(kind.steps))):
        near = [groups[at] for at in sorted({at for step in kind.steps for at in by_step.get(step, ())})]
        group = max(near, key=lambda group: _likeness(kind, group), default=None)
        if group and _likeness(kind, group):
            group.sample.merge(kind.sample)
        else:
            for step in kind.steps:
                by_step.setdefault(step, []).append(len(groups))
            groups.append(kind)
    return iter(groups)


def _likeness(kind: _Kind, group: _Kind) -> float:
    """The share of steps in common, if that is most of them. One that stopped early is half alike."""
    common = set(kind.steps) & set(group.steps)
    share = len(common) / len({*kind.steps, *group.steps})
    stopped_early = kind.steps == group.steps[: len(kind.steps)]
    return share if share > 0.5 else 0.5 * stopped_early
