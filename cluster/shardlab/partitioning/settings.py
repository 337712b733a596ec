"""What a plan is asked for, checked before anything connects."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.partitioning.partitions import PARTITIONERS, Partitioner

DEFAULT_COUNT = 64
# All the boundaries go to the server in one command, of at most 16 MB.
MAX_PARTITIONS = 100_000
MAX_SAMPLES_PER_PARTITION = 1_000
MAX_SIZE_MB = 2**20


@dataclass(frozen=True)
class PartitionSettings:
    partitioner: Partitioner = "sample"
    key: str | Mapping[str, object] | None = None
    size_mb: float = 64
    samples_per_partition: int = 10
    count: int | None = None

    def __post_init__(self) -> None:
        if self.partitioner not in PARTITIONERS:
            raise ShardlabError(
                f"There is no partitioner {self.partitioner!r}. Choose from {', '.join(PARTITIONERS)}."
            )
        if not 0 < self.size_mb <= MAX_SIZE_MB:
            raise ShardlabError(
                f"A partition's size must be above 0 and at most {MAX_SIZE_MB:,} MB, not {self.size_mb}."
            )
        _require_whole("The samples per partition", self.samples_per_partition, MAX_SAMPLES_PER_PARTITION)
        _require_whole("The count of partitions", self.partition_count, MAX_PARTITIONS)
        self.wanted_key()

    @property
    def size_bytes(self) -> int:
        return int(self.size_mb * 2**20)

    @property
    def partition_count(self) -> int:
        return DEFAULT_COUNT if self.count is None else self.count

    def wanted_key(self) -> ShardKey:
        return ShardKey.parse("_id" if self.key is None else self.key)


def require_few_enough(partitions: int) -> None:
    if partitions > MAX_PARTITIONS:
        raise ShardlabError(
            f"That would make about {partitions:,} partitions, and the limit is {MAX_PARTITIONS:,}. "
            "Raise the partition size, or use paginate-by-count."
        )


def _require_whole(what: str, value: int, limit: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= limit:
        raise ShardlabError(f"{what} must be a whole number from 1 to {limit:,}, not {value}.")
