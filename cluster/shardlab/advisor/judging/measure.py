"""The measure for one database: its collections' models and keys, and the score of any design."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy

from shardlab.advisor.advising import Replayed, least_effort, used_fields
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import ONE_SERVER, Goal
from shardlab.advisor.judging.advice import Advice, Assessment
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, Score
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.database import ClusterWork, Database, Design, KeyChoice
from shardlab.advisor.model.demands import assumed_inserts, demands_of, work_to_assume
from shardlab.advisor.model.links import Linking
from shardlab.advisor.model.sizes import GivenSizes, sizes_of
from shardlab.advisor.model.survey import Sorter
from shardlab.advisor.model.transactions import Commits
from shardlab.advisor.plan.results import Problem, ProblemKind
from shardlab.common.connections import Documents
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.workload.operation import Effort, Shape, Workload
from shardlab.workload.refusals import Version

_MOST_SEARCHED = 60  # The likeliest keys come first, and a plan has many collections to search.


class Measure:
    def __init__(
        self,
        sampled: Mapping[str, Sampled],
        workload: Workload,
        given: GivenSizes,
        shards: int,
        wanted: Mapping[str, Sequence[ShardKey]],
        sorter: Sorter,
        scratch: Callable[[str], Documents] | None = None,
        version: Version = (8, 0),
        progress: Progress = SILENT,
    ) -> None:
        """`wanted` are keys to judge in any case. `scratch` gives an empty collection for each name."""
        self.shards, self.workload, self._sorter, self._version = shards, workload, sorter, version
        self.is_size_given = bool(given.total or given.by_collection)
        self.sampled = {name: each for name, each in sampled.items() if not each.schema.is_view}
        self.schemas = {name: each.schema for name, each in sampled.items()}
        samples = {name: each.sample for name, each in self.sampled.items() if each.sample}
        overviews = {name: each.overview() for name, each in samples.items()}
        self.linking = Linking(workload.shapes, workload.transactions, self.schemas, overviews)
        for name, sample in samples.items():
            own = [each for each in workload.shapes if each.collection == name]
            sample.put_in_order({*used_fields(own), *self.linking.fields(name)})
        runs = {name: Replayed(each, scratch) for name, each in samples.items() if scratch}

        def replayed(shape: Shape) -> Effort:
            return runs.get(shape.collection, least_effort)(shape)

        documents = {name: each.documents for name, each in self.sampled.items()}
        demands = demands_of(workload.shapes, self.schemas, documents, replayed)
        self.sizes = sizes_of(self.sampled, demands, given)
        self.assumes_inserts = not workload.is_complete and not any(
            each.kind == "insert" or each.examples[0].upsert for each in workload.shapes
        )
        more = work_to_assume(demands) * self.assumes_inserts
        for name in self.sampled:
            share = more * self.sizes.growth.get(name, 0)
            demands[name] += [assumed_inserts(name, len(self.schemas[name].indexes), share)] if share else []
        counts = [each.count for each in workload.transactions]
        models: dict[str, CollectionModel] = {}
        self.database = Database(
            demands, models, Commits(counts, self.linking.examples, self.schemas), self.sizes.projected
        )
        self.advice: dict[str, Advice] = {}
        small = set(self._negligible(wanted))
        judged = [
            name
            for name in samples
            if name not in small and not self.schemas[name].obstacles(None, name=name)
        ]
        with progress.bar("Judging the keys", len(judged)) as advance:
            for name in judged:
                models[name] = CollectionModel(
                    samples[name], demands[name], all_work=self.database.one_server
                )
                self.advice[name] = self._advise(name, models[name], wanted.get(name, ()))
                advance(1)

    @property
    def most_stored(self) -> float:
        """On one shard: twice an even share, which with few shards is too near to all of it."""
        return max(ONE_SERVER, self.sizes.total * min(2 / self.shards, 3 / 4))

    def load(self, design: Design, shards: int | None = None) -> ClusterWork:
        return self.database.load(design, shards or self.shards)

    def assessed(self, design: Design) -> list[tuple[str, Assessment]]:
        keys = ((name, design.get(name, KeyChoice()).key) for name in self.advice)
        return [(name, self.advice[name].of(key)) for name, key in keys if key]

    def score(self, design: Design) -> Score:
        load, scores = self.load(design), [each.score for _, each in self.assessed(design)]
        # In steps, so that a search is led towards less of it.
        overflow = math.ceil(max(0, self.database.fullest(load) / self.most_stored - 1))
        refusals, limits = sum(each.refusals for each in scores), sum(each.limits for each in scores)
        return Score(load.speedup, refusals, overflow, limits)

    def origins(self, names: Sequence[str]) -> list[Shape]:
        """The workload's shapes that reach these collections."""
        demands = (each for name in names for each in self.database.demands[name])
        return list({id(each.origin): each.origin for each in demands if each.origin}.values())

    def problem(
        self,
        kind: ProblemKind,
        subject: str,
        shapes: Sequence[Shape],
        effect: str,
        remedy: str,
        gain: float | None = None,
    ) -> Problem:
        """A modelled one, that concerns these shapes."""
        count = sum(each.count for each in shapes)
        return Problem(
            kind=kind,
            subject=subject,
            count=round(count),
            share=min(1, count / (sum(each.count for each in self.workload.shapes) or 1)),
            evidence="modelled",
            effect=effect,
            remedy=remedy,
            speedup_if_cured=gain,
            applications=list(dict.fromkeys(name for each in shapes for name in each.applications)),
            comments=list(dict.fromkeys(comment for each in shapes for comment in each.comments)),
        )

    def work_share(self, name: str) -> float:
        return sum(each.work for each in self.database.demands[name]) / (self.database.one_server or 1)

    def without_unique_indexes(self, name: str) -> Advice:
        schema, model = self.schemas[name], copy(self.advice[name].model)
        lax = [
            {k: v for k, v in spec.items() if k not in ("unique", "prepareUnique")} for spec in schema.indexes
        ]
        model.schema = CollectionSchema(options=schema.options, indexes=lax)
        return self._advise(name, model, (), _MOST_SEARCHED // 2)

    def _advise(
        self, name: str, model: CollectionModel, keys: Sequence[ShardKey], most: int = _MOST_SEARCHED
    ) -> Advice:
        goal = Goal(keys=keys, for_shards=self.shards, size=self.sizes.projected[name], most_searched=most)
        return Advice(model, goal, self._sorter, self._version, self.linking.fields(name))

    def _negligible(self, wanted: Mapping[str, object]) -> Iterator[str]:
        """Those that any search would leave, since together they add nothing to the primary shard."""
        work = stored = 0.0
        for name in sorted(self.sampled, key=self.work_share):
            sample = self.sampled[name].sample
            if name in wanted or name in self.database.commits.steps or (sample and sample.current_key):
                continue
            work, stored = work + self.work_share(name), stored + self.sizes.projected[name]
            if max(work * self.shards, stored / self.most_stored) > (ABOUT_EQUAL - 1) / 2:
                return
            yield name
