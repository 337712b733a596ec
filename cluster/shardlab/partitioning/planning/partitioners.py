"""Each partitioner's rule for where to cut."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pymongo import ReadPreference
from pymongo.errors import PyMongoError

from shardlab.common.connections import Client, ShardConnector
from shardlab.common.waiting import brief, side_by_side
from shardlab.errors import ShardlabError
from shardlab.partitioning.partitions import Cut, KeyValues, Partitioner
from shardlab.partitioning.planning import boundaries
from shardlab.partitioning.planning.indexes import Unusable
from shardlab.partitioning.planning.key_values import Keys
from shardlab.partitioning.planning.shard_access import shard_connector_for, shard_key
from shardlab.partitioning.planning.survey import EXACT, Survey, exactly
from shardlab.partitioning.settings import PartitionSettings, require_few_enough
from shardlab.sharding.chunks import list_chunks

_SAMPLES_PER_BUCKET = 100
_SPLIT_VECTOR_BYTES = (2**20, 2**30)  # The range that the server accepts.


@dataclass(frozen=True)
class Planner:
    keys: Keys
    settings: PartitionSettings
    shard_connector: ShardConnector | None
    notes: list[str] = field(default_factory=list)

    @property
    def survey(self) -> Survey:
        return self.keys.survey

    @property
    def per_partition(self) -> int:
        return boundaries.documents_per_partition(self.settings.size_bytes, self.survey.average_bytes)

    @property
    def parts(self) -> int:
        """How many partitions of the wanted size the matching documents fill."""
        parts = math.ceil(self.survey.count / self.per_partition)
        require_few_enough(parts)
        return parts

    @property
    def sample_size(self) -> int:
        each = self.settings.samples_per_partition
        return boundaries.sample_size(self.survey.count, self.per_partition, each)

    def cuts(self, partitioner: Partitioner) -> list[Cut]:
        """In no promised order, and perhaps with repeats."""
        if partitioner == "single" or self.survey.count == 0:
            return []
        if partitioner == "sharded":
            return self._sharded()
        if partitioner != "paginate-by-count" and self.parts == 1:
            return []
        rules: dict[Partitioner, Callable[[], Iterable[KeyValues]]] = {
            "sample": self._sample,
            "paginate-by-count": self._paginate_by_count,
            "paginate-by-size": self._paginate_by_size,
            "split-vector": self._split_vector,
            "auto-bucket": self._auto_bucket,
        }
        return [Cut(values) for values in rules[partitioner]()]

    def _sample(self) -> list[KeyValues]:
        draws = self.keys.sample(boundaries.draws_for(self.sample_size, self.survey.count))
        samples = boundaries.thinned(draws, self.sample_size)
        return boundaries.sample_boundaries(samples, self.settings.samples_per_partition)

    def _paginate_by_count(self) -> list[KeyValues]:
        with self.keys.walk() as keys:
            return boundaries.count_boundaries(keys, self.survey.count, self.settings.partition_count)

    def _paginate_by_size(self) -> list[KeyValues]:
        with self.keys.walk() as keys:
            return boundaries.stride_boundaries(keys, self.per_partition)

    def _auto_bucket(self) -> list[KeyValues]:
        return self.keys.bucket_starts(_SAMPLES_PER_BUCKET * self.parts, self.parts)[1:]

    def _sharded(self) -> list[Cut]:
        client, key = self.survey.client, shard_key(self.survey)
        if key is None or key.document() != self.keys.index.key:
            raise Unusable(f"The shard key has no index in its own order, only {self.keys.index.name}.")
        chunks = list_chunks(client, self.survey.namespace)
        require_few_enough(len(chunks))
        starts = [tuple(exactly(chunk.min, client.codec_options).values()) for chunk in chunks]
        cuts = [Cut(start, chunk.shard) for start, chunk in zip(starts, chunks, strict=True)]
        if self.parts > 1:
            for chunk, samples in zip(
                chunks, self.keys.sample_by_chunk(self.sample_size, starts), strict=True
            ):
                inside = boundaries.chunk_boundaries(samples, self.settings.samples_per_partition)
                cuts += [Cut(values, chunk.shard) for values in inside]
        return cuts

    def _split_vector(self) -> list[KeyValues]:
        if -1 in self.keys.index.pattern.values():
            # Never send it: mongod 8.0.23 aborts on a splitVector whose key pattern is descending.
            raise Unusable(f"splitVector cannot use {self.keys.index.name}, which has a descending field.")
        if self.survey.collection.read_preference != ReadPreference.PRIMARY:
            raise Unusable("splitVector runs only on primaries, which the read preference spares.")
        try:
            found = self._split_on_shards() if shard_key(self.survey) else self._split_on(self.survey.client)
        except (PyMongoError, ShardlabError) as error:
            advice = "" if self.shard_connector else " For a login or TLS, pass a shard_connector."
            raise Unusable(f"splitVector got no answer: {brief(error).rstrip('.')}.{advice}") from error
        if self._split_bytes != self.settings.size_bytes:
            self.notes.append(f"splitVector takes 1 to 1,024 MB, so it used {self._split_bytes >> 20:,} MB.")
        if self.survey.query:
            self.notes.append("splitVector ignores the filter when it cuts, so partitions may be uneven.")
        return found

    @property
    def _split_bytes(self) -> int:
        smallest, largest = _SPLIT_VECTOR_BYTES
        return min(max(self.settings.size_bytes, smallest), largest)

    def _split_on_shards(self) -> list[KeyValues]:
        connect = self.shard_connector or shard_connector_for(self.survey.client)

        def ask(shard: str) -> list[KeyValues]:
            with connect(shard) as client:
                return self._split_on(client)

        owners = {chunk.shard for chunk in list_chunks(self.survey.client, self.survey.namespace)}
        return [values for answer in side_by_side(ask, owners) for values in answer]

    def _split_on(self, client: Client) -> list[KeyValues]:
        namespace, index = self.survey.namespace, self.keys.index
        command = {
            "splitVector": str(namespace),
            "keyPattern": index.pattern,
            "maxChunkSizeBytes": self._split_bytes,
        }
        answer = client[namespace.database].command(command, codec_options=EXACT)
        return [tuple(key.values())[: index.width] for key in answer["splitKeys"]]
