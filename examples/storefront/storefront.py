"""A small multi-tenant application, written for one replica set with no thought of sharding.

python storefront.py fill URI     a year of history for 200 stores
python storefront.py trade URI    a busy hour; prints what MongoDB refused
python storefront.py              both, on MONGODB_URI, as a test suite would under `shardlab run`
"""

import os
import random
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

from bson import ObjectId
from pymongo import MongoClient, ReturnDocument
from pymongo.errors import OperationFailure

DATABASE = "storefront"
STORES = [f"store-{number:03}" for number in range(200)]
SKUS = [f"sku-{number}" for number in range(5)]
TODAY = datetime(2026, 6, 1, tzinfo=UTC)
ORDERS_OF_A_STORE = 10
USERS_OF_A_STORE = 5


class Storefront:
    def __init__(self, database):
        self.db = database

    def create(self):
        db = self.db
        db.users.create_index("email", unique=True)  # One account for all stores.
        db.users.create_index([("store", 1), ("handle", 1)], unique=True)
        db.products.create_index([("store", 1), ("sku", 1)], unique=True)
        db.orders.create_index([("store", 1), ("number", 1)], unique=True)
        db.payments.create_index([("store", 1), ("order", 1)])
        db.payments.create_index("reference")
        db.shipments.create_index([("store", 1), ("order", 1)])
        db.carts.create_index([("store", 1), ("handle", 1)])
        db.visits.create_index([("visitor", 1), ("at", -1)])
        db.create_collection("open_orders", viewOn="orders", pipeline=[{"$match": {"status": "paid"}}])

    def sign_in(self, email):
        return self.db.users.find_one({"email": email})

    def catalogue(self, store):
        self.db.stores.find_one({"_id": store})
        return list(self.db.products.find({"store": store}).sort("sku"))

    def visit(self, visitor, page):
        self.db.visits.insert_one({"visitor": visitor, "page": page, "at": TODAY})
        return list(self.db.visits.find({"visitor": visitor}).sort("at", -1).limit(5))

    def add_to_cart(self, store, handle, sku):
        self.db.carts.update_one({"store": store, "handle": handle}, {"$push": {"skus": sku}}, upsert=True)

    def check_out(self, store, handle, total):
        """The order's number comes from a counter, inside the transaction, so that none is skipped."""

        def steps(session):
            number = self.db.counters.find_one_and_update(
                {"_id": store}, {"$inc": {"orders": 1}}, return_document=ReturnDocument.AFTER, session=session
            )["orders"]
            self.db.orders.insert_one(order(store, number, handle, total, TODAY, "paid"), session=session)
            self.db.payments.insert_one(payment(store, number, total, TODAY), session=session)

        self._in_transaction(steps)

    def ship(self, store, number):
        def steps(session):
            the_order = {"store": store, "number": number}
            self.db.orders.update_one(the_order, {"$set": {"status": "shipped"}}, session=session)
            self.db.shipments.insert_one(shipment(store, number, TODAY), session=session)

        self._in_transaction(steps)

    def order_history(self, store):
        return list(self.db.orders.find({"store": store}).sort("number", -1).limit(10))

    def receipt(self, store, number):
        of_this_order = {"$and": [{"$eq": ["$store", "$$store"]}, {"$eq": ["$order", "$$number"]}]}
        payments = {
            "from": "payments",
            "let": {"store": "$store", "number": "$number"},
            "pipeline": [{"$match": {"$expr": of_this_order}}],
            "as": "payments",
        }
        the_order = {"$match": {"store": store, "number": number}}
        return list(self.db.orders.aggregate([the_order, {"$lookup": payments}]))

    def track(self, store, number):
        """Joins on the tracking code alone."""
        parcels = {"from": "shipments", "localField": "tracking", "foreignField": "tracking", "as": "parcels"}
        the_order = {"$match": {"store": store, "number": number}}
        return list(self.db.orders.aggregate([the_order, {"$lookup": parcels}]))

    def parcels(self, store):
        return list(self.db.shipments.find({"store": store}).sort("order", -1).limit(10))

    def to_pack(self, store):
        return list(self.db.open_orders.find({"store": store}))

    def large_open_orders(self, total):
        return list(self.db.open_orders.find({"total": {"$gte": total}}).limit(20))

    def confirm_payment(self, reference):
        """The bank's callback knows only its own reference, and may come before the payment is stored."""
        self.db.payments.update_one({"reference": reference}, {"$set": {"confirmed": True}}, upsert=True)

    def tax_rate(self, country):
        return self.db.tax_rates.find_one({"country": country})

    def hand_over_shipments(self, store, buyer):
        self.db.shipments.update_many({"store": store}, {"$set": {"store": buyer}})

    def _in_transaction(self, steps):
        with self.db.client.start_session() as session:
            session.with_transaction(steps)


def order(store, number, handle, total, at, status):
    details = {"handle": handle, "total": total, "status": status, "tracking": f"T{store[-3:]}{number}"}
    return {"store": store, "number": number, **details, "at": at, "address": "1 High Street, " * 8}


def payment(store, number, total, at):
    return {"store": store, "order": number, "total": total, "reference": f"R{store[-3:]}-{number}", "at": at}


def shipment(store, number, at):
    return {"store": store, "order": number, "tracking": f"T{store[-3:]}{number}", "at": at}


def fill(database):
    Storefront(database).create()
    chance = random.Random(1)

    def insert(collection, documents):
        for document in sorted(documents, key=lambda each: each["at"]):
            document["_id"] = ObjectId(
                ObjectId.from_datetime(document["at"]).binary[:4] + chance.randbytes(8)
            )
        database[collection].insert_many(sorted(documents, key=lambda each: each["_id"]))

    def some_day(latest=0):
        return TODAY - timedelta(days=chance.uniform(latest, 365))

    sales = [
        (store, number, chance.randrange(5, 500), at)
        for store in STORES
        for number, at in enumerate(sorted(some_day() for _ in range(ORDERS_OF_A_STORE)), 1)
    ]
    people = [(store, f"user{number}") for store in STORES for number in range(USERS_OF_A_STORE)]
    database.stores.insert_many({"_id": store, "plan": "basic"} for store in STORES)
    database.counters.insert_many({"_id": store, "orders": ORDERS_OF_A_STORE} for store in STORES)
    insert("tax_rates", [{"country": f"C{n}", "rate": n % 25, "at": some_day(360)} for n in range(150)])
    insert("products", [{"store": s, "sku": sku, "at": some_day(300)} for s in STORES for sku in SKUS])
    insert(
        "users", [{"store": s, "handle": h, "email": f"{h}@{s}.test", "at": some_day()} for s, h in people]
    )
    insert("carts", [{"store": s, "handle": h, "skus": SKUS[:2], "at": some_day()} for s, h in people])
    insert("orders", [order(s, n, "user0", total, at, "paid") for s, n, total, at in sales])
    insert("payments", [payment(*sale) for sale in sales])
    insert("shipments", [shipment(store, number, at) for store, number, _, at in sales])
    visits = [{"visitor": f"v{chance.randrange(1500)}", "page": "/", "at": some_day()} for _ in range(4000)]
    insert("visits", visits)


def trade(database, customers=40):
    """Returns how often each action was refused."""
    shop, chance, refused = Storefront(database), random.Random(2), Counter()

    def attempt(action, *arguments):
        try:
            action(*arguments)
        except OperationFailure as error:
            refused[f"{action.__name__} (code {error.code})"] += 1

    for turn in range(customers):
        store, handle = chance.choice(STORES[10:]), f"user{chance.randrange(USERS_OF_A_STORE)}"
        number = chance.randrange(ORDERS_OF_A_STORE) + 1
        attempt(shop.sign_in, f"{handle}@{store}.test")
        attempt(shop.catalogue, store)
        attempt(shop.visit, f"v{chance.randrange(1500)}", "/")
        attempt(shop.add_to_cart, store, handle, chance.choice(SKUS))
        attempt(shop.tax_rate, f"C{turn}")
        attempt(shop.check_out, store, handle, chance.randrange(5, 500))
        attempt(shop.order_history, store)
        attempt(shop.receipt, store, number)
        attempt(shop.parcels, store)
        if turn % 2 == 0:
            attempt(shop.ship, store, number)
            attempt(shop.to_pack, store)
        if turn % 4 == 0:
            attempt(shop.confirm_payment, f"R{store[-3:]}-{number}")
        if turn % 20 == 0:
            attempt(shop.track, store, number)
            attempt(shop.large_open_orders, 450)
    attempt(shop.hand_over_shipments, STORES[0], STORES[1])
    return refused


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] in ("fill", "trade"):
        steps, uri = sys.argv[1:2], sys.argv[2]
    elif len(sys.argv) == 1 and "MONGODB_URI" in os.environ:
        steps, uri = ["fill", "trade"], os.environ["MONGODB_URI"]
    else:
        sys.exit(__doc__)
    with MongoClient(uri, appname="storefront") as client:
        if "fill" in steps:
            fill(client[DATABASE])
        if "trade" in steps:
            for action, times in trade(client[DATABASE]).items():
                print(f"Refused {times} times: {action}")
