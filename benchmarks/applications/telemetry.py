"""Telemetry: many small writes, and a rare dashboard that scans the whole fleet's last days."""

from datetime import datetime, timedelta

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_DEVICES = 500


class Telemetry(Application):
    requests = 1400

    def load(self) -> None:
        self.db.readings.create_index(["device", "at"])
        self.db.readings.create_index("at")
        self.db.devices.insert_many({"_id": token("dev", n), "model": f"m{n % 6}"} for n in range(_DEVICES))
        self.db.readings.insert_many(map(self._reading, history(25_000, days=30)))

    def mix(self) -> Mix:
        return {self.report: 78, self.chart: 20, self.dashboard: 2}

    def report(self) -> None:
        reading = self._reading(now())
        self.db.readings.insert_one(reading)
        self.db.devices.update_one({"_id": reading["device"]}, {"$set": {"seen": reading["at"]}})

    def chart(self) -> None:
        device = token("dev", self.random.randrange(_DEVICES))
        list(self.db.readings.find({"device": device, "at": {"$gte": now() - timedelta(days=14)}}).sort("at"))

    def dashboard(self) -> None:
        recent = {"at": {"$gte": now() - timedelta(days=7)}}
        by_site = {"_id": "$site", "mean": {"$avg": "$celsius"}, "lowest": {"$min": "$battery"}}
        list(self.db.readings.aggregate([{"$match": recent}, {"$group": by_site}]))

    def _reading(self, at: datetime) -> Document:
        device = self.random.randrange(_DEVICES)
        return {
            "_id": self.object_id(at),
            "device": token("dev", device),
            "site": f"site-{device % 12}",
            "at": at,
            "celsius": round(self.random.gauss(20, 5), 2),
            "battery": self.random.randrange(100),
        }
