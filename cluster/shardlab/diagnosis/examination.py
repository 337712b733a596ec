"""One look at a cluster: the reads and the checks, in their order."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from shardlab.advisor.new_key import NewKey, advise_key
from shardlab.common.connections import Client, Namespace
from shardlab.common.wording import counted, did_you_mean
from shardlab.diagnosis.attempts import Attempts, CannotCheck
from shardlab.diagnosis.checks import balancing
from shardlab.diagnosis.checks.draining import draining_faults
from shardlab.diagnosis.checks.duplicates import duplicate_faults
from shardlab.diagnosis.checks.indexes import index_faults
from shardlab.diagnosis.checks.jumbo import SURE_SHARE, jumbo_faults
from shardlab.diagnosis.checks.load import LoadCheck
from shardlab.diagnosis.checks.majority import majority_faults, shard_probes
from shardlab.diagnosis.checks.metadata import metadata_faults
from shardlab.diagnosis.checks.misplaced import RANGES_PROBED, misplaced_faults, reads_every_range
from shardlab.diagnosis.checks.orphans import orphan_faults
from shardlab.diagnosis.checks.reachability import Reachability, reach_shards, silent_sets
from shardlab.diagnosis.checks.rising import rising_faults
from shardlab.diagnosis.checks.storage import resharding_faults, unused_disk_faults
from shardlab.diagnosis.checks.strays import stray_faults, stray_suspects
from shardlab.diagnosis.checks.zones import zone_faults
from shardlab.diagnosis.kinds import KINDS, OF_A_COLLECTION, OF_LOAD, FaultKind
from shardlab.diagnosis.modelling import ModelledWork, model_work
from shardlab.diagnosis.new_keys import with_new_key
from shardlab.diagnosis.reading.activity import RecentWork
from shardlab.diagnosis.reading.catalog import (
    ChunkMap,
    ClusterCatalog,
    Moves,
    collections_of,
    read_catalog,
    read_chunk_map,
    read_moves,
)
from shardlab.diagnosis.reading.counters import Census, Counters, read_census, read_counters
from shardlab.diagnosis.reading.direct import ShardAccess
from shardlab.diagnosis.reading.records import users_name
from shardlab.diagnosis.reading.sample import sample_keys
from shardlab.diagnosis.remedies import NEW_KEY
from shardlab.diagnosis.results import ClusterDiagnosis, Fault
from shardlab.diagnosis.spreads import spread_of
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.diagnosis.watching import watch
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.duplicate_ids import READ_WHOLE, SAMPLE, SAMPLE_SECONDS, SCAN_SECONDS, detectable_share
from shardlab.workload.operation import Workload

_OF_EVERY_SHARD: tuple[FaultKind, ...] = ("misplaced-documents", "orphans")
_SEVERITIES = ("problem", "warning", "note")
# The advisor reads thousands of documents of each collection that it is asked about.
_MOST_ADVISED, _ADVICE_SECONDS = 10, 60


@dataclass
class Examination:
    shards: ShardAccess
    database: str | None
    workload: Workload | None
    thorough: bool
    progress: Progress
    _attempts: Attempts = field(default_factory=Attempts)
    _sharded: dict[Namespace, ExaminedCollection] = field(default_factory=dict)
    _activity: RecentWork = field(default_factory=RecentWork)
    _counters: dict[Namespace, dict[str, Counters]] = field(default_factory=dict)
    _modelled: ModelledWork = field(default_factory=ModelledWork)

    @property
    def client(self) -> Client:
        return self.shards.router

    @property
    def lab(self) -> str | None:
        return self.shards.lab.name if self.shards.lab else None

    @property
    def _scan_seconds(self) -> float:
        return SCAN_SECONDS if self.thorough else SAMPLE_SECONDS

    def run(self) -> ClusterDiagnosis:
        attempts = self._attempts
        # After 8.0, even the version takes a login.
        version = Attempts().make(lambda: self.client.server_info()["version"], []) or "unknown"
        if catalog := attempts.make(partial(read_catalog, self.client, self.database), KINDS):
            self._examine(catalog)
        else:
            self._without_catalog()
        faults = sorted(
            attempts.faults, key=lambda fault: (_SEVERITIES.index(fault.severity), KINDS.index(fault.kind))
        )
        if catalog:
            faults = self._with_new_keys(faults, catalog)
        doubtful = {fault.kind for fault in faults} | {skipped.kind for skipped in attempts.not_checked}
        return ClusterDiagnosis(
            findings=faults,
            not_checked=attempts.not_checked,
            passed=[kind for kind in KINDS if kind not in doubtful],
            limits=list(self._limits()),
            version=version,
            shards=catalog.shards if catalog else [],
            collections=[
                spread_of(
                    name,
                    self._sharded.get(name),
                    self._counters.get(name, {}),
                    self._activity,
                    self._modelled.shares(name),
                )
                for name in sorted({*self._sharded, *self._counters})
            ],
        )

    def _examine(self, catalog: ClusterCatalog) -> None:
        client, attempts = self.client, self._attempts
        if self.database is not None and self.database not in catalog.primaries:
            close = did_you_mean(self.database, catalog.primaries)
            raise ShardlabError(f"The cluster has no database {self.database!r}.{close}")
        databases = [name for name in catalog.primaries if self.database in (None, name)]
        reach, census = reach_shards(client, attempts, self.lab), None
        if missing := reach.why_not(set(catalog.shards)):
            attempts.skip([*_OF_EVERY_SHARD, "metadata", "unused-disk", *OF_LOAD], missing)
        else:
            census = attempts.make(partial(read_census, client, self.database), _OF_EVERY_SHARD)
        moves = attempts.make(partial(read_moves, client, catalog), ["migrations-off", "orphans"])
        self._read_chunks(catalog, moves or {})
        self._activity = watch(
            client, self._reachable(catalog, databases, reach), self._sharded, attempts, self.progress
        )
        self._read_sizes(census or {})
        maps = [collection.map for collection in self._sharded.values()]
        for shard, probe in shard_probes(catalog, databases, maps).items():
            if why := reach.why_not({shard}):
                attempts.skip(["majority-lag"], why)
            else:
                attempts.check(majority_faults(client, shard, probe, self.lab), ["majority-lag"], role="read")
        for name, collection in self._sharded.items():
            collection.counters = self._counters.get(name, {})
            collection.census = (census or {}).get(collection.map.sharded.stored_as)
            if collection.counters and moves is not None:
                attempts.check(orphan_faults(collection), ["orphans"], name)
            self._check_collection(collection)
        attempts.faults += balancing.cluster_switches(catalog, list(self._sharded.values()))
        attempts.check(draining_faults(client, catalog, self.lab), ["draining-stuck"])
        attempts.faults += resharding_faults(catalog)
        for stored in stray_suspects(catalog, census or {}):
            faults = stray_faults(self.shards, stored, (census or {})[stored])
            attempts.check(faults, ["misplaced-documents"], users_name(stored))
        if not missing:
            attempts.check(unused_disk_faults(client, catalog, self.database), ["unused-disk"])
            for database in databases:
                faults = metadata_faults(client, catalog, database, census or {}, list(attempts.faults))
                attempts.check(faults, ["metadata"], f"{database}.*", role="clusterManager")
            # A collection whose chunks could not be read would pass for an unsharded one.
            if len(self._sharded) == len(catalog.sharded):
                self._check_load(catalog)

    def _without_catalog(self) -> None:
        """A frozen config server is a finding, and duplicates need only the `read` role."""
        attempts = self._attempts
        attempts.faults += silent_sets(self.client, self.lab)
        if self.database and not attempts.faults:
            for name in Attempts().make(partial(collections_of, self.client, self.database), []) or []:
                if len(Attempts().make(partial(read_counters, self.client, name), []) or ()) > 1:
                    self._check_duplicates(name, None)

    def _read_chunks(self, catalog: ClusterCatalog, moves: dict[str, Moves]) -> None:
        for sharded in catalog.sharded:
            name, own = sharded.namespace, moves.get(str(sharded.stored_as), Moves())
            read = partial(read_chunk_map, self.client, catalog, sharded, own)
            if chunks := self._attempts.make(read, ("balancer-off", *OF_A_COLLECTION), name):
                self._sharded[name] = ExaminedCollection(
                    self.client, catalog, chunks, self.shards, self.thorough
                )

    def _reachable(
        self, catalog: ClusterCatalog, databases: list[str], reach: Reachability
    ) -> list[Namespace]:
        """The collections, sharded or not, whose shards all answer."""
        names, sharded = [], {collection.namespace for collection in catalog.sharded}
        for name, collection in self._sharded.items():
            if why := reach.why_not(collection.map.owners):
                self._attempts.skip(OF_A_COLLECTION, why, name)
            else:
                names.append(name)
        for database in databases:
            if not reach.why_not({catalog.primaries[database]}):
                read = partial(collections_of, self.client, database)
                listed = self._attempts.make(read, OF_LOAD, f"{database}.*", role="read")
                names += [name for name in listed or [] if name not in sharded]
        return names

    def _read_sizes(self, census: Census) -> None:
        """Of the shards that mongos asks for each collection."""
        for name, served in self._activity.latest.items():
            sharded = self._sharded.get(name)
            known = census.get(sharded.map.sharded.stored_as if sharded else name, {})
            read = partial(read_counters, self.client, name)
            if served.keys() <= known.keys():
                self._counters[name] = {shard: known[shard] for shard in served}
            elif counters := self._attempts.make(read, OF_A_COLLECTION if sharded else OF_LOAD, name):
                self._counters[name] = counters

    def _check_collection(self, collection: ExaminedCollection) -> None:
        name, chunks, attempts = collection.namespace, collection.map, self._attempts
        # Before 9.0, the role `read` does not cover the buckets of a time series.
        role = "read" if chunks.sharded.stored_as == name else "readAnyDatabase, or find on the buckets"
        if collection.counters:
            attempts.check(index_faults(collection), ["index-differs"], name)
            read = partial(sample_keys, self.client, chunks)
            collection.sample = attempts.make(read, ["jumbo", "rising-key"], name, role=role) or []
            faults = misplaced_faults(collection)
            attempts.check(faults, ["misplaced-documents"], name, role=role, seconds=self._scan_seconds)
            if (
                len(chunks.owners) > 1
                and not chunks.sharded.time_series
                and collection.key.fields != ("_id",)
            ):
                self._check_duplicates(name, chunks)
            if not any(fault.kind == "rising-key" for fault in self._found(collection)):
                attempts.check(rising_faults(collection, self.workload), ["rising-key"], name, role=role)
        attempts.check(jumbo_faults(collection), ["jumbo"], name, role=role, seconds=self._scan_seconds)
        attempts.faults += [*zone_faults(collection), *balancing.collection_switches(collection)]
        if collection.counters:
            attempts.faults += balancing.unevenness(collection, self._found(collection))

    def _check_duplicates(self, name: Namespace, chunks: ChunkMap | None) -> None:
        faults = duplicate_faults(self.client, name, chunks, thorough=self.thorough)
        self._attempts.check(faults, ["duplicate-id"], name, role="read", seconds=self._scan_seconds)

    def _found(self, collection: ExaminedCollection) -> list[Fault]:
        return [fault for fault in self._attempts.faults if fault.collection == collection.name]

    def _check_load(self, catalog: ClusterCatalog) -> None:
        attempts = self._attempts
        held = {
            name: {shard: part.owned_bytes for shard, part in counters.items()}
            for name, counters in self._counters.items()
        }
        load = LoadCheck(self.client, catalog, self._sharded, held, list(attempts.faults))
        if self.workload:
            modelled = model_work(self.client, self.workload, self._counters, self._sharded, attempts)
            self._modelled = modelled or self._modelled
        attempts.check(load.of_work(self._activity, self._modelled), OF_LOAD)
        if not any(fault.kind == "primary-shard" for fault in attempts.faults):
            attempts.check(load.of_data(), ["primary-shard"])
        attempts.faults = load.with_small_collections_added_up(attempts.faults)

    def _with_new_keys(self, faults: list[Fault], catalog: ClusterCatalog) -> list[Fault]:
        """The advisor is asked once for a collection, so that no remedy undoes another."""
        answers: dict[Namespace, NewKey | None] = {}
        advised = []
        for fault in faults:
            if fault.remedy != NEW_KEY or fault.collection is None:
                advised.append(fault)
                continue
            name = Namespace(*fault.collection.split(".", 1))
            if name in catalog.copies:
                advised.append(replace(fault, remedy="Wait for the resharding that is under way."))
                continue
            if name not in answers and len(answers) < _MOST_ADVISED:
                self.progress.say(f"Looking for a better key for {name}")
                seen = {
                    other.kind for other in faults if (other.collection, other.remedy) == (str(name), NEW_KEY)
                }
                ask = partial(self._ask_advisor, name, len(catalog.receiving), seen)
                answers[name] = Attempts().make(ask, [], seconds=_ADVICE_SECONDS)
            held = sum(part.owned_bytes for part in self._counters.get(name, {}).values())
            chunks = self._sharded[name].map if name in self._sharded else None
            advised.append(
                with_new_key(fault, answers.get(name), chunks, is_small=held < catalog.threshold_bytes)
            )
        return advised

    def _ask_advisor(self, name: Namespace, shards: int, seen: set[FaultKind]) -> NewKey:
        try:
            advice = advise_key(self.client, name, self.workload, shards, faults=seen)
        except ShardlabError as error:
            raise CannotCheck("The advisor cannot judge this collection.") from error
        if self.workload and not self.workload.is_complete and not advice.refused:
            unseen = (
                "None in the workload, but that holds only some operations: check writes that lack the key."
            )
            return dataclasses.replace(advice, refused=[unseen])
        return advice

    def _limits(self) -> Iterator[str]:
        if self._counters and self._activity.is_idle and self.workload is None:
            yield "No traffic ran meanwhile, so a hot shard could not show. To model one, give --workload."
        if self.database and any(fault.kind in OF_LOAD for fault in self._attempts.faults):
            yield f"Each shard's data and work were added up for {self.database} alone."
        if self.workload and self._modelled.work and not self.workload.is_complete:
            yield "The workload may hold only some operations, such as the slow ones."
        sampled = [
            collection for collection in self._sharded.values() if collection.sample and not self.thorough
        ]
        if large := sum(collection.documents > READ_WHOLE for collection in sampled):
            yield (
                f"It only sampled {counted(large, 'collection')}: without --thorough it can miss duplicates "
                f"in under {detectable_share(SAMPLE):.1%} of the documents, or a jumbo value with under "
                f"{SURE_SHARE:.0%}."
            )
        if probed := sum(not reads_every_range(collection) for collection in sampled):
            yield (
                f"In {counted(probed, 'collection')} it searched only {RANGES_PROBED} ranges of the key for "
                "misplaced documents."
            )
