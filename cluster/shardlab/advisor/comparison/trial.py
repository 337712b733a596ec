"""One key, tried on a collection of its own. It records, and judges nothing."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from bson import MaxKey
from pymongo.errors import OperationFailure

from shardlab.advisor.comparison.placement import BalancerGate, Placer, same_bound, zone_range, zoned_ranges
from shardlab.advisor.comparison.probes import KeyRecord, Record, chunk_sizes, query_cost, zone_check
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.lab.cluster import RunningLab
from shardlab.advisor.lab.copy import LabCopy, error_name, server_words
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.growth import JUMBO_IN_CHUNKS
from shardlab.advisor.model.layout import KeyOrder
from shardlab.advisor.results import ChunkSpan, PerShard
from shardlab.common.connections import Document
from shardlab.common.extended_json import short_text
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import full_bound
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Advance
from shardlab.sharding.balancer import MB, set_collection_chunk_size
from shardlab.sharding.chunks import Chunk, list_chunks
from shardlab.sharding.distribution import distribution
from shardlab.sharding.explain import explain_find
from shardlab.sharding.plan_file import PlanFile, PlannedCollection
from shardlab.sharding.scratch import Scratch
from shardlab.sharding.zones import pin_range
from shardlab.workload.operation import Operation

SLICES = 8  # The fresh writes are counted in so many parts, to show how they move with time.
_MOST_ISOLATED = 4  # Oversized values that get a chunk of their own.
# BadValue, IllegalOperation, DollarPrefixedFieldName, ShardKeyNotFound, InvalidOptions, DuplicateKey.
_REFUSALS = (2, 20, 52, 61, 72, 11000)


class Stopped(Exception):
    """The run was interrupted, or another trial failed."""


@dataclass(frozen=True)
class TrialContext:
    """What the trials of one experiment share."""

    lab: RunningLab
    experiment: Experiment
    record: Record
    scratch: Scratch
    advice: Advice
    history: Sequence[int]  # The places in the sample of the documents that come before the fresh writes.
    runs: dict[Demand, list[Operation]]  # What is run under every key.
    balancer_is_on: bool
    stop: threading.Event = field(default_factory=threading.Event)

    def check_running(self) -> None:
        if self.stop.is_set():
            raise Stopped


class Trial:
    """Call `prepare`, `place`, `observe`, `call_the_balancer` and `conclude` in turn, through `attempt`."""

    def __init__(self, context: TrialContext, collection: str, key: ShardKey) -> None:
        self._context, self._key, self._model = context, key, context.advice.model
        self._client, self._experiment = context.lab.client, context.experiment
        self._name, database = context.experiment.collection, context.scratch.database
        marked = Sampled(context.scratch.marked(self._model.schema))
        self._copy = LabCopy(context.lab, {self._name: marked}, lambda _: database, {self._name: collection})
        self._namespace = self._copy.namespace(self._name)
        self._placer = Placer(self._client, self._namespace, key)
        self._zones = context.experiment.zones if context.experiment.can_zone(key) else []
        self._oversized_ranges: list[tuple[Document, Document]] = []
        self.gate = BalancerGate(self._client, self._namespace, context.check_running, context.record.notes)
        self.record = KeyRecord(key=key, obstacle=context.advice.limits.obstacle(key))
        if not self.record.obstacle:
            self._find_oversized(self._model.order(key))

    def attempt(self, step: Callable[["Trial"], None]) -> None:
        """A key that MongoDB refuses is a finding. Any other failure is the run's."""
        if self.record.obstacle:
            return
        try:
            step(self)
        except (OperationFailure, ShardlabError) as failure:
            error = failure if isinstance(failure, OperationFailure) else failure.__cause__
            if not isinstance(error, OperationFailure):
                raise
            write_errors = (error.details or {}).get("writeErrors")
            if (write_errors[0]["code"] if write_errors else error.code) not in _REFUSALS:
                raise ShardlabError(f"Trying {self._key} failed: {server_words(error)}") from error
            self.record = KeyRecord(key=self._key, obstacle=f"MongoDB refused it: {error_name(error)}.")
            self._context.scratch.drop(self._namespace.collection)

    @property
    def tests_jumbo_chunks(self) -> bool:
        """That takes a zone. Zones belong to the whole cluster, so only a lab of shardlab's own gets one."""
        may_zone = self._context.lab.cluster is not None and not self._zones
        return may_zone and self._context.balancer_is_on and bool(self._oversized_ranges)

    def prepare(self, advance: Advance) -> None:
        """Create the collection and shard it."""
        context = self._context
        self._copy.create(self._name, self._copy.schemas[self._name])
        self.record.collection = str(self._namespace)
        if self._experiment.populated:
            self._insert(context.history, advance)
        self._pin_zones()
        self._copy.apply(
            PlanFile(collections={self._name: PlannedCollection(key=self._key.spelled())}), spread=False
        )
        self.gate.close()
        if megabytes := self._experiment.chunk_size_mb:
            set_collection_chunk_size(self._client, self._namespace, megabytes)

    def place(self) -> None:
        """Lay out its chunks, unless that is the balancer's job."""
        if self._experiment.placement == "balancer" and self._context.balancer_is_on:
            return
        if self._zones:
            self._spread_within_zones(self._model.order(self._key))
        else:
            self._placer.spread(self._model.order(self._key), self._context.record.shards)
            self.record.follows_model = True

    def observe(self, advance: Advance) -> None:
        """Load the history, then watch fresh writes and queries while nothing migrates."""
        if not self._experiment.populated:
            self._insert(self._context.history, advance)
        if self._experiment.placement == "balancer" and self._context.balancer_is_on:
            self.gate.ask_to_balance()
            self.gate.wait()
        self._watch_fresh_writes(advance)
        for demand, runs in self._context.runs.items():
            self._context.check_running()
            try:
                cost = query_cost(self._copy, demand.shape, runs, self._model.weight(demand))
                self.record.queries.append(cost)
            except OperationFailure as error:
                self._context.record.notes.append(
                    f"{title_of(demand.shape)} is only modelled: the lab fails with {error_name(error)}."
                )
        self.record.zones = [
            zone_check(self._client, self._namespace, zone) for zone in self._experiment.zones
        ]

    def call_the_balancer(self) -> None:
        """Where it has something to show: a chunk that it cannot move, or the migrations that a key costs."""
        for bound in itertools.chain.from_iterable(self._oversized_ranges):
            self._placer.split(bound)
        if self.tests_jumbo_chunks:
            oversized = [chunk for chunk in self._chunks() if self._is_oversized(chunk) and not chunk.jumbo]
            self.gate.ask_to_move(oversized, self._context.record.shards, self._context.scratch)
        if self._experiment.rebalance and self._context.balancer_is_on:
            self.gate.ask_to_balance()

    def conclude(self) -> None:
        """Wait for the balancer, and map the chunks."""
        self.gate.wait()
        record, chunks = self.record, self._chunks()
        record.chunks = self._spans(chunks)
        record.flagged_chunks = sum(chunk.jumbo for chunk in chunks)
        record.splits_by_hand, record.moves_by_hand = self._placer.splits, self._placer.moves
        if self.gate.has_balanced:
            record.migrations = self.gate.migrations() - self._placer.moves

    def _find_oversized(self, order: KeyOrder) -> None:
        """Note the values that are too large to move, by the server's rule, which counts documents."""
        if self._model.schema.time_field:  # There the server counts buckets, which are far fewer.
            return
        record = self._context.record
        # The counts are the whole sample's, and `record.bytes` is only what the trial loads of it.
        most = JUMBO_IN_CHUNKS * record.chunk_size_mb * MB * len(order) / record.bytes
        values = np.flatnonzero(order.counts > most)
        values = values[np.argsort(-order.counts[values], kind="stable")]
        self.record.oversized_bytes = [
            int(self._model.sample.sizes[order.value_of == value].sum()) for value in values
        ]
        for value in values[:_MOST_ISOLATED]:
            if value + 1 < len(order.counts):
                lower, upper = order.bounds(np.array([value, value + 1]))
            else:
                lower, upper = order.bounds(np.array([value]))[0], full_bound(self._key, {}, MaxKey())
            self._oversized_ranges.append((lower, upper))

    def _pin_zones(self) -> None:
        for zone in self._zones:
            name = self._context.scratch.zone(zone.name)
            try:
                pin_range(self._client, self._namespace, *zone_range(zone, self._key), name)
            except OperationFailure as error:
                raise ShardlabError(f"MongoDB refuses the zone {zone.name}: {server_words(error)}") from None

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
        if not self._model.schema.time_field:
            return distribution(self._client, self._namespace).documents_by_shard
        # The server's own figures count a time series' buckets.
        work = explain_find(self._client, self._namespace, {}).work
        return dict.fromkeys(self._context.record.shards, 0) | {part.shard: part.returned for part in work}

    def _insert(self, places: Sequence[int], advance: Advance) -> None:
        for batch in self._model.sample.batches(places):
            self._context.check_running()
            self._copy.load(self._name, batch)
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
