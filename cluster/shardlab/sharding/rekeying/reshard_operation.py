"""Laying out a resharded collection's chunks, in the way that each version allows."""

from dataclasses import dataclass

from bson import MaxKey, MinKey
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace, ShardConnector
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.catalog import receiving_shards, require_sharded, server_version
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.cut_points import even_cut
from shardlab.sharding.placing import bounds_to_spread_at, spread_in_runs
from shardlab.sharding.rekeying.collection_copy import CollectionCopy

_TOO_FEW_VALUES = 4952606
_CHUNKS_PER_SHARD = 8


@dataclass(frozen=True)
class ReshardOperation:
    client: Client
    namespace: Namespace
    key: ShardKey
    documents: int
    connect: ShardConnector | None
    seconds: float | None
    progress: Progress

    def run(self) -> None:
        """Left to itself the server wants 90 chunks, which a small collection or few values cannot give."""
        shards = receiving_shards(self.client)
        bounds = even_cut(self.client, self.namespace, self.key, len(shards)).bounds
        if server_version(self.client) >= (8, 0):
            self._command(shardDistribution=self._ranges(bounds, shards))
        elif not (bounds and self._command_by_sampling(_CHUNKS_PER_SHARD * len(shards))):
            self._command(numInitialChunks=1)
            self.finish_spreading()

    def finish_earlier_run(self) -> bool:
        # A time series is resharded under the names that its buckets have for the key's fields.
        options = dict(self.namespace.on(self.client).options())
        return self._copy().finish_earlier_run(self.key.document(), _for_buckets(self.key, options))

    def finish_spreading(self) -> bool:
        """On 7.0 a key of few values is resharded into one chunk and then spread. A kill can part them."""
        sharded = require_sharded(self.client, self.namespace)
        was_resharded = {"what": "resharding.coordinator.transition", "ns": str(self.namespace)}
        if server_version(self.client) >= (8, 0) or sharded.key != self.key:
            return False
        holders = {chunk.shard for chunk in list_chunks(self.client, self.namespace)}
        if holders >= {*receiving_shards(self.client)} or not self.client.config.changelog.find_one(
            was_resharded
        ):
            return False
        if bounds := bounds_to_spread_at(self.client, self.namespace):
            spread_in_runs(
                self.client, self.namespace, bounds, self.progress, is_lab=self.connect is not None
            )
        return bool(bounds)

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
        self._copy().run(key=self.key.document(), **layout)

    def _copy(self) -> CollectionCopy:
        return CollectionCopy(
            self.client,
            "reshardCollection",
            self.namespace,
            f"Resharding {self.namespace} to {self.key}",
            self.documents,
            self.connect,
            self.seconds,
            self.progress,
        )


def _for_buckets(key: ShardKey, options: Document) -> Document:
    series = options.get("timeseries", {})
    time, meta = series.get("timeField"), series.get("metaField", "")
    return {
        f"control.min.{field}" if field == time else "meta" + field.removeprefix(meta): kind
        for field, kind in (key.parts if series else ())
    }
