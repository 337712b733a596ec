"""Where a trial's chunks go: put by hand where the balancer would put more data, or left to the balancer."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import bson
import numpy as np
from bson import MaxKey

from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.advisor.model.chance import RARE, busiest_share
from shardlab.advisor.model.layout import KeyOrder
from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError
from shardlab.keys.bounds import full_bound
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import is_balanced, migrations_paused
from shardlab.sharding.chunks import Chunk, list_chunks, move_range, split_at
from shardlab.sharding.scratch import Scratch
from shardlab.sharding.zones import add_shard_to_zone, pin_range, stored_ranges

_BALANCE_SECONDS = 180


class Placer:
    def __init__(self, client: Client, namespace: Namespace, key: ShardKey) -> None:
        self._client, self._namespace, self._key = client, namespace, key
        self.splits = self.moves = 0

    def spread(self, order: KeyOrder, shards: list[str]) -> None:
        """Give each shard an equal part of the history."""
        cuts = order.cuts(len(shards))
        if self._key.starts_hashed:
            load = history_by_shard(self._chunks(), order)
            modelled = np.add.reduceat(order.history_bytes, [0, *cuts])
            if busiest_share(load) <= busiest_share(modelled) + RARE:
                return  # MongoDB's own division of the hashes is as even as the model's.
        ends = full_bound(self._key, {}), full_bound(self._key, {}, MaxKey())
        self.deal([ends[0], *order.bounds(cuts), ends[1]], shards)

    def deal(self, bounds: list[Document], shards: list[str]) -> None:
        """Put the range between each two neighbouring bounds on a shard of its own."""
        for bound in bounds:
            self.split(bound)
        for chunk, shard in moves_needed(self._chunks(), bounds, shards):
            move_range(self._client, self._namespace, chunk.min, chunk.max, shard, force=True, is_lab=True)
            self.moves += 1

    def split(self, bound: Document) -> None:
        if not all(isinstance(value, MaxKey) for value in bound.values()):
            self.splits += split_at(self._client, self._namespace, bound)

    def _chunks(self) -> list[Chunk]:
        return list_chunks(self._client, self._namespace)


class BalancerGate:
    """Keeps the balancer off one collection, and lets it in on request.

    It never touches the balancer's switch.
    """

    def __init__(
        self, client: Client, namespace: Namespace, check: Callable[[], None], notes: list[str]
    ) -> None:
        """`check` raises when a wait should stop. A wait that runs out is told of in `notes`."""
        self._client, self._namespace, self._check, self._notes = client, namespace, check, notes
        self._pause = ExitStack()
        self._earlier_migrations = self._logged_migrations()
        # What the balancer was asked, and how to tell that it is done.
        self._awaited: dict[str, Callable[[], bool]] = {}
        self.has_balanced = False

    def close(self) -> None:
        self._pause.enter_context(migrations_paused(self._client, self._namespace))

    def open(self) -> None:
        self._pause.close()

    def ask_to_balance(self) -> None:
        self.has_balanced = True
        self._awaited["even out"] = lambda: is_balanced(self._client, self._namespace)
        self.open()

    def ask_to_move(self, chunks: list[Chunk], shards: list[str], scratch: Scratch) -> None:
        """Only the balancer flags a chunk jumbo, once it fails to move it. A zone elsewhere makes it try."""
        for chunk in chunks:
            other = next(shard for shard in shards if shard != chunk.shard)
            zone = scratch.zone(f"jumbo-test:{other}")
            add_shard_to_zone(self._client, other, zone)
            pin_range(self._client, self._namespace, chunk.min, chunk.max, zone)

        def all_flagged_or_moved() -> bool:
            return not any(chunk in chunks for chunk in list_chunks(self._client, self._namespace))

        self._awaited["try the oversized chunks of"] = all_flagged_or_moved
        self.open()

    @property
    def is_waiting(self) -> bool:
        return not all(is_done() for is_done in self._awaited.values())

    def wait(self) -> None:
        """Until the balancer has done what it was asked. Then it is kept off again."""
        if not self._awaited:
            return
        for job, is_done in self._awaited.items():
            what = f"the balancer to {job} {self._namespace}"
            try:
                wait_until(is_done, what, seconds=_BALANCE_SECONDS, interval=0.1, check=self._check)
            except DeadlineError as error:
                self._notes.append(f"{error} It was measured as it stood.")
        self._awaited.clear()
        self.close()

    def migrations(self) -> int:
        """Those of this run, moves by hand included."""
        return self._logged_migrations() - self._earlier_migrations

    def _logged_migrations(self) -> int:
        entries = {"what": "moveChunk.commit", "ns": str(self._namespace)}
        return self._client.config.changelog.count_documents(entries)


def moves_needed(chunks: list[Chunk], bounds: list[Document], shards: list[str]) -> list[tuple[Chunk, str]]:
    """The moves that put each range between two bounds on a shard of its own.

    Every bound must already be a chunk's. To save moves, the shards get the ranges in the order in which
    they hold chunks now.
    """
    parts: list[tuple[Chunk, int]] = []  # Each chunk between the outer bounds, with the number of its range.
    passed = 0
    for chunk in chunks:
        if passed < len(bounds) and same_bound(chunk.min, bounds[passed]):
            passed += 1
        if 0 < passed < len(bounds):
            parts.append((chunk, passed - 1))
    turns = list(dict.fromkeys([chunk.shard for chunk, _ in parts if chunk.shard in shards] + shards))
    return [(chunk, turns[part]) for chunk, part in parts if chunk.shard != turns[part]]


def history_by_shard(chunks: list[Chunk], order: KeyOrder) -> Counter[str]:
    load: Counter[str] = Counter()
    for chunk in chunks:
        load[chunk.shard] += int(order.history_bytes[order.values_within(chunk.min, chunk.max)].sum())
    return load


def zone_range(zone: ScenarioZone, key: ShardKey) -> tuple[Document, Document]:
    if not zone.match:
        return full_bound(key, zone.min), full_bound(key, zone.max)
    return full_bound(key, zone.match), full_bound(key, zone.match, MaxKey())


def zoned_ranges(
    client: Client, namespace: Namespace, key: ShardKey
) -> Iterator[tuple[Document, Document, str | None]]:
    """The whole of the key, in order: each pinned range with its zone, and the gaps between with None."""
    reached, end = full_bound(key, {}), full_bound(key, {}, MaxKey())
    for pinned in stored_ranges(client, namespace):
        if not same_bound(reached, pinned["min"]):
            yield reached, pinned["min"], None
        yield pinned["min"], pinned["max"], pinned["tag"]
        reached = pinned["max"]
    if not same_bound(reached, end):
        yield reached, end, None


def same_bound(one: Document, other: Document) -> bool:
    # Comparing the bytes as well catches NaN, which equals itself only in MongoDB.
    return one == other or bson.encode(one) == bson.encode(other)
