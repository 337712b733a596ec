"""One run of reshardCollection: laying out its chunks, following it, hurrying it in a lab, aborting it."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from bson import MaxKey, MinKey
from pymongo.errors import OperationFailure

from shardlab.connections import Client, Document, Namespace, ShardConnector
from shardlab.progress import Progress
from shardlab.sharding.catalog import CONFIG_SET, server_version, shard_names
from shardlab.sharding.chunks import even_bounds, spread
from shardlab.sharding.keys import ShardKey
from shardlab.waiting import wait_until

LAB_PARAMETERS = {
    # Five minutes by default, to let retryable writes from before the operation finish.
    "reshardingMinimumOperationDurationMillis": 0,
    # With a whole cluster on a laptop's cores, the last step can outlast the default 5 s and abort it all.
    "reshardingCriticalSectionTimeoutMillis": 60_000,
}
_TOO_FEW_VALUES = 4952606
_CHUNKS_PER_SHARD = 8
_SMALL_BACKLOG = 1000
_PHASES = {
    "cloning": "Copying documents to their new shards",
    "applying": "Applying the writes made meanwhile",
    "blocking-writes": "Holding writes back for the switch",
    "committing": "Switching to the new key",
}


@dataclass(frozen=True)
class ReshardOperation:
    client: Client
    namespace: Namespace
    key: ShardKey
    documents: int
    connect: ShardConnector | None
    seconds: float
    progress: Progress

    def run(self) -> None:
        """Left to itself the server wants 90 chunks, which a small collection or few values cannot give."""
        shards = shard_names(self.client)
        bounds = even_bounds(self.client, self.namespace, self.key, len(shards))
        with self._lab_parameters():
            if server_version(self.client) >= (8, 0):
                self._command(shardDistribution=self._ranges(bounds, shards))
            elif not (bounds and self._command_by_sampling(_CHUNKS_PER_SHARD * len(shards))):
                self._command(numInitialChunks=1)
                spread(self.client, self.namespace, bounds, self.progress)

    @contextmanager
    def _lab_parameters(self) -> Iterator[None]:
        if self.connect is None:
            self.progress.say("No setting of this cluster is changed, so the server takes 5 minutes or more.")
            yield
            return
        with self.connect(CONFIG_SET) as primary:
            were = primary.admin.command({"getParameter": 1} | dict.fromkeys(LAB_PARAMETERS, 1))
            try:
                primary.admin.command({"setParameter": 1} | LAB_PARAMETERS)
                yield
            finally:
                primary.admin.command({"setParameter": 1} | {name: were[name] for name in LAB_PARAMETERS})

    def _ranges(self, bounds: list[Document], shards: list[str]) -> list[Document]:
        edges = [dict.fromkeys(self.key.fields, MinKey()), *bounds, dict.fromkeys(self.key.fields, MaxKey())]
        return [
            {"shard": shard, "min": lower, "max": upper}
            for shard, lower, upper in zip(shards, edges, edges[1:], strict=False)
        ]

    def _command_by_sampling(self, chunks: int) -> bool:
        """7.0 takes no bounds. It samples its own, and gives up if the sample has too few values."""
        try:
            self._command(numInitialChunks=chunks)
        except OperationFailure as error:
            if error.code != _TOO_FEW_VALUES:
                raise
            self.progress.say("The key has too few values for the server to split it; splitting by hand")
            return False
        return True

    def _command(self, **layout: object) -> None:
        command = {"reshardCollection": str(self.namespace), "key": self.key.document(), **layout}
        pool = ThreadPoolExecutor(max_workers=1)
        running = pool.submit(self.client.admin.command, command)
        pool.shutdown(wait=False)
        try:
            self._follow(running)
        except BaseException:
            self._abort(running)
            raise
        running.result()

    def _follow(self, running: Future[Document]) -> None:
        told: set[str] = set()
        copied = 0

        def has_ended() -> bool:
            nonlocal copied
            phase, recipients = self._phase(), self._recipients()
            if phase in _PHASES.keys() - told:
                told.add(phase)
                self.progress.say(_PHASES[phase])
            if (now := min(_total(recipients, "documentsCopied"), self.documents)) > copied:
                advance(now - copied)
                copied = now
            backlog = _total(recipients, "oplogEntriesFetched") - _total(recipients, "oplogEntriesApplied")
            if self.connect and phase == "applying" and backlog < _SMALL_BACKLOG:
                # The server itself looks only every 30 s whether it can finish.
                self._tell("commitReshardCollection")
            return bool(wait([running], timeout=0.3).done)

        with self.progress.bar(f"Resharding {self.namespace} to {self.key}", self.documents) as advance:
            wait_until(has_ended, f"{self.namespace} to be resharded", seconds=self.seconds, interval=0)

    def _phase(self) -> str:
        ours = {"ns": str(self.namespace), "state": {"$ne": "quiesced"}}
        return str((self.client.config.reshardingOperations.find_one(ours) or {}).get("state"))

    def _recipients(self) -> list[Document]:
        ours = {"ns": str(self.namespace), "recipientState": {"$exists": True}}
        return list(self.client.admin.aggregate([{"$currentOp": {"allUsers": True}}, {"$match": ours}]))

    def _abort(self, running: Future[Document]) -> None:
        def has_ended() -> bool:
            self._tell("abortReshardCollection")
            return running.done()

        self.progress.say("Aborting the reshard")
        wait_until(has_ended, "the reshard to be aborted", seconds=120, interval=0.2)

    def _tell(self, command: str) -> None:
        """A refusal means that the operation has not begun, or is past the point; the caller asks again."""
        with suppress(OperationFailure):
            self.client.admin.command(command, str(self.namespace))


def _total(recipients: list[Document], counter: str) -> int:
    return sum(int(recipient.get(counter, 0)) for recipient in recipients)
