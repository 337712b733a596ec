"""The model with no server: the order and the hash that keys/order.py has, which other tests hold to one."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import GivenSizes, Goal
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.inputs.trust import as_evidence
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.plan.writing import design_of
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Workload


@dataclass
class RatedKey:
    """What `compare` would say of one key."""

    advice: object
    key: ShardKey

    @property
    def findings(self):
        return self.advice.findings(self.key)

    @property
    def rating(self):
        return self.advice.rating(self.key)

    @property
    def speedup(self):
        return self.advice.point(KeyChoice(self.key), self.advice.production.shards).speedup


class OneCollection:
    """Its `Advice`, with the keys rated, and the search's choice."""

    def __init__(self, measure):
        self.measure, self.name = measure, measure.goal.only
        self.advice = measure.advice[self.name]
        self.ranked = [self.of(option.key) for option in self.advice.ranked]

    def __getattr__(self, name):
        return getattr(self.advice, name)

    def of(self, key):
        return RatedKey(self.advice, key)

    def point(self, key, shards):
        return self.advice.point(KeyChoice(key), shards)

    def decisions(self, among=None):
        present = design_of({self.name: self.present} if self.present else {}, [])
        return Decisions(self.measure, {self.name: among} if among else {}, present)

    def choose(self, among=None):
        key = self.decisions(among).choice(self.name).key
        return self.of(key) if key and self.advice.rating(key) in ("good", "fair") else None

    @property
    def winner(self):
        return self.choose()


@contextmanager
def advised(
    documents,
    *keys,
    queries=(),
    shapes=(),
    schema=None,
    stream=None,
    seed=1,
    collection="d.c",
    schemas=None,
    size=None,
    is_complete=False,
    **goal,
):
    """As `compare` asks: about one collection."""
    goal.setdefault("search", not keys)
    wanted = {collection: [*map(ShardKey.parse, keys)]}
    goal = Goal(only=collection, keys=wanted, sizes=GivenSizes(size, {}), **goal)
    written = [parse_query(query, collection) for query in queries]
    settings = {"sample": None, "schema": CollectionSchema(**schema or {})} | (stream or {})
    with sample_of(DocumentStream("data", documents, **settings), seed) as sample:
        sampled = {name: Sampled(view) for name, view in (schemas or {}).items()}
        workload = Workload(shapes=[*written, *shapes], is_complete=is_complete)
        yield OneCollection(Measure(sampled | {collection: Sampled.of(sample)}, workload, goal).judge_keys())


@contextmanager
def decided(
    data, workload, schemas=None, *, shards=4, size="2TB", pinned=None, present=None, places=None, **goal
):
    """As `plan` asks. `data` holds each collection's documents, and `places` their shards today."""
    pinned = {name: [ShardKey.parse(key)] for name, key in (pinned or {}).items()}
    present = {name: ShardKey.parse(key) for name, key in (present or {}).items()}
    with ExitStack() as stack:
        sampled = {name: Sampled(CollectionSchema(**schema)) for name, schema in (schemas or {}).items()}
        for name, documents in data.items():
            schema = sampled[name].schema if name in sampled else CollectionSchema()
            stream = DocumentStream(name, documents, None, schema=schema, current_key=present.get(name))
            collection = Sampled.of(stack.enter_context(sample_of(stream, 1, least=1)))
            sampled[name] = replace(collection, place=(places or {}).get(name, 0))
        goal = Goal(for_shards=shards, sizes=GivenSizes.parse(size), keys=pinned, **goal)
        measure = Measure(sampled, as_evidence(workload, sampled), goal).judge_keys()
        yield Decisions(measure, pinned, measure.places_today | design_of(present, []))
