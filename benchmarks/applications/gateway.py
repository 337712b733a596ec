"""An API gateway: two small collections take nearly all the work, and a large archive nearly all the disk."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_KEYS = 1500


class Gateway(Application):
    requests = 1800

    def load(self) -> None:
        self.db.keys.create_index("secret", unique=True)
        self.db.usage.create_index(["consumer", "month"], unique=True)
        self.db.archive.create_index(["consumer", "at"])
        self.db.keys.insert_many(
            {"secret": token("key", n), "consumer": token("app", n), "limit": 10**6} for n in range(_KEYS)
        )
        self.db.usage.insert_many(
            {"consumer": token("app", n), "month": f"{now():%Y-%m}", "calls": 0} for n in range(_KEYS)
        )
        self.db.archive.insert_many(map(self._failed_call, history(10_000, days=700)))

    def mix(self) -> Mix:
        return {self.admit: 97, self.archive: 2.5, self.investigate: 0.5}

    def admit(self) -> None:
        if key := self.db.keys.find_one({"secret": token("key", self.popular(_KEYS))}):
            month = {"consumer": key["consumer"], "month": f"{now():%Y-%m}"}
            self.db.usage.update_one(month, {"$inc": {"calls": 1}}, upsert=True)

    def archive(self) -> None:
        self.db.archive.insert_one(self._failed_call(now()))

    def investigate(self) -> None:
        list(self.db.archive.find({"consumer": token("app", self.popular(_KEYS))}).sort("at", -1).limit(10))

    def _failed_call(self, at: datetime) -> Document:
        call = {"_id": self.object_id(at), "consumer": token("app", self.popular(_KEYS)), "at": at}
        return call | {"status": self.random.choice([400, 404, 429, 500]), "body": self.text(150)}
