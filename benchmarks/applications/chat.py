"""Chat: messages are read by room, and memberships by user."""

from datetime import datetime

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_ROOMS, _USERS, _ROOMS_EACH = 600, 1500, 4


class Chat(Application):
    requests = 2000

    def load(self) -> None:
        self.db.messages.create_index(["roomId", ("sentAt", -1)])
        self.db.memberships.create_index(["userId", "roomId"], unique=True)
        self.db.rooms.insert_many({"_id": token("room", n), "topic": self.text(5)} for n in range(_ROOMS))
        self.db.memberships.insert_many(
            self._membership(user, place) | {"readAt": now()}
            for user in range(_USERS)
            for place in range(_ROOMS_EACH)
        )
        self.db.messages.insert_many(map(self._message, history(15_000, days=90)))

    def mix(self) -> Mix:
        return {self.send: 35, self.open_room: 35, self.mark_read: 15, self.sidebar: 15}

    def send(self) -> None:
        message = self._message(now())
        self.db.messages.insert_one(message)
        self.db.rooms.update_one({"_id": message["roomId"]}, {"$set": {"lastMessageAt": message["sentAt"]}})

    def open_room(self) -> None:
        list(self.db.messages.find({"roomId": self._member()["roomId"]}).sort("sentAt", -1).limit(30))

    def mark_read(self) -> None:
        self.db.memberships.update_one(self._member(), {"$set": {"readAt": now()}})

    def sidebar(self) -> None:
        list(self.db.memberships.find({"userId": self._member()["userId"]}))

    def _membership(self, user: int, place: int) -> Document:
        return {"userId": token("user", user), "roomId": token("room", (user + 37 * place) % _ROOMS)}

    def _member(self) -> Document:
        return self._membership(self.popular(_USERS), self.random.randrange(_ROOMS_EACH))

    def _message(self, sent: datetime) -> Document:
        return {"_id": self.object_id(sent), **self._member(), "sentAt": sent, "text": self.text(15)}
