"""What an experiment observed, before any judgement."""

from collections.abc import Sequence

from msgspec import Struct

from shardlab.advisor.results import ChunkSpan, PerShard, QueryCost, ZoneCheck
from shardlab.keys.shard_key import ShardKey


class KeyRecord(Struct, kw_only=True):
    key: ShardKey
    collection: str | None = None
    obstacle: str | None = None  # Why the key could not be tried.
    history_bytes: PerShard = {}
    writes_over_time: list[PerShard] = []
    chunks: list[ChunkSpan] = []
    oversized_bytes: list[int] = []  # Of each value that is too large to move, largest first.
    flagged_chunks: int = 0  # Marked jumbo by the balancer itself.
    splits_by_hand: int = 0
    moves_by_hand: int = 0
    migrations: int | None = None
    queries: list[QueryCost] = []
    zones: list[ZoneCheck] = []
    follows_model: bool = False  # Whether its chunks were laid out as the model's are.

    @property
    def fresh_writes(self) -> PerShard:
        return {shard: sum(part[shard] for part in self.writes_over_time) for shard in self.history_bytes}


class Record(Struct, kw_only=True):
    server_version: str
    shards: list[str]
    chunk_size_mb: int
    documents: int
    fresh: Sequence[int] = ()  # The places in the sample of the fresh writes.
    source_documents: int
    bytes: int
    keys: list[KeyRecord] = []
    notes: list[str] = []

    @property
    def fresh_documents(self) -> int:
        return len(self.fresh)
