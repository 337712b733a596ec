"""Four equally busy registers. Each has two unique names for an entry, so no shard key is allowed."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_ENTRIES = 3000
_UNIQUE = {
    "people": ("email", "handle"),
    "companies": ("tax_number", "domain"),
    "vehicles": ("plate", "chassis"),
    "devices": ("serial", "address"),
}


class Registries(Application):
    requests = 3000

    def load(self) -> None:
        for register, fields in _UNIQUE.items():
            for field in fields:
                self.db[register].create_index(field, unique=True)
            self.db[register].insert_many(
                self._entry(register, number, at) for number, at in enumerate(history(_ENTRIES, days=700))
            )

    def mix(self) -> Mix:
        return {self.look_up: 75, self.amend: 18, self.enter: 7}

    def look_up(self) -> None:
        register = self._register()
        self.db[register].find_one(self._by_either_name(register))

    def amend(self) -> None:
        register = self._register()
        self.db[register].update_one(self._by_either_name(register), {"$set": {"note": self.text(15)}})

    def enter(self) -> None:
        register = self._register()
        self.db[register].insert_one(self._entry(register, self.random.randrange(_ENTRIES, 2**60), now()))

    def _register(self) -> str:
        return self.random.choice(list(_UNIQUE))

    def _by_either_name(self, register: str) -> Document:
        field = self.random.choice(_UNIQUE[register])
        return {field: token(field, self.random.randrange(_ENTRIES))}

    def _entry(self, register: str, number: int, at: datetime) -> Document:
        names = {field: token(field, number) for field in _UNIQUE[register]}
        return {"_id": self.object_id(at), **names, "note": self.text(15)}
