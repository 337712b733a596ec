"""Changing a sharded collection's key: refining it in place, or resharding to any other."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal

import msgspec
from bson import MaxKey, MinKey
from pymongo.errors import OperationFailure

from shardlab.connections import Client, Document, Namespace, ShardConnector
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import require_sharded, server_version, shard_names
from shardlab.sharding.chunks import even_bounds, spread
from shardlab.sharding.collections import vet_key
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.key_index import key_index
from shardlab.sharding.keys import ShardKey
from shardlab.sharding.obstacles import refusal
from shardlab.sharding.wording import command_hint
from shardlab.sharding.zones import has_zones
from shardlab.waiting import wait_until

RESHARD_SECONDS = 3600
CONFIG_SET = "configRS"
# Five minutes by default. It gives retryable writes from before the operation time to finish.
_MINIMUM_DURATION = "reshardingMinimumOperationDurationMillis"
_TOO_FEW_VALUES = 4952606
_CHUNKS_PER_SHARD = 8


class KeyChange(msgspec.Struct, frozen=True):
    collection: str
    method: Literal["refine", "reshard"]
    changed: bool
    seconds: float
    warnings: list[str]
    before: Distribution
    after: Distribution


def refine(client: Client, namespace: Namespace, key: ShardKey, *, progress: Progress = SILENT) -> KeyChange:
    """Add fields to the end of the shard key. No document moves, but chunks can then split more finely."""
    began, current = time.monotonic(), require_sharded(client, namespace)
    before, warnings = distribution(client, namespace), []
    if key != current.key:
        if not key.extends(current.key):
            raise refusal(
                f"Refining only adds fields to the end of the key, and {key} does not start with "
                f"{current.key}. For any other key, run "
                f"`{command_hint('reshard', collection=namespace, key=key)}`."
            )
        warnings = vet_key(client, namespace, key, unique=current.unique, progress=progress)
        with key_index(namespace.on(client), key, unique=current.unique, progress=progress):
            progress.say(f"Refining the key of {namespace} to {key}")
            client.admin.command("refineCollectionShardKey", str(namespace), key=key.document())
    return _change("refine", began, warnings, before, distribution(client, namespace))


def reshard(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    connect: ShardConnector | None = None,
    seconds: float = RESHARD_SECONDS,
    progress: Progress = SILENT,
) -> KeyChange:
    """Rewrite the collection under another key, spread over all shards, while it stays in use.

    With `connect`, a lab's way to its replica sets, the server's five-minute minimum is lifted meanwhile.
    If interrupted, or not done in `seconds`, the operation is aborted and the old key stays.
    """
    began, current = time.monotonic(), require_sharded(client, namespace)
    before, warnings = distribution(client, namespace), []
    if key != current.key:
        _check_can_reshard(client, namespace)
        warnings = vet_key(client, namespace, key, unique=False, progress=progress)
        if connect is None:
            progress.say("No setting of this cluster is changed, so the server takes five minutes or more.")
        with _no_minimum_duration(connect) if connect else nullcontext():
            _Resharding(client, namespace, key, before.documents, seconds, progress).run()
    return _change("reshard", began, warnings, before, distribution(client, namespace))


def _change(
    method: Literal["refine", "reshard"],
    began: float,
    warnings: list[str],
    before: Distribution,
    after: Distribution,
) -> KeyChange:
    changed = list(before.key.items()) != list(after.key.items())
    return KeyChange(
        after.collection, method, changed, round(time.monotonic() - began, 1), warnings, before, after
    )


def _check_can_reshard(client: Client, namespace: Namespace) -> None:
    if has_zones(client, namespace):
        raise refusal(
            f"{namespace} has zones, whose ranges are written in the old key. Unpin them first: see "
            f"`{command_hint('zone list')}`."
        )
    if other := client.config.reshardingOperations.find_one({"state": {"$nin": ["done", "quiesced"]}}):
        raise refusal(f"{other['ns']} is being resharded, and a cluster does one at a time. Try again later.")


@contextmanager
def _no_minimum_duration(connect: ShardConnector) -> Iterator[None]:
    with connect(CONFIG_SET) as primary:
        was = primary.admin.command({"getParameter": 1, _MINIMUM_DURATION: 1})[_MINIMUM_DURATION]
        try:
            primary.admin.command({"setParameter": 1, _MINIMUM_DURATION: 0})
            yield
        finally:
            primary.admin.command({"setParameter": 1, _MINIMUM_DURATION: was})


class _Resharding(msgspec.Struct):
    client: Client
    namespace: Namespace
    key: ShardKey
    documents: int
    seconds: float
    progress: Progress

    def run(self) -> None:
        """Left to itself the server wants 90 chunks, which a small collection or few values cannot give."""
        shards = shard_names(self.client)
        bounds = even_bounds(self.client, self.namespace, self.key, len(shards))
        if server_version(self.client) >= (8, 0):
            self._command(shardDistribution=self._ranges(bounds, shards))
            return
        # 7.0 takes no bounds: it samples its own, and fails if the sample repeats too much.
        try:
            self._command(numInitialChunks=_CHUNKS_PER_SHARD * len(shards))
        except OperationFailure as error:
            if error.code != _TOO_FEW_VALUES:
                raise
            self.progress.say("The key has too few values for the server to split; splitting by hand")
            self._command(numInitialChunks=1)
            spread(self.client, self.namespace, bounds, self.progress)

    def _ranges(self, bounds: list[Document], shards: list[str]) -> list[Document]:
        edges = [dict.fromkeys(self.key.fields, MinKey()), *bounds, dict.fromkeys(self.key.fields, MaxKey())]
        return [
            {"shard": shard, "min": lower, "max": upper}
            for shard, lower, upper in zip(shards, edges, edges[1:], strict=False)
        ]

    def _command(self, **layout: object) -> None:
        command = {"reshardCollection": str(self.namespace), "key": self.key.document(), **layout}
        with ThreadPoolExecutor(max_workers=1) as pool:
            running = pool.submit(self.client.admin.command, command)
            try:
                self._follow(running)
            except BaseException:
                self._abort(running)
                raise
        running.result()

    def _follow(self, running: "Future[Document]") -> None:
        phase, copied = None, 0

        def has_ended() -> bool:
            nonlocal phase, copied
            operation = self.client.config.reshardingOperations.find_one(self._ours())
            if operation and operation["state"] != phase:
                phase = operation["state"]
                self.progress.say(f"  {phase}")
            if (now := min(self._copied(), self.documents)) > copied:
                advance(now - copied)
                copied = now
            return bool(wait([running], timeout=0.3).done)

        with self.progress.bar(f"Resharding {self.namespace} to {self.key}", self.documents) as advance:
            wait_until(has_ended, f"{self.namespace} to be resharded", seconds=self.seconds, interval=0)

    def _ours(self) -> Document:
        return {"ns": str(self.namespace), "state": {"$ne": "quiesced"}}

    def _copied(self) -> int:
        recipients = {"ns": str(self.namespace), "documentsCopied": {"$exists": True}}
        operations = self.client.admin.aggregate([{"$currentOp": {"allUsers": True}}, {"$match": recipients}])
        return sum(int(operation["documentsCopied"]) for operation in operations)

    def _abort(self, running: "Future[Document]") -> None:
        """Asks until the command returns, since the operation may not have begun, or be past undoing."""

        def has_ended() -> bool:
            with suppress(OperationFailure):
                self.client.admin.command("abortReshardCollection", str(self.namespace))
            return running.done()

        self.progress.say("Aborting the reshard")
        wait_until(has_ended, "the reshard to be aborted", seconds=120, interval=0.2)
