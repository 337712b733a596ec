"""One look at a cluster: the reads and the checks, in their order."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from shardlab.common.connections import Client, Namespace
from shardlab.common.extended_json import spell
from shardlab.common.wording import counted, did_you_mean
from shardlab.diagnosis.attempts import Attempts
from shardlab.diagnosis.checks import balancing
from shardlab.diagnosis.checks.draining import draining_faults
from shardlab.diagnosis.checks.duplicates import duplicate_faults
from shardlab.diagnosis.checks.indexes import index_faults
from shardlab.diagnosis.checks.jumbo import jumbo_faults
from shardlab.diagnosis.checks.load import LoadCheck
from shardlab.diagnosis.checks.metadata import metadata_faults
from shardlab.diagnosis.checks.misplaced import RANGES_PROBED, misplaced_faults, reads_every_range
from shardlab.diagnosis.checks.orphans import orphan_faults
from shardlab.diagnosis.checks.reachability import reach_shards, silent_sets
from shardlab.diagnosis.checks.rising import KeyEnds, rising_faults
from shardlab.diagnosis.checks.zones import zone_faults
from shardlab.diagnosis.kinds import KINDS, FaultKind
from shardlab.diagnosis.reading import activity as watching
from shardlab.diagnosis.reading.catalog import (
    Catalog,
    Moves,
    collections_of,
    read_catalog,
    read_chunk_map,
    read_moves,
)
from shardlab.diagnosis.reading.counters import read_counters
from shardlab.diagnosis.reading.sample import KEY_SAMPLE, sample_keys
from shardlab.diagnosis.results import ChunkRun, ClusterDiagnosis, CollectionSpread, Fault
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.distribution import Distribution
from shardlab.sharding.duplicate_ids import READ_WHOLE, SAMPLE, SAMPLE_SECONDS, SCAN_SECONDS, detectable_share
from shardlab.workload.operation import Workload

_OF_LOAD: tuple[FaultKind, ...] = ("hot-shard", "primary-shard")
_OF_BALANCE: tuple[FaultKind, ...] = ("migrations-off", "zone-pinned", "below-threshold", "balancing")
_OF_DOCUMENTS: tuple[FaultKind, ...] = (
    "misplaced-documents",
    "duplicate-id",
    "index-differs",
    "jumbo",
    "rising-key",
    "orphans",
)
_OF_A_COLLECTION = (*_OF_DOCUMENTS, *_OF_BALANCE, *_OF_LOAD)
_SEVERITIES = ("problem", "warning", "note")


@dataclass
class Examination:
    client: Client
    lab: str | None
    database: str | None
    workload: Workload | None
    thorough: bool
    progress: Progress
    _attempts: Attempts = field(default_factory=Attempts)
    _faults: list[Fault] = field(default_factory=list)
    _sharded: dict[Namespace, ExaminedCollection] = field(default_factory=dict)
    _counters: watching.Reading = field(default_factory=dict)
    _activity: watching.Activity = field(default_factory=watching.Activity)
    _limits: list[str] = field(default_factory=list)

    def run(self) -> ClusterDiagnosis:
        version = self.client.server_info()["version"]
        catalog = self._attempts.make(partial(read_catalog, self.client, self.database), KINDS)
        if catalog:
            self._examine(catalog)
        else:
            self._without_catalog()
        faults = sorted(
            self._faults, key=lambda each: (_SEVERITIES.index(each.severity), KINDS.index(each.kind))
        )
        not_checked = self._attempts.not_checked
        doubtful = {each.kind for each in faults} | {each.kind for each in not_checked}
        return ClusterDiagnosis(
            findings=faults,
            not_checked=not_checked,
            passed=[kind for kind in KINDS if kind not in doubtful],
            limits=self._limits,
            version=version,
            shards=catalog.shards if catalog else [],
            collections=[self._spread(name) for name in sorted({*self._sharded, *self._counters})],
        )

    def _examine(self, catalog: Catalog) -> None:
        client, attempts = self.client, self._attempts
        if self.database is not None and self.database not in catalog.primaries:
            close = did_you_mean(self.database, catalog.primaries)
            raise ShardlabError(f"The cluster has no database {self.database!r}.{close}")
        databases = [name for name in catalog.primaries if self.database in (None, name)]
        reach = reach_shards(client, attempts, self.lab)
        self._faults += reach.faults
        moves = attempts.make(partial(read_moves, client, catalog.now), ["migrations-off", "orphans"])
        for sharded in catalog.sharded:
            read = partial(
                read_chunk_map, client, catalog, sharded, (moves or {}).get(str(sharded.stored_as), Moves())
            )
            if chunks := attempts.make(read, ("balancer-off", *_OF_A_COLLECTION), sharded.namespace):
                self._sharded[sharded.namespace] = ExaminedCollection(
                    client, catalog, chunks, self.lab, self.thorough
                )
        names = []
        for name, collection in self._sharded.items():
            if why := reach.why_not({*collection.map.owners}):
                attempts.skip(_OF_A_COLLECTION, why, name)
            else:
                names.append(name)
        sharded_names = {each.namespace for each in catalog.sharded}
        for database in databases:
            if why := reach.why_not({catalog.primaries[database]}):
                attempts.skip(_OF_LOAD, why, f"{database}.*")
            else:
                listed = attempts.make(
                    partial(collections_of, client, database), _OF_LOAD, f"{database}.*", role="read"
                )
                names += [name for name in listed or [] if name not in sharded_names]
        self._watch(names)
        for collection in self._sharded.values():
            self._check_collection(
                collection, reach.spreads.get(collection.name), has_moves=moves is not None
            )
        self._faults += balancing.cluster_switches(catalog, list(self._sharded.values()))
        self._check(draining_faults(client, catalog, self.lab), ["draining-stuck"])
        if why := reach.why_not(set(catalog.shards)):
            attempts.skip(["metadata", *_OF_LOAD], why)
        else:
            for database in databases:
                faults = metadata_faults(client, database, self.lab)
                self._check(faults, ["metadata"], f"{database}.*", role="clusterManager")
            self._check_load(catalog, sharded_names)
        self._state_limits()

    def _without_catalog(self) -> None:
        """Duplicates need only the `read` role, and a frozen config server is a finding."""
        self._faults += silent_sets(self.client, self.lab)
        if self.database and not self._faults:
            listed = Attempts().make(partial(collections_of, self.client, self.database), [])
            for name in listed or []:
                faults = duplicate_faults(self.client, name, thorough=self.thorough)
                self._check(faults, ["duplicate-id"], name, role="read", scans=True)

    def _check(
        self,
        faults: Iterable[Fault],
        kinds: Sequence[FaultKind],
        collection: object = None,
        *,
        role: str = "clusterMonitor",
        scans: bool = False,
    ) -> None:
        """`faults` is a generator, so it reads inside the attempt. What it found before a failure stays."""
        seconds = SCAN_SECONDS if scans and self.thorough else SAMPLE_SECONDS
        self._attempts.make(
            partial(self._faults.extend, faults), kinds, collection, role=role, seconds=seconds
        )

    def _read_counters(self, names: Iterable[Namespace]) -> watching.Reading:
        reading = {}
        for name in names:
            kinds = _OF_A_COLLECTION if name in self._sharded else _OF_LOAD
            if counters := self._attempts.make(partial(read_counters, self.client, name), kinds, name):
                reading[name] = counters
        return reading

    def _watch(self, names: list[Namespace]) -> None:
        began, first = time.monotonic(), self._read_counters(names)
        if not first:
            return
        time.sleep(max(0, began + watching.GLANCE_SECONDS - time.monotonic()))
        self._counters = self._read_counters(first)
        self._activity.intervals.append(watching.rates_between(first, self._counters))
        growing = [
            collection
            for name, collection in self._sharded.items()
            if not collection.key.hashed_field and _documents(self._counters, name) > _documents(first, name)
        ]
        if self._activity.is_idle and not growing:
            return
        self.progress.say(f"Watching the load for {watching.WATCH_SECONDS} s")
        # These two only add to what other reads find, so their failure leaves nothing unchecked.
        optional = Attempts()
        ends = [optional.make(partial(KeyEnds.read, each), ["rising-key"]) for each in growing]
        before, began = self._read_counters(self._counters), time.monotonic()
        self._activity.shapes = optional.make(partial(watching.running_shapes, self.client), []) or {}
        time.sleep(max(0, began + watching.WATCH_SECONDS - time.monotonic()))
        self._counters = self._read_counters(before)
        self._activity.intervals.append(watching.rates_between(before, self._counters))
        for each in filter(None, ends):
            optional.make(partial(self._faults.extend, each.passed()), ["rising-key"])

    def _check_collection(
        self, collection: ExaminedCollection, spread: Distribution | None, *, has_moves: bool
    ) -> None:
        name, chunks = collection.namespace, collection.map
        collection.counters = self._counters.get(name, {})
        check: Callable[..., None] = partial(self._check, collection=name)
        if collection.counters:
            # A sample adds to the checks of zones, which also work without one.
            read = partial(sample_keys, self.client, chunks)
            collection.sample = self._attempts.make(read, ["jumbo", "rising-key"], name, role="read") or []
            if has_moves:
                check(orphan_faults(collection, spread), ["orphans"])
            check(misplaced_faults(collection, spread), ["misplaced-documents"], role="read", scans=True)
            check(index_faults(collection), ["index-differs"])
            if (
                len(chunks.owners) > 1
                and not chunks.sharded.time_series
                and collection.key.fields != ("_id",)
            ):
                faults = duplicate_faults(self.client, name, thorough=self.thorough)
                check(faults, ["duplicate-id"], role="read", scans=True)
            if not self._found(collection, "rising-key"):
                check(
                    rising_faults(collection, is_inserted_into=self._is_inserted_into(name)),
                    ["rising-key"],
                    role="read",
                )
        check(jumbo_faults(collection), ["jumbo"], role="read", scans=True)
        self._faults += [*zone_faults(collection), *balancing.collection_switches(collection)]
        if collection.counters:
            self._faults += balancing.unevenness(collection, self._found(collection))

    def _found(self, collection: ExaminedCollection, kind: FaultKind | None = None) -> list[Fault]:
        return [
            each for each in self._faults if each.collection == collection.name and kind in (None, each.kind)
        ]

    def _is_inserted_into(self, name: Namespace) -> bool | None:
        """A log of slow operations alone cannot show that there are no inserts."""
        if self.workload is None:
            return None
        shapes = [shape for shape in self.workload.shapes if shape.collection == str(name)]
        if any(shape.kind == "insert" or shape.examples[0].upsert for shape in shapes):
            return True
        return False if shapes and self.workload.is_complete else None

    def _check_load(self, catalog: Catalog, sharded_names: set[Namespace]) -> None:
        if sharded_names - self._sharded.keys():  # They would pass for unsharded ones.
            return
        held = {
            name: {shard: each.owned_bytes for shard, each in by.items()}
            for name, by in self._counters.items()
        }
        load = LoadCheck(self.client, catalog, self._sharded, held, list(self._faults))
        self._check(load.measured(self._activity), _OF_LOAD)
        if not any(each.kind == "primary-shard" for each in self._faults):
            self._check(load.of_data(), ["primary-shard"])

    def _state_limits(self) -> None:
        measured = [each for each in self._sharded.values() if each.counters]
        if self._counters and self._activity.is_idle and self.workload is None:
            self._limits.append("It was idle, so a hot shard could not show: --workload can tell.")
        if self.thorough:
            return
        if large := [each for each in measured if each.documents > READ_WHOLE]:
            self._limits.append(
                f"{counted(len(large), 'collection')} only sampled: duplicates in under "
                f"{detectable_share(SAMPLE):.1%} of the documents, or a jumbo value with under "
                f"{6 / KEY_SAMPLE:.0%}, can be missed without --thorough."
            )
        if probed := [each for each in measured if not reads_every_range(each)]:
            self._limits.append(
                f"In {counted(len(probed), 'collection')}, only {RANGES_PROBED} ranges of the "
                "key were searched for "
                "misplaced documents."
            )

    def _spread(self, name: Namespace) -> CollectionSpread:
        collection = self._sharded.get(name)
        rates = self._activity.intervals[-1].get(name, {}) if self._activity.intervals else {}
        return CollectionSpread(
            collection=str(name),
            key=collection.key.document() if collection else None,
            bytes={shard: each.owned_bytes for shard, each in self._counters.get(name, {}).items()},
            operations_per_second={shard: round(rate.operations, 1) for shard, rate in rates.items()},
            busy={shard: round(rate.busy, 4) for shard, rate in rates.items()},
            sampled=len(collection.sample) if collection else 0,
            runs=_runs(collection) if collection else [],
        )


def _documents(reading: watching.Reading, name: Namespace) -> int:
    return sum(each.owned_documents for each in reading.get(name, {}).values())


def _runs(collection: ExaminedCollection) -> list[ChunkRun]:
    chunks = collection.map.chunks
    weights = Counter(row.chunk for row in collection.sample) or Counter(range(len(chunks)))
    total, runs = weights.total(), []
    for (shard, jumbo), run in groupby(
        range(len(chunks)), key=lambda at: (chunks[at].shard, chunks[at].jumbo)
    ):
        places = list(run)
        share = sum(weights[at] for at in places) / total
        runs.append(ChunkRun(shard, len(places), round(share, 4), jumbo, spell(chunks[places[0]].min)))
    return runs
