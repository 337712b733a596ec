"""Seeded programs on a collection `c`, nearly all of whose filters name the key `k`.

A step is a function of this module with its arguments. It returns what an application would see, except for
the order of documents that were neither sorted nor cut off, which no deployment promises.
"""

import random

from pymongo import UpdateOne
from pymongo.read_concern import ReadConcern

VALUES = "abcd"
# In the order of their _id, neighbours have different values of the key.
DOCUMENTS = [{"_id": n, "k": VALUES[n % 4], "n": n // 4, "v": n % 3, "balance": 100} for n in range(12)]


def find(database, query, sort, skip, limit):
    found = database.c.find(query, sort=sort, skip=skip, limit=limit).to_list()
    return found if skip or limit or sort == [("_id", 1)] else sorted(found, key=repr)


def group(database, query, sort, by, accumulator):
    stages = [{"$match": query}, *([{"$sort": dict(sort)}] if sort else [])]
    found = database.c.aggregate([*stages, {"$group": {"_id": by, "value": {accumulator: "$_id"}}}])
    return sorted(found, key=repr)


def count(database, query, limit):
    return database.c.count_documents(query, limit=limit)


def take(database, query, sort):
    return database.c.find_one_and_update(query, {"$inc": {"balance": 1}}, sort=sort)


def write(database, method, *arguments):
    return getattr(database.c, method)(*arguments).raw_result["n"]


def insert(database, document):
    database.c.insert_one(dict(document))


def upsert(database, query, change):
    return database.c.update_one(query, change, upsert=True).matched_count


def move(database, document, value, in_bulk):
    writes = [UpdateOne(_whole(document), {"$set": {"k": value}})]
    if in_bulk:
        writes.append(UpdateOne(_whole(DOCUMENTS[11]), {"$inc": {"balance": 1}}))
    return database.c.bulk_write(writes).modified_count


def watch(database, document, change):
    with database.c.watch(max_await_time_ms=50) as stream:
        database.c.update_one(_whole(document), change)
        database.c.insert_one({"_id": "last", "k": "a", "n": 0})
        database.c.delete_one({"_id": "last", "k": "a", "n": 0})
        kinds = []
        while True:
            # mongos holds an event until every shard's clock has passed it.
            database.client.admin.command("appendOplogNote", data={"why": "wake"})
            if event := stream.try_next():
                if event["documentKey"]["_id"] == "last":
                    return kinds
                kinds.append(event["operationType"])


def sum_during_a_transfer(database, one, other, level):
    def balance(document):
        return (database.c.find_one(_whole(document), session=session) or {}).get("balance", 0)

    with database.client.start_session() as session, session.start_transaction(ReadConcern(level)):
        first = balance(one)
        for document, amount in ((one, -5), (other, 5)):
            database.c.update_one(_whole(document), {"$inc": {"balance": amount}})
        return first + balance(other)


def log_in_a_transaction(database, documents, collection):
    with database.client.start_session() as session, session.start_transaction():
        for document in documents:
            database.c.update_one(_whole(document), {"$inc": {"balance": 1}}, session=session)
        database[collection].insert_one({}, session=session)


def statistics(database, is_summed):
    stages = [{"$collStats": {"count": {}}}]
    if is_summed:
        stages.append({"$group": {"_id": None, "count": {"$sum": "$count"}}})
    return len(database.c.aggregate(stages).to_list())


def programs(seed, how_many):
    chance = random.Random(seed)
    for _ in range(how_many):
        yield [_step(chance) for _ in range(chance.choice([1, 1, 2, 3]))]


def _whole(document):
    return {name: document[name] for name in ("_id", "k", "n")}


def _step(chance):
    one, other = chance.sample(DOCUMENTS, 2)
    value, query = chance.choice(VALUES), _filter(chance)
    sort = chance.choice([None, None, [("_id", 1)], [("v", 1)], [("v", -1), ("_id", 1)]])
    identity = chance.choice([one["_id"], 100, 100])
    change = {"$inc": {"balance": 1}}
    return chance.choice(
        [
            (find, query, sort, chance.choice([0, 0, 1]), chance.choice([0, 1, 2, 4])),
            (find, query, sort, 0, chance.choice([1, 3])),
            (
                group,
                query,
                sort,
                chance.choice([None, "$k", "$v"]),
                chance.choice(["$first", "$last", "$sum"]),
            ),
            (count, query, 3),
            (take, query, sort),
            (write, chance.choice(["update_one", "update_many"]), query, change),
            (write, chance.choice(["delete_one", "delete_many"]), query),
            (insert, {"_id": identity, "k": value, "n": 0}),
            (upsert, {"_id": identity, "k": value, "n": 0}, change),
            (move, one, value, chance.random() < 0.5),
            (watch, one, chance.choice([change, {"$set": {"k": value}}])),
            (sum_during_a_transfer, one, other, chance.choice([None, "majority", "snapshot"])),
            (log_in_a_transaction, chance.choice([[one], [one, other]]), chance.choice(["old", "new"])),
            (statistics, chance.random() < 0.5),
        ]
    )


def _filter(chance):
    one, other = sorted(chance.sample(VALUES, 2))
    on_key = [
        {"k": one, "n": chance.randrange(3)},
        {"k": one, "n": chance.randrange(3)},
        {"k": one},
        {"k": {"$in": [one, other]}},
        {"k": {"$gte": one, "$lte": other}},
        {"$or": [{"k": one}, {"k": other}]},
    ]
    return chance.choice(on_key) | chance.choice([{}, {}, {"v": 1}, {"v": {"$gt": 0}}, {"_id": 4}])
