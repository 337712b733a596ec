"""Numbered messages in many queues. Every query gives the queue, but the unique index names it second."""

from datetime import datetime

from pymongo.database import Database

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_QUEUES, _MESSAGES = 400, 12_000


class Queues(Application):
    requests = 1800
    has_right_indexes = False

    def __init__(self, db: Database[Document]) -> None:
        super().__init__(db)
        self.last: dict[str, int] = {}  # Each queue has one producer, which counts its messages.
        for message in db.messages.find({}, {"queue": 1, "seq": 1}).sort("seq"):
            self.last[message["queue"]] = message["seq"]

    def load(self) -> None:
        self.db.messages.create_index(["seq", "queue"], unique=True)
        self.db.messages.create_index(["queue", "state", "seq"])
        self.db.messages.insert_many(map(self._message, history(_MESSAGES, days=30)))

    def mix(self) -> Mix:
        return {self.publish: 25, self.consume: 20, self.peek: 30, self.depth: 15, self.show: 10}

    def publish(self) -> None:
        self.db.messages.insert_one(self._message(now()))

    def consume(self) -> None:
        take = {"$set": {"state": "taken"}}
        if message := self.db.messages.find_one_and_update(self._ready(), take, sort=[("seq", 1)]):
            address = {"queue": message["queue"], "seq": message["seq"]}
            self.db.messages.update_one(address, {"$set": {"state": "done"}})

    def peek(self) -> None:
        list(self.db.messages.find(self._ready()).sort("seq").limit(5))

    def depth(self) -> None:
        self.db.messages.count_documents(self._ready())

    def show(self) -> None:
        queue = self._queue()
        self.db.messages.find_one({"queue": queue, "seq": self.random.randint(1, self.last.get(queue, 1))})

    def _queue(self) -> str:
        return token("queue", self.random.randrange(_QUEUES))

    def _ready(self) -> Document:
        return {"queue": self._queue(), "state": "ready"}

    def _message(self, at: datetime) -> Document:
        queue = self._queue()
        seq = self.last[queue] = self.last.get(queue, 0) + 1
        return {
            "_id": self.object_id(at),
            "queue": queue,
            "seq": seq,
            "state": "ready",
            "body": self.text(20),
        }
