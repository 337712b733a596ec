"""An issue tracker in which "my tickets" has no index, and so reads every ticket."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_TICKETS, _DESKS, _REPORTERS = 30_000, 300, 6000


class Tickets(Application):
    requests = 800
    size = None
    has_right_indexes = False

    def load(self) -> None:
        self.db.tickets.create_index(["desk", "number"])
        self.db.tickets.create_index(["desk", "status", ("opened", -1)])
        self.db.tickets.insert_many(
            self._ticket(number, at) for number, at in enumerate(history(_TICKETS, days=365))
        )

    def mix(self) -> Mix:
        return {self.mine: 30, self.show: 30, self.inbox: 20, self.set_status: 12, self.open: 8}

    def mine(self) -> None:
        list(self.db.tickets.find({"reporter": token("user", self.random.randrange(_REPORTERS))}))

    def show(self) -> None:
        self.db.tickets.find_one(self._address(self.random.randrange(_TICKETS)))

    def inbox(self) -> None:
        waiting = {"desk": token("desk", self.random.randrange(_DESKS)), "status": "open"}
        list(self.db.tickets.find(waiting).sort("opened", -1).limit(10))

    def set_status(self) -> None:
        change = {"$set": {"status": self.random.choice(["open", "solved"])}}
        self.db.tickets.update_one(self._address(self.random.randrange(_TICKETS)), change)

    def open(self) -> None:
        self.db.tickets.insert_one(self._ticket(self.random.randrange(_TICKETS, 2**31), now()))

    def _address(self, number: int) -> Document:
        return {"desk": token("desk", number % _DESKS), "number": number}

    def _ticket(self, number: int, at: datetime) -> Document:
        return self._address(number) | {
            "_id": self.object_id(at),
            "reporter": token("user", self.random.randrange(_REPORTERS)),
            "status": self.random.choice(["open", "solved"]),
            "subject": self.text(8),
            "opened": at,
        }
