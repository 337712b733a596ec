"""A shop with one database for each of eight tenants, which already lie evenly on two shards."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now
from shardlab.common.connections import Document, Documents

_ORDERS, _CUSTOMERS = 1500, 300


class Tenants(Application):
    requests = 2000
    database_suffixes = tuple(f"_{number}" for number in range(1, 9))
    source_shards = 2

    def load(self) -> None:
        for suffix in self.database_suffixes:
            orders = self._orders(suffix)
            orders.create_index("number")
            orders.create_index(["customer", ("placed", -1)])
            orders.insert_many(
                self._order(number, at) for number, at in enumerate(history(_ORDERS, days=365))
            )

    def mix(self) -> Mix:
        return {self.show: 45, self.list_orders: 30, self.ship: 15, self.place: 10}

    def show(self) -> None:
        self._any_orders().find_one({"number": self.random.randrange(_ORDERS)})

    def list_orders(self) -> None:
        own = {"customer": self.random.randrange(_CUSTOMERS)}
        list(self._any_orders().find(own).sort("placed", -1).limit(10))

    def ship(self) -> None:
        self._any_orders().update_one(
            {"number": self.random.randrange(_ORDERS)}, {"$set": {"shipped": now()}}
        )

    def place(self) -> None:
        self._any_orders().insert_one(self._order(self.random.randrange(_ORDERS, 2**31), now()))

    def _orders(self, suffix: str) -> Documents:
        return self.db.client[self.db.name + suffix].orders

    def _any_orders(self) -> Documents:
        return self._orders(self.random.choice(self.database_suffixes))

    def _order(self, number: int, at: datetime) -> Document:
        order = {"_id": self.object_id(at), "number": number, "customer": self.random.randrange(_CUSTOMERS)}
        return order | {"placed": at, "note": self.text(20)}
