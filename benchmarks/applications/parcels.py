"""Parcel tracking: one collection, looked up by two different fields, of which a key can serve only one."""

from datetime import datetime

from pymongo.database import Database

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_CUSTOMERS, _IN_TRANSIT = 4000, 2500


class Parcels(Application):
    requests = 3000

    def __init__(self, db: Database[Document]) -> None:
        super().__init__(db)
        self.shipped = db.parcels.count_documents({})

    def load(self) -> None:
        self.db.parcels.create_index("tracking")
        self.db.parcels.create_index(["customer", ("shipped", -1)])
        self.db.parcels.insert_many(map(self._parcel, history(15_000, days=180)))

    def mix(self) -> Mix:
        return {self.track: 42, self.scan: 25, self.my_parcels: 25, self.ship: 8}

    def track(self) -> None:
        self.db.parcels.find_one(self._in_transit())

    def scan(self) -> None:
        scan = {"depot": self.random.randrange(40), "at": now()}
        self.db.parcels.update_one(
            self._in_transit(), {"$push": {"scans": scan}, "$set": {"state": "moving"}}
        )

    def my_parcels(self) -> None:
        customer = token("customer", self.random.randrange(_CUSTOMERS))
        list(self.db.parcels.find({"customer": customer}).sort("shipped", -1).limit(10))

    def ship(self) -> None:
        self.db.parcels.insert_one(self._parcel(now()))

    def _in_transit(self) -> Document:
        return {"tracking": _tracking(self.shipped - self.random.randrange(_IN_TRANSIT))}

    def _parcel(self, shipped: datetime) -> Document:
        self.shipped += 1
        return {
            "_id": self.object_id(shipped),
            "tracking": _tracking(self.shipped),
            "customer": token("customer", self.random.randrange(_CUSTOMERS)),
            "address": self.text(8),
            "shipped": shipped,
            "state": "labelled",
            "scans": [],
        }


def _tracking(number: int) -> str:
    return f"PX{number:010}"
