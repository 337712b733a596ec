"""Read the same partitions twice: with plain range predicates, and with shardlab.

shardlab run --profile ci -- python examples/partitioning/lost_documents.py
"""

import os
import uuid

from bson import ObjectId
from pymongo import MongoClient

from shardlab.partitioning import plan_partitions, read_partition


def with_range_predicates(collection, partition):
    limits = {"$gte": partition.lower, "$lt": partition.upper}
    return collection.find({"_id": {operator: bound["_id"] for operator, bound in limits.items() if bound}})


with MongoClient(os.environ["MONGODB_URI"]) as client:
    database = client[f"example_{uuid.uuid4().hex[:8]}"]
    try:
        # Three generations of one application, each with its own idea of an _id.
        ids = [*range(1000), *(f"order-{n:04}" for n in range(1000)), *(ObjectId() for _ in range(1000))]
        orders = database.orders
        orders.insert_many({"_id": each} for each in ids)

        plan = plan_partitions(orders, "paginate-by-count", count=4)
        for name, read in (("$gte and $lt", with_range_predicates), ("shardlab", read_partition)):
            counts = [len(list(read(orders, partition))) for partition in plan.partitions]
            print(f"{name:<13} {counts} = {sum(counts)} of {len(ids)}")
    finally:
        client.drop_database(database)
