"""One key, tried on a collection of its own. It records, and judges nothing."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from bson import MaxKey
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.model.growth import JUMBO_IN_CHUNKS
from shardlab.advisor.model.layout import KeyOrder
from shardlab.advisor.results import ChunkSpan, PerShard
from shardlab.advisor.trials.balancing import BalancerGate
from shardlab.advisor.trials.context import TrialContext
from shardlab.advisor.trials.placement import Placer, same_bound, zone_range, zoned_ranges
from shardlab.advisor.trials.probes import chunk_sizes, error_name, query_cost, server_words, zone_check
from shardlab.advisor.trials.records import KeyRecord
from shardlab.common.connections import Document, Namespace
from shardlab.common.extended_json import short_text
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import full_bound
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Advance
from shardlab.sharding.balancer import MB, set_collection_chunk_size
from shardlab.sharding.chunks import Chunk, list_chunks
from shardlab.sharding.distribution import distribution
from shardlab.sharding.explain import explain_find
from shardlab.sharding.zones import pin_range

SLICES = 8
_MOST_ISOLATED = 4
# BadValue, IllegalOperation, DollarPrefixedFieldName, ShardKeyNotFound, InvalidOptions, DuplicateKey.
_REFUSALS = (2, 20, 52, 61, 72, 11000)


class Trial:
    """Call `prepare`, `measure` and `conclude` in turn, each through `attempt`."""

    def __init__(self, context: TrialContext, collection: str, key: ShardKey) -> None:
        self._context, self._client, self._experiment, self._key = (
            context,
            context.client,
            context.experiment,
            key,
        )
        self._namespace = Namespace(context.experiment.database, collection)
        self._placer = Placer(context.client, self._namespace, key)
        self._history = context.history
        self._zones = context.experiment.zones if context.experiment.can_zone(key) else []
        self._oversized_ranges: list[tuple[Document, Document]] = []
        self.gate = BalancerGate(context, self._namespace)
        self.record = KeyRecord(key=key, obstacle=context.limits.obstacle(key))

    def attempt(self, step: Callable[["Trial"], None]) -> None:
        """A key that MongoDB refuses is a finding. Any other failure is the run's."""
        if self.record.obstacle:
            return
        try:
            step(self)
        except OperationFailure as error:
            write_errors = (error.details or {}).get("writeErrors")
            if (write_errors[0]["code"] if write_errors else error.code) not in _REFUSALS:
                raise ShardlabError(f"Trying {self._key} failed: {server_words(error)}") from error
            self.record = KeyRecord(key=self._key, obstacle=f"MongoDB refused it: {error_name(error)}.")
            self._context.scratch.drop(self._namespace.collection)

    @property
    def tests_jumbo_chunks(self) -> bool:
        context = self._context
        return (
            context.balancer_is_on and context.may_zone and bool(self._oversized_ranges) and not self._zones
        )

    def prepare(self, advance: Advance) -> None:
        """Shard the collection and lay out its chunks."""
        context = self._context
        order = context.model.order(self._key)
        self._find_oversized(order)
        self._create(advance)
        self._pin_zones()
        self._client.admin.command(
            "shardCollection", str(self._namespace), key=self._key.document(), collation=SIMPLE_COLLATION
        )
        self.gate.close()
        if megabytes := self._experiment.chunk_size_mb:
            set_collection_chunk_size(self._client, self._namespace, megabytes)
        if self._experiment.placement == "balancer" and context.balancer_is_on:
            return
        if self._zones:
            self._spread_within_zones(order)
        else:
            self._placer.spread(order, context.record.shards)
            self.record.follows_model = True

    def measure(self, advance: Advance) -> None:
        """Load the history, then watch fresh writes and queries while nothing migrates."""
        if not self._experiment.populated:
            self._insert(self._history, advance)
        if self._experiment.placement == "balancer":
            self.gate.balance()
        self._watch_fresh_writes(advance)
        for demand, runs in self._context.runs.items():
            self._context.check_running()
            try:
                cost = query_cost(
                    self._client, self._namespace, demand.shape, runs, self._context.model.weight(demand)
                )
                self.record.queries.append(cost)
            except OperationFailure as error:
                self._context.record.notes.append(
                    f"{title_of(demand.shape)} is only modelled: the lab fails with {error_name(error)}."
                )
        self.record.zones = [zone_check(self._client, self._namespace, z) for z in self._experiment.zones]

    def conclude(self) -> None:
        """Let the balancer have its say, where that is called for, and map the chunks."""
        for bound in itertools.chain.from_iterable(self._oversized_ranges):
            self._placer.split(bound)
        if self.tests_jumbo_chunks:
            self.gate.try_to_move(
                [each for each in self._chunks() if self._is_oversized(each) and not each.jumbo]
            )
        if self._experiment.rebalance:
            self.gate.balance()
        record, chunks = self.record, self._chunks()
        record.chunks = self._spans(chunks)
        record.flagged_chunks = sum(chunk.jumbo for chunk in chunks)
        record.splits_by_hand, record.moves_by_hand = self._placer.splits, self._placer.moves
        if self.gate.has_balanced:
            record.migrations = self.gate.migrations() - self._placer.moves

    def _find_oversized(self, order: KeyOrder) -> None:
        """By the server's rule, which counts documents. A time series counts buckets, which are far fewer."""
        record = self._context.record
        most = JUMBO_IN_CHUNKS * record.chunk_size_mb * MB * len(order) / record.bytes
        values = np.flatnonzero(order.counts > most)[: 0 if self._context.model.schema.time_field else None]
        values = values[np.argsort(-order.counts[values], kind="stable")]
        self.record.oversized_bytes = [
            int(self._context.model.sizes[order.value_of == value].sum()) for value in values
        ]
        for value in values[:_MOST_ISOLATED]:
            bounds = order.bounds(np.arange(value, min(value + 2, len(order.counts))))
            self._oversized_ranges.append((bounds[0], [*bounds, full_bound(self._key, {}, MaxKey())][1]))

    def _create(self, advance: Advance) -> None:
        schema = self._context.model.schema
        documents = self._context.scratch.create(self._namespace.collection, schema)
        self.record.collection = str(self._namespace)
        if self._experiment.populated:
            self._insert(self._history, advance)
        # MongoDB builds the key's index itself only on an empty collection, and only under its usual name.
        if (index := schema.index_to_build(self._key)) and (self._experiment.populated or schema.indexes):
            documents.database.command("createIndexes", documents.name, indexes=[index.spec()])

    def _pin_zones(self) -> None:
        for zone in self._zones:
            name = self._context.scratch.zone(zone.name)
            try:
                pin_range(self._client, self._namespace, *zone_range(zone, self._key), name)
            except OperationFailure as error:
                raise ShardlabError(f"MongoDB refuses the zone {zone.name}: {server_words(error)}") from error

    def _spread_within_zones(self, order: KeyOrder) -> None:
        shards_of = {self._context.scratch.zone(zone.name): zone.shards for zone in self._zones}
        for lower, upper, zone in zoned_ranges(self._client, self._namespace, self._key):
            shards = shards_of[zone] if zone else self._context.record.shards
            cuts = order.bounds(order.cuts(len(shards), order.values_within(lower, upper)))
            self._placer.deal([lower, *cuts, upper], shards)

    def _watch_fresh_writes(self, advance: Advance) -> None:
        history = distribution(self._client, self._namespace)
        self.record.history_bytes = {share.shard: share.bytes for share in history.shards}
        fresh, before = self._context.record.fresh_documents, self._held()
        slices = min(SLICES, fresh)
        edges = [fresh * number // slices for number in range(slices + 1)]
        for start, stop in itertools.pairwise(edges):
            self._insert(self._context.record.fresh[start:stop], advance)
            after = self._held()
            self.record.writes_over_time.append({shard: after[shard] - before[shard] for shard in after})
            before = after

    def _held(self) -> PerShard:
        if not self._context.model.schema.time_field:
            return distribution(self._client, self._namespace).documents_by_shard
        # The server's own figures count a time series' buckets.
        work = explain_find(self._client, self._namespace, {}).work
        return dict.fromkeys(self._context.record.shards, 0) | {each.shard: each.returned for each in work}

    def _insert(self, places: Sequence[int], advance: Advance) -> None:
        lenient = (
            "validator" in self._context.model.schema.options
        )  # Documents may be older than their rules.
        for batch in self._context.model.sample.batches(places):
            self._context.check_running()
            self._namespace.on(self._client).insert_many(
                batch, ordered=False, bypass_document_validation=lenient or None
            )
            advance(len(batch))

    def _spans(self, chunks: list[Chunk]) -> list[ChunkSpan]:
        sizes = chunk_sizes(self._namespace.on(self._client), self._key, chunks)
        return [
            ChunkSpan(
                shard=chunk.shard,
                min=short_text(chunk.min),
                max=short_text(chunk.max),
                documents=documents,
                bytes=size,
                jumbo=chunk.jumbo or self._is_oversized(chunk),
            )
            for chunk, (documents, size) in zip(chunks, sizes, strict=True)
        ]

    def _chunks(self) -> list[Chunk]:
        return list_chunks(self._client, self._namespace)

    def _is_oversized(self, chunk: Chunk) -> bool:
        return any(same_bound(chunk.min, lower) for lower, _ in self._oversized_ranges)
