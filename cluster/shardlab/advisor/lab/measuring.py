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


class Race:
    def __init__(self, requests: Requests, unsharded: LabCopy, planned: LabCopy, meter: WorkMeter) -> None:
        """It first sends every kind of request, and leaves out those that fail on either copy.

        A refused request costs a shard little, and would pass for a gain.
        """
        self._requests, self._copies, self._meter = requests, (unsharded, planned), meter
        warming = requests.round_of(Counter(requests.kinds) + requests.counts(requests.kinds, _ROUND // 2))
        failed: set[Kind] = set()
        for copy in self._copies:
            _provide(copy, warming)
            failed |= _send(copy, warming.requests)
        self.kinds = [kind for kind in requests.kinds if kind not in failed]
        self._examples: dict[Kind, list[Request]] = {}

    def mixed(self, progress: Progress) -> tuple[MeasuredSpeedup, Counter[Kind]]:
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
        return speedup_of(rounds), sent

    def apart(self, kinds: Sequence[Kind], size: int) -> Timed:
        """So many requests of only these kinds. The times are 0 if one is refused."""
        turn = self._next_round(kinds, size)
        unsharded, planned = self._both(turn) or (Spent([0], 0), Spent([0], 0))
        return Timed(
            Counter(request.kind for request in turn.requests), sum(unsharded.shards), sum(planned.shards)
        )

    def examined(self, kind: Kind) -> float | None:
        """The mean documents or index keys that a few of its requests examine on the unsharded copy."""
        with suppress(OperationFailure):
            runs = [
                self._copies[0].explain(request.operations[0]) for request in self._examples.get(kind, ())
            ]
            return fmean(max(run.docs_examined, run.keys_examined) for run in runs) if runs else None
        return None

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
