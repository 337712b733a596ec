"""Code that works on a replica set, and whose every filter names the key. Each trap has its printed fix.

Run as a program, it does all of them, broken or fixed, on the cluster that MONGODB_URI names. The tenants
"a" and "b" share a shard there, so the server shows nearly none of the faults.
"""

import contextlib
import os
import sys

from pymongo import MongoClient, UpdateOne
from pymongo.errors import DuplicateKeyError, OperationFailure
from pymongo.read_concern import ReadConcern

BOTH = {"tenant": {"$in": ["a", "b"]}}
PAID = {"$set": {"paid": True}}
# What the gate must say of the broken code, with words from the fix that the fixed code follows.
FINDINGS = {
    "find {}.accounts {{tenant: ?}} (no-snapshot)": 'read concern "snapshot"',
    "insert {}.events {{}} (duplicate-id)": "_id:hashed",
    "update {}.events {{_id: ?, tenant: ?}} (duplicate-id)": "_id:hashed",
    "find {}.orders {{tenant: {{$in: ?}}}} (unordered)": "Add a sort that ends in _id",
    "aggregate {}.orders {{tenant: {{$in: ?}}}} (unordered)": "Put a $sort",
    "findAndModify {}.orders {{paid: ?, tenant: {{$in: ?}}}}": "",
    "update {}.watched {{_id: ?, tenant: ?}} (change-events)": "Delete the document and insert it anew",
    "insert {}.orders {{}} (missing-key)": "this one has tenat",
    "update {}.orders {{_id: ?, tenant: ?}} (refused)": "Send it alone",
    "insert {}.journal {{}} (refused)": "Create the collection before",
    "update {}.orders {{tenant: {{$in: ?}}}}": "one write for each value",
    "aggregate {}.orders {{}} (row-per-shard)": "$group",
    "command {}.sessions {{dropIndexes: ?}} (unsharded)": "by their names",
    "merge {}.orders {{}} (refused)": "leave out `on`",
}


def plan(database, is_fixed):
    keys = dict.fromkeys(("accounts", "orders", "watched"), "tenant:1")
    keys |= {"sessions": "tenant:hashed", "events": "_id:hashed" if is_fixed else "tenant:1"}
    return "collections:\n" + "".join(
        f"  {database}.{name}: {{key: '{key}'}}\n" for name, key in keys.items()
    )


def sum_accounts(database, is_fixed):
    database.accounts.insert_many({"tenant": tenant, "balance": 100} for tenant in "ab")
    concern = ReadConcern("snapshot") if is_fixed else None
    with database.client.start_session() as session, session.start_transaction(concern):
        found = [database.accounts.find_one({"tenant": tenant}, session=session) for tenant in "ab"]
    assert sum(account["balance"] for account in found) == 200


def receive_webhooks(database, is_fixed):
    for tenant in "az":
        with contextlib.suppress(DuplicateKeyError):
            database.events.insert_one({"_id": "first", "tenant": tenant})
    for tenant in "ab":
        with contextlib.suppress(DuplicateKeyError):
            database.events.update_one({"_id": "second", "tenant": tenant}, PAID, upsert=True)


def pick_orders(database, is_fixed):
    orders, sort = database.orders, {"_id": 1} if is_fixed else None
    orders.insert_many({"_id": number, "tenant": "ab"[number % 2]} for number in range(6))
    orders.find(BOTH, sort=sort, limit=3).to_list()
    first = {"$group": {"_id": None, "first": {"$first": "$_id"}}}
    orders.aggregate([{"$match": BOTH}, *([{"$sort": sort}] if sort else []), first]).to_list()
    # Before 7.1 this is refused with any sort, and the gate then asks for one value of the key.
    is_old = database.client.server_info()["versionArray"] < [7, 1]
    orders.find_one_and_update(
        ({"tenant": "a"} if is_fixed and is_old else BOTH) | {"paid": None}, PAID, sort=sort
    )


def move_while_watched(database, is_fixed):
    watched, old = database.watched, {"_id": 1, "tenant": "a"}
    watched.insert_one(old)
    with watched.watch(), database.client.start_session() as session:
        if is_fixed:
            with session.start_transaction():
                watched.delete_one(old, session=session)
                watched.insert_one(old | {"tenant": "b"}, session=session)
        else:
            watched.update_one(old, {"$set": {"tenant": "b"}})


def misspell_the_key(database, is_fixed):
    database.orders.insert_one({"tenant" if is_fixed else "tenat": "a"})


def move_in_bulk(database, is_fixed):
    database.orders.insert_many({"_id": number, "tenant": "a"} for number in (10, 11))
    moves = [UpdateOne({"_id": number, "tenant": "a"}, {"$set": {"tenant": "b"}}) for number in (10, 11)]
    for batch in [[move] for move in moves] if is_fixed else [moves]:
        database.orders.bulk_write(batch)


def create_in_a_transaction(database, is_fixed):
    if is_fixed:
        database.create_collection("journal")
    with database.client.start_session() as session, session.start_transaction():
        database.orders.insert_one({"tenant": "a"}, session=session)
        database.journal.insert_one({}, session=session)


def update_two_tenants(database, is_fixed):
    for query in [{"tenant": "a"}, {"tenant": "b"}] if is_fixed else [BOTH]:
        database.orders.update_many(query, PAID)


def read_statistics(database, is_fixed):
    total = [{"$group": {"_id": None, "count": {"$sum": "$count"}}}] if is_fixed else []
    database.orders.aggregate([{"$collStats": {"count": {}}}, *total]).next()


def drop_indexes(database, is_fixed):
    name = database.sessions.create_index("expires")
    database.sessions.drop_index(name if is_fixed else "*")


def merge_on_id(database, is_fixed):
    database.imported.insert_one({"tenant": "a"})
    database.imported.aggregate([{"$merge": {"into": "orders"} | ({} if is_fixed else {"on": "_id"})}])


TRAPS = [
    sum_accounts,
    receive_webhooks,
    pick_orders,
    move_while_watched,
    misspell_the_key,
    move_in_bulk,
    create_in_a_transaction,
    update_two_tenants,
    read_statistics,
    drop_indexes,
    merge_on_id,
]


def do_all(database, is_fixed):
    for trap in TRAPS:
        with contextlib.suppress(*() if is_fixed else [OperationFailure]):
            trap(database, is_fixed)


def check_report(text, database):
    """The gate's text has every finding, each with its fix, and no other."""
    findings = text.split(" × ")[1:]
    for line, fix in FINDINGS.items():
        assert any(found.startswith(line.format(database)) and fix in found for found in findings), (
            line,
            text,
        )
    assert len(findings) == len(FINDINGS), text


if __name__ == "__main__":
    with MongoClient(os.environ["MONGODB_URI"]) as client:
        if "--drop" in sys.argv:
            client.drop_database(sys.argv[1])
        do_all(client[sys.argv[1]], "--fixed" in sys.argv)
