"""The model with no server: the order and the hash that keys/order.py has, which other tests hold to one."""

from contextlib import ExitStack, contextmanager

from shardlab.advisor.advising import advise, least_effort, used_fields
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import Goal
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.search import best_design
from shardlab.advisor.model.sizes import GivenSizes
from shardlab.advisor.model.survey import local_sorter
from shardlab.advisor.plan.writing import design_of
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey


@contextmanager
def advised(documents, *keys, queries=(), shapes=(), schema=None, stream=None, seed=1, **goal):
    goal.setdefault("search", not keys)
    goal = Goal(shapes=[*map(parse_query, queries), *shapes], keys=[*map(ShardKey.parse, keys)], **goal)
    settings = {"sample": None, "schema": CollectionSchema(**schema or {})} | (stream or {})
    with sample_of(DocumentStream("data", documents, **settings), seed, used=used_fields(shapes)) as sample:
        yield advise(sample, goal, local_sorter, least_effort)


@contextmanager
def decided(data, workload, schemas=None, *, shards=4, size="2TB", pinned=None, present=None):
    """`data` holds each collection's documents."""
    pinned, present = (
        {name: ShardKey.parse(key) for name, key in (each or {}).items()} for each in (pinned, present)
    )
    with ExitStack() as stack:
        sampled = {name: Sampled(CollectionSchema(**each)) for name, each in (schemas or {}).items()}
        for name, documents in data.items():
            schema = sampled[name].schema if name in sampled else CollectionSchema()
            stream = DocumentStream(
                name, documents, None, schema=schema, current_key=present.get(name), find_order=False
            )
            sample = stack.enter_context(sample_of(stream, 1, least=1))
            sampled[name] = Sampled(schema, len(sample), sample.bytes, sample.overview()[::5], sample)
        wanted = {name: [key] for name, key in pinned.items()}
        measure = Measure(sampled, workload, GivenSizes.parse(size), shards, wanted, local_sorter)
        now = design_of(present, [])
        yield Decisions(measure, best_design(measure, pinned, now), pinned, now)
