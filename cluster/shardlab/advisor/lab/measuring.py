"""Measuring a design: the same requests on an unsharded copy and on one under the design, in turns."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import NamedTuple

from bson.errors import BSONError
from pymongo.errors import OperationFailure

from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.requests import Kind, Request, Requests, Round
from shardlab.errors import ShardlabError
from shardlab.harness.work_meter import PATIENCE_SECONDS, MeasuredSpeedup, Spent, WorkMeter, speedup_of
from shardlab.progress import Progress
from shardlab.sharding.scratch import DUPLICATE_KEY

_ROUND = 200  # Requests. The two copies take turns, so that a change in the machine's pace falls on both.
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 20


class Timed(NamedTuple):
    """Some requests, and the shards' CPU seconds for them."""

    counts: Counter[Kind]
    unsharded: float
    planned: float

    @classmethod
    def of(cls, counts: Counter[Kind], rounds: Sequence[tuple[Spent, Spent]]) -> "Timed":
        unsharded, planned = (sum(sum(spent.shards) for spent in copy) for copy in zip(*rounds, strict=True))
        return cls(counts, unsharded, planned)


class Race:
    def __init__(self, requests: Requests, unsharded: LabCopy, planned: LabCopy, meter: WorkMeter) -> None:
        """It first sends every kind of request, and leaves out those that fail on either copy.

        A refused request costs a shard little, and would pass for a gain.
        """
        self.unsharded, self.planned = self._copies = unsharded, planned
        self._requests, self._meter = requests, meter
        warming = requests.round_of(Counter(requests.kinds) + requests.counts(requests.kinds, _ROUND // 2))
        failed: set[Kind] = set()
        for copy in self._copies:
            _provide(copy, warming)
            failed |= _send(copy, warming.requests)
        self.kinds = [kind for kind in requests.kinds if kind not in failed]
        self._examples: dict[Kind, list[Request]] = {}

    def mixed(self, progress: Progress) -> tuple[MeasuredSpeedup, Timed]:
        """Rounds in the workload's proportions, until the speed-up is steady. Also returns what was sent."""
        rounds, sent = list[tuple[Spent, Spent]](), Counter[Kind]()
        with self._meter.resting():
            ready = [self._next_round(self.kinds, _ROUND) for _ in range(_FEWEST_ROUNDS)]
        deadline = time.monotonic() + PATIENCE_SECONDS
        with progress.bar("Measuring the shards' work", None) as advance:
            while len(rounds) < _MOST_ROUNDS and (len(rounds) < 2 or time.monotonic() < deadline):
                turn = ready.pop(0) if ready else self._next_round(self.kinds, _ROUND)
                if (spent := self._both(turn)) is None:
                    ready.clear()  # They may hold the kind that failed.
                    continue
                rounds.append(spent)
                sent.update(request.kind for request in turn.requests)
                advance(len(turn.requests))
                if len(rounds) >= _FEWEST_ROUNDS and speedup_of(rounds).is_steady:
                    break
        return speedup_of(rounds), Timed.of(sent, rounds)

    def apart(self, kinds: Sequence[Kind], size: int) -> Timed | None:
        """So many requests of only these kinds. None if one is refused."""
        return self._timed(self._next_round(kinds, size))

    def time_per_document(self, kind: Kind, size: int) -> float | None:
        """The seconds that the planned copy saves for each document that it need not examine.

        The very requests that were timed are counted, since one scan may be far longer than the next.
        """
        turn = self._next_round([kind], size)
        for copy in self._copies:  # They are counted first, as a write may then no longer find its document.
            _provide(copy, turn)
        before, after = (_examined(turn.requests, copy) for copy in self._copies)
        timed = self._timed(turn)
        if timed is None or before is None or after is None or before <= after:
            return None
        return (timed.unsharded - timed.planned) / (len(turn.requests) * (before - after))

    def examined(self, kind: Kind, copy: LabCopy) -> float | None:
        """The mean for a few of the requests that were sent."""
        return _examined(self._examples.get(kind, ()), copy)

    def _timed(self, turn: Round) -> Timed | None:
        spent = self._both(turn)
        return spent and Timed.of(Counter(request.kind for request in turn.requests), [spent])

    def _next_round(self, kinds: Sequence[Kind], size: int) -> Round:
        if not kinds:
            raise ShardlabError("The lab could run none of the workload's operations.")
        turn = self._requests.round_of(self._requests.counts(kinds, size))
        for request in turn.requests:
            if len(examples := self._examples.setdefault(request.kind, [])) < 8:
                examples.append(request)
        return turn

    def _both(self, turn: Round) -> tuple[Spent, Spent] | None:
        """None if a request failed only under the plan. Its kind is then left out of later rounds."""
        for copy in self._copies:
            _provide(copy, turn)
        failed: list[set[Kind]] = []

        def send_to(copy: LabCopy) -> None:
            failed.append(_send(copy, turn.requests))

        unsharded, planned = (self._meter.spent_on(partial(send_to, copy)) for copy in self._copies)
        refused = failed[1] - failed[0]
        self.kinds = [kind for kind in self.kinds if kind not in refused]
        return None if refused else (unsharded, planned)


def _examined(requests: Sequence[Request], copy: LabCopy) -> float | None:
    """The documents or index keys that one of the requests examines on average. None if that is not known."""
    with suppress(OperationFailure):
        by_request = [
            sum(copy.explain(step).examined for step in request.operations if step.kind != "insert")
            for request in requests
        ]
        return fmean(by_request) if by_request else None
    return None


def _provide(copy: LabCopy, turn: Round) -> None:
    for name, documents in turn.documents.items():
        if not copy.schemas[name].time_field:  # An earlier round may have used up a document with this _id.
            copy.documents(name).delete_many({"_id": {"$in": [document["_id"] for document in documents]}})
        copy.load(name, documents)


def _send(copy: LabCopy, requests: Sequence[Request]) -> set[Kind]:
    """Returns the kinds of which a request failed."""
    failed = set()
    for request in requests:
        try:
            _send_one(copy, request)
        except OperationFailure as error:
            if error.code != DUPLICATE_KEY and not error.has_error_label("TransientTransactionError"):
                failed.add(request.kind)
        except (BSONError, OverflowError):
            failed.add(request.kind)
    return failed


def _send_one(copy: LabCopy, request: Request) -> None:
    shape, first = request.kind.shape, request.operations[0]
    if shape:
        # A query that is only written down asks for one page.
        copy.run(first, batch=request.batch, to_the_end=not (shape.name and shape.kind == "find"))
        return
    with copy.transaction() as session:
        for operation in request.operations:
            copy.run(operation, session, to_the_end=True)
        session.commit_transaction()
