"""Hotel bookings: a search spans a city's hotels, and the front desk's list of arrivals has no index."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_CITIES, _HOTELS, _NIGHTS, _GUESTS, _BOOKINGS = 60, 480, 60, 4000, 8000
_SEASON = datetime(2030, 6, 1, tzinfo=UTC)
_FEATURES = ["pool", "parking", "breakfast", "pets", "gym"]


class Hotels(Application):
    requests = 1000
    has_right_indexes = False

    def load(self) -> None:
        self.db.hotels.create_index(["city", "features"])
        self.db.nights.create_index(["hotel", "date"], unique=True)
        self.db.bookings.create_index("guest")
        self.db.baskets.create_index("touched")
        self.db.hotels.insert_many(
            {
                "_id": number,
                "city": token("city", number % _CITIES),
                "features": self.random.sample(_FEATURES, 3),
                "about": self.text(40),
            }
            for number in range(_HOTELS)
        )
        self.db.nights.insert_many(
            {"hotel": hotel, "date": _date(night), "free": 200, "cents": self._price(), "version": 0}
            for hotel in range(_HOTELS)
            for night in range(_NIGHTS)
        )
        self.db.bookings.insert_many(map(self._booking, history(_BOOKINGS, days=180)))
        self.db.baskets.insert_many(
            {"_id": token("guest", number), "seen": [self.popular(_HOTELS)], "touched": now()}
            for number in range(0, _GUESTS, 4)
        )

    def mix(self) -> Mix:
        guests: Mix = {self.search: 20, self.look: 35, self.book: 12, self.my_trips: 12, self.cancel: 5}
        return {**guests, self.arrivals: 10, self.set_prices: 6}

    def search(self) -> None:
        wanted = {"city": token("city", self.popular(_CITIES)), "features": self.random.choice(_FEATURES)}
        hotels = [hotel["_id"] for hotel in self.db.hotels.find(wanted, {"about": 0})]
        stages: list[Document] = [
            {"$match": {"hotel": {"$in": hotels}, "date": _stay(self._arrival()), "free": {"$gt": 0}}},
            {"$group": {"_id": "$hotel", "cents": {"$sum": "$cents"}, "nights": {"$sum": 1}}},
            {"$sort": {"cents": 1}},
        ]
        list(self.db.nights.aggregate(stages))

    def look(self) -> None:
        hotel = self.popular(_HOTELS)
        self.db.hotels.find_one({"_id": hotel})
        list(self.db.nights.find({"hotel": hotel, "date": _stay(self._arrival(), nights=14)}))
        self.db.baskets.update_one(
            {"_id": self._guest()},
            {"$push": {"seen": {"$each": [hotel], "$slice": -5}}, "$set": {"touched": now()}},
            upsert=True,
        )

    def book(self) -> None:
        booking = self._booking(now())
        for night in list(
            self.db.nights.find({"hotel": booking["hotel"], "date": _stay(booking["arrives"])})
        ):
            as_read = {field: night[field] for field in ("hotel", "date", "version")}
            self.db.nights.update_one(as_read, {"$inc": {"free": -1, "version": 1}})
        self.db.bookings.insert_one(booking)
        self.db.baskets.delete_one({"_id": booking["guest"]})

    def my_trips(self) -> None:
        list(self.db.bookings.find({"guest": self._guest()}).sort("made", -1).limit(10))

    def cancel(self) -> None:
        for booking in self.db.bookings.find({"guest": self._guest()}).limit(1):
            self.db.bookings.delete_one({"_id": booking["_id"]})
            nights = {"hotel": booking["hotel"], "date": _stay(booking["arrives"])}
            self.db.nights.update_many(nights, {"$inc": {"free": 1, "version": 1}})

    def arrivals(self) -> None:
        list(self.db.bookings.find({"hotel": self.popular(_HOTELS), "arrives": self._arrival()}))

    def set_prices(self) -> None:
        week = {"hotel": self.popular(_HOTELS), "date": _stay(self._arrival(), nights=7)}
        self.db.nights.update_many(week, {"$set": {"cents": self._price()}, "$inc": {"version": 1}})

    def _guest(self) -> str:
        return token("guest", self.popular(_GUESTS))

    def _arrival(self) -> datetime:
        return _date(self.random.randrange(_NIGHTS - 14))

    def _price(self) -> int:
        return self.random.randrange(5000, 30_000, 100)

    def _booking(self, made: datetime) -> Document:
        booking = {"_id": str(uuid4()), "hotel": self.popular(_HOTELS), "guest": self._guest(), "made": made}
        return booking | {"arrives": self._arrival(), "rooms": [{"adults": 2, "wishes": self.text(4)}]}


def _date(night: int) -> datetime:
    return _SEASON + timedelta(days=night)


def _stay(arrives: datetime, nights: int = 3) -> Document:
    return {"$gte": arrives, "$lt": arrives + timedelta(days=nights)}
