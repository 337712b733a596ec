"""Laying out a resharded collection's chunks, in the way that each version allows."""

from dataclasses import dataclass
from functools import cached_property

from bson import MaxKey
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace, ShardConnector
from shardlab.keys.bounds import full_bound
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.catalog import ShardedCollection, receiving_shards, require_sharded, server_version
from shardlab.sharding.cut_points import even_cut
from shardlab.sharding.placing import bounds_to_spread_at, spread_in_runs
from shardlab.sharding.rekeying.collection_copy import CollectionCopy
from shardlab.sharding.rekeying.copy_checks import check_can_copy, check_disk
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.zones import has_zones

_TOO_FEW_VALUES = 4952606


@dataclass(frozen=True)
class ReshardOperation:
    client: Client
    namespace: Namespace
    key: ShardKey
    documents: int
    connect: ShardConnector | None
    seconds: float | None
    progress: Progress

    def run(self) -> list[str]:
        """Gives each shard one range of about equal size. Returns the notes of `check_can_copy`.

        Left to itself the server would deal out 90 chunks in turn, which puts neighbouring values apart.
        """
        shards = receiving_shards(self.client)
        cut = even_cut(self.client, self.namespace, self.key, len(shards))
        if self._takes_ranges:
            notes = self._check(dict(zip(shards, cut.shares, strict=False)))
            self._command(shardDistribution=self._ranges(cut.bounds, shards))
            return notes
        # The server picks the bounds and the shards, so any shard may get the largest part.
        notes = self._check(dict.fromkeys(shards, max(cut.shares)))
        if not self._command_by_sampling(len(cut.shares)):
            notes += check_disk(self.client, self.namespace, dict.fromkeys(shards, 1))
            self._command(numInitialChunks=1)
        self._even_out()
        return list(dict.fromkeys(notes))

    def finish_earlier_run(self) -> bool:
        return self._copy().finish_earlier_run(self.key.document(), self._outcome.stored_key.document())

    def finish_spreading(self) -> bool:
        """Where the server picks the bounds, the copy is evened out afterwards. A kill can part the two."""
        if self._takes_ranges or has_zones(self.client, self.namespace):
            return False
        transition = {"what": "resharding.coordinator.transition", "ns": str(self._outcome.stored_as)}
        return self.client.config.changelog.find_one(transition) is not None and self._even_out()

    @cached_property
    def _outcome(self) -> ShardedCollection:
        schema = read_schema(self.client, self.namespace)
        meta_field = schema.meta_field if schema else None
        return require_sharded(self.client, self.namespace).with_key(self.key, meta_field)

    @cached_property
    def _takes_ranges(self) -> bool:
        """7.0 has no shardDistribution. 8.0 refuses it for a time series, under either name of its fields."""
        return server_version(self.client) >= ((8, 3) if self._outcome.time_series else (8, 0))

    def _check(self, shares: dict[str, float]) -> list[str]:
        return check_can_copy(self.client, self.namespace, shares, self.progress)

    def _even_out(self) -> bool:
        """The server's own sample is small, and holds orphans, so its parts can be far from equal."""
        if require_sharded(self.client, self.namespace).key != self.key:
            return False
        if bounds := bounds_to_spread_at(self.client, self.namespace):
            spread_in_runs(
                self.client, self.namespace, bounds, self.progress, is_lab=self.connect is not None
            )
        return bool(bounds)

    def _ranges(self, bounds: list[Document], shards: list[str]) -> list[Document]:
        edges = [full_bound(self.key, {}), *bounds, full_bound(self.key, {}, MaxKey())]
        return [
            {"shard": shard, "min": self._outcome.stored(lower), "max": self._outcome.stored(upper)}
            for shard, lower, upper in zip(shards, edges, edges[1:], strict=False)
        ]

    def _command_by_sampling(self, chunks: int) -> bool:
        """The server samples its own bounds, and gives up if the sample has too few values."""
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
            self._outcome.stored_as,
            f"Resharding {self.namespace} to {self.key}",
            self.documents,
            self.connect,
            self.seconds,
            self.progress,
        )
