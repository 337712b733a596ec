"""Data and workloads written out for tests of the measure, and ways to read its decisions."""

from datetime import datetime
from random import Random

from msgspec.structs import replace

from shardlab.advisor.model import costs
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.writing import file_of
from shardlab.workload.operation import Effort, Operation, TransactionShape, Workload
from shardlab.workload.shapes import shape_for

IDEAL = 4 / costs.SHARDED
START = datetime(2025, 1, 1)


def things(count=600, **fields):
    """Each field is made from the document's number and a seeded Random."""
    random = Random(1)
    return [
        {"_id": random.getrandbits(40)} | {k: make(n, random) for k, make in fields.items()}
        for n in range(count)
    ]


def anyone(count):
    return lambda _, random: f"v{random.randrange(count)}"


def token(_, random):
    return random.randbytes(6).hex()


def op(name, kind="find", **parts):
    return Operation(collection=f"d.{name}", kind=kind, **parts)


def shape(examples, count=100, **effort):
    """`effort` is of one operation."""
    found = replace(shape_for(examples[0], count), examples=examples)
    return replace(found, effort=Effort(operations=1, **effort)) if effort else found


def asking(name, documents, *fields, kind="find", **parts):
    picked = Random(2).choices(documents, k=100)
    return [op(name, kind, filter={field: each[field] for field in fields}, **parts) for each in picked]


def logged(*shapes, transactions=(), seconds=1):
    kinds = [TransactionShape(count=len(each), examples=each) for each in transactions]
    return Workload(shapes=list(shapes), transactions=kinds, is_complete=True, seconds=seconds)


def keys(decisions):
    return {name[2:]: str(each.key) for name, each in decisions.design.items() if each.key}


def plans(decisions):
    return {each.collection[2:]: each for each in collection_plans(decisions)}


def written(decisions):
    """With its split points."""
    return file_of(decisions.measure, decisions.design, decisions.measure.shards, with_values=True)


def unique(*fields):
    return {"indexes": [{"key": dict.fromkeys(fields, 1), "name": "only_one", "unique": True}]}


INC = {"$inc": {"n": 1}}
