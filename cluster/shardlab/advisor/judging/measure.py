"""The one model behind `compare`, `plan` and `diagnose`: from samples and a workload to each key's work.

It needs no server. A lab can stand in for two of its parts: sorting values, and counting what an operation
examines where no log tells that.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from shardlab.advisor.inputs.arrival import is_numbered, logged_use
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import ONE_SERVER, Goal
from shardlab.advisor.inputs.trust import hides_updates
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.judging.limits import Production
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.costs import WRITES
from shardlab.advisor.model.database import UNSHARDED, Database, Item, KeyChoice, Zones
from shardlab.advisor.model.demands import Demand, assumed_inserts, demands_of, least_effort, work_to_assume
from shardlab.advisor.model.links import Linking
from shardlab.advisor.model.memory import WorkingSet, working_set
from shardlab.advisor.model.sizes import sizes_of
from shardlab.advisor.model.survey import Sorter, local_sorter
from shardlab.advisor.model.transaction_items import items_by_kind
from shardlab.advisor.model.transactions import Commits
from shardlab.keys.profile import FEW_VALUES
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.workload.joins import Schemas
from shardlab.workload.operation import Effort, Shape, Workload

# The likeliest keys come first. Several collections get half as many each, since there is more to search.
_MOST_SEARCHED = 120
_SMALL_TABLE = 100 * 1024  # Bytes. Any application can keep so much in its own memory.


class Measure:
    def __init__(
        self,
        sampled: Mapping[str, Sampled],
        workload: Workload,
        goal: Goal,
        sorter: Sorter = local_sorter,
        effort_of: Callable[[Shape], Effort] = least_effort,
        like: "Measure | None" = None,
    ) -> None:
        """`effort_of` tells what a shape examines, where the workload does not.

        `like` is an earlier measure of the same samples. What it learnt of them is not worked out again.
        """
        self.goal, self.shards, self.workload, self.sorter = goal, goal.for_shards, workload, sorter
        self._effort_of, self._like = effort_of, like
        self.with_views = sampled  # `sampled` has only the real collections.
        self.schemas: Schemas = {name: collection.schema for name, collection in sampled.items()}
        self.sampled = {
            name: collection for name, collection in sampled.items() if not collection.schema.is_view
        }
        samples = {name: collection.sample for name, collection in self.sampled.items() if collection.sample}
        self.linking = Linking(workload.shapes, workload.transactions, self.schemas, samples)
        if like is None:
            for name, sample in samples.items():
                sample.put_in_order(logged_use(workload, name, self.linking.fields(name)))

        documents = {name: collection.documents for name, collection in self.sampled.items()}
        demands = demands_of(workload.shapes, self.schemas, documents, effort_of)
        if goal.only:
            demands = {goal.only: demands[goal.only]}
        self.sizes = sizes_of(self.sampled, demands, goal)
        self.assumes_inserts = not workload.is_complete and not any(map(_adds_documents, demands.values()))
        self._add_uncounted_inserts(demands)

        counts = [transaction.count for transaction in workload.transactions]
        self.database = Database(demands, Commits(counts, self.linking.examples, self.schemas))
        self.advice: dict[str, Advice] = {}  # Empty until `judge_keys`.

    def judge_keys(self, progress: Progress = SILENT) -> "Measure":
        """The slow part: rate the keys of every collection that could gain from one."""
        goal, demands = self.goal, self.database.demands
        samples = {name: collection.sample for name, collection in self.sampled.items() if collection.sample}
        left_alone = {*self._negligible(), *filter(self.is_small_table, samples)} - self._must_be_judged()
        can_shard = (
            name for name in samples if name == goal.only or not self.schemas[name].obstacles(None, name=name)
        )
        judged = [name for name in can_shard if name not in left_alone and (goal.search or name in goal.keys)]
        all_work = sum(demand.work for of_collection in demands.values() for demand in of_collection)
        with progress.bar("Judging the keys", len(judged)) as advance:
            for name in judged:
                collection, size = self.sampled[name], self.sizes.projected[name]
                self.database.models[name] = model = CollectionModel(
                    samples[name],
                    demands[name],
                    size,
                    all_work,
                    goal.fresh_share,
                    collection.schema,
                    collection.place,
                )
                if self._like and name in self._like.advice:
                    model.columns |= self._like.advice[name].model.columns
                self.advice[name] = self._advise(name, goal.keys.get(name, ()))
                advance(1)
        return self

    def with_workload(self, workload: Workload, goal: Goal) -> "Measure":
        """After changes of code. Its speed-ups are still over today's server."""
        changed = Measure(self.with_views, workload, goal, self.sorter, self._effort_of, like=self)
        today = self.database.one_server * self.database.gain_without_shards
        changed.database.gain_without_shards = today / changed.database.one_server
        return changed

    @cached_property
    def working_sets(self) -> dict[str, WorkingSet]:
        """At today's size, unless the user gave one. Then the same part of the data is taken to be in use."""
        found = {}
        for name, collection in self.sampled.items():
            growth = self.sizes.projected[name] / max(1, collection.bytes) if any(self.goal.sizes) else 1
            demands = self.database.demands.get(name, ())
            if self.workload.is_complete and not any(demand.origin for demand in demands):
                growth = 0  # Nothing uses it.
            found[name] = working_set(collection, demands, growth)
        return found

    def least_memory(self, name: str) -> float:
        """The bytes that count against `goal.memory`: those that the collection surely needs."""
        return sum(part.low for part in self.working_sets[name]) if self.goal.memory else 0

    @cached_property
    def least_memory_in_all(self) -> float:
        return sum(map(self.least_memory, self.sampled))

    @property
    def places_today(self) -> dict[str, KeyChoice]:
        """The collections that are not on shard 0, as if none were sharded."""
        return {
            name: KeyChoice(place=sampled.place) for name, sampled in self.sampled.items() if sampled.place
        }

    @property
    def cores_today(self) -> float | None:
        """How many cores the workload keeps busy. Only a log of every operation can tell."""
        if self._like:
            return self._like.cores_today
        if not (self.workload.is_complete and self.workload.seconds):
            return None
        logged_seconds = sum(shape.effort.cpu_seconds for shape in self.workload.shapes)
        return (logged_seconds or self.database.one_server / 1e6) / self.workload.seconds  # Work is in µs.

    @property
    def bytes_today(self) -> float:
        return sum(collection.bytes for collection in self.sampled.values())

    @property
    def most_stored(self) -> float:
        """The most bytes that one shard may hold: twice an even share, but never over 3/4 of the data.

        What one server holds easily is always allowed.
        """
        return max(ONE_SERVER, self.sizes.total * min(2 / self.shards, 3 / 4))

    def work_share(self, name: str) -> float:
        """The collection's part of one server's work."""
        return self.database.work(name, UNSHARDED, 1).load().total / (self.database.one_server or 1)

    @cached_property
    def transaction_items(self) -> list[dict[Item, float]]:
        return items_by_kind(self.workload, self.database)

    def is_written(self, name: str) -> bool:
        return any(demand.origin and demand.shape.kind in WRITES for demand in self.database.demands[name])

    def is_small_table(self, name: str) -> bool:
        """Such as one of tax rates: read, never written, and a tiny part of the data.

        A cache serves it best.
        """
        is_tiny = (
            self.sampled[name].bytes < _SMALL_TABLE and self.sizes.projected[name] < RARE * self.sizes.total
        )
        return is_tiny and not self.is_written(name)

    def outgrown(self, zones: Zones) -> str | None:
        """Why these zones cannot last, if they cannot.

        The balancer never moves a zone's bound, so all values that are numbered after today's would pile up
        in the last zone. A few values, such as eight warehouses, can only be placed by hand in any case.
        """
        if zones.hashed:
            return None
        for name, field in zones.link.members:
            column = self.advice[name].model.columns.get(field) if name in self.advice else None
            if column is None or len(column.values) < FEW_VALUES:
                continue
            if column.direction or is_numbered(column.values[:: len(column.values) // FEW_VALUES]):
                return (
                    f"New values of {field} are numbered after today's, so the last zone would get them all."
                )
        return None

    def without_unique_indexes(self, name: str) -> Advice:
        """A short search for the keys that the collection could have if its unique indexes were plain."""
        schema = self.schemas[name]
        plain = [
            {option: value for option, value in spec.items() if option not in ("unique", "prepareUnique")}
            for spec in schema.indexes
        ]
        production, linked = self.advice[name].production, self.linking.fields(name)
        return Advice(
            name,
            self.database,
            production,
            self.sorter,
            most_searched=_MOST_SEARCHED // 6,
            linked=linked,
            schema=replace(schema, indexes=plain),
        )

    def _advise(self, name: str, keys: Sequence[ShardKey]) -> Advice:
        goal, collection = self.goal, self.sampled[name]
        is_given = bool(goal.sizes.total or name in goal.sizes.by_collection)
        production = Production(
            self.shards,
            self.sizes.projected[name],
            is_given,
            collection.bytes,
            goal.version,
            goal.chunk_size_mb,
            self._vouched_for(name, keys),
            may_reorder=not goal.only,
        )
        most = 0
        if goal.search:
            most = _MOST_SEARCHED if len(self.sampled) == 1 else _MOST_SEARCHED // 2
        linked = self.linking.fields(name)
        return Advice(
            name, self.database, production, self.sorter, keys=keys, most_searched=most, linked=linked
        )

    @cached_property
    def hides_updates(self) -> bool:
        """Then a key on a field that changes could break them. `compare` may be asked about data alone."""
        return hides_updates(self.workload) and bool(self.workload.shapes or not self.goal.only)

    def _vouched_for(self, name: str, keys: Sequence[ShardKey]) -> list[ShardKey] | None:
        sample = self.sampled[name].sample
        present = [sample.current_key] if sample and sample.current_key else []
        return [*keys, *present] if self.hides_updates else None

    def _add_uncounted_inserts(self, demands: dict[str, list[Demand]]) -> None:
        """A collection that grows has inserts, and its key must spread them, whether or not they were logged.

        Where the workload counts no inserts at all, they are taken to be a fixed part of the work. Where it
        only misses one collection's, those get a token amount: enough to rank that collection's keys. A log
        of every operation that shows a collection being only read is believed.
        """
        assumed = work_to_assume(demands)
        for name, collection in self.sampled.items():
            counted, growth = demands.setdefault(name, []), self.sizes.growth.get(name, 0)
            log_shows_all = bool(counted) and self.workload.is_complete
            if growth and not _adds_documents(counted) and not log_shows_all:
                token = RARE**3  # A millionth, which changes no speed-up.
                work = assumed * (growth if self.assumes_inserts else token)
                counted.append(assumed_inserts(name, collection.schema.index_count, work))

    def _must_be_judged(self) -> set[str]:
        """Those that the user asks about, that are sharded already, or that a transaction writes."""
        sharded = {
            name
            for name, collection in self.sampled.items()
            if collection.sample and collection.sample.current_key
        }
        in_transactions = set(filter(self.is_written, self.database.commits.steps.keys() & self.sampled))
        return {*self.goal.keys, *([self.goal.only] if self.goal.only else []), *sharded, *in_transactions}

    def _negligible(self) -> Iterator[str]:
        """The collections that any search would leave, since together they hardly load the primary shard."""
        unnoticed = (ABOUT_EQUAL - 1) / 2  # Half of what still counts as a tie.
        work = stored = cached = 0.0
        for name in sorted(
            self.sampled.keys() - self._must_be_judged(), key=lambda name: (self.work_share(name), name)
        ):
            work, stored = work + self.work_share(name), stored + self.sizes.projected[name]
            cached += self.least_memory(name) / (self.goal.memory or 1)
            if max(work * self.shards, stored / self.most_stored, cached) > unnoticed:
                return
            yield name


def _adds_documents(demands: Sequence[Demand]) -> bool:
    return any(demand.shape.kind == "insert" or demand.example.upsert for demand in demands)
