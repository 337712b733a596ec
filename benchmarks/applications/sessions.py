"""A session store whose index on the token is partial. No query repeats its condition, so none can use it."""

from datetime import datetime, timedelta

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

# The server walks the index on `expires` until it finds the token, and so reads half of the sessions.
_SESSIONS, _USERS = 4000, 1500
_LIFE = timedelta(days=365)


class Sessions(Application):
    requests = 1500
    size = None
    has_right_indexes = False

    def load(self) -> None:
        self.db.sessions.create_index("token", partialFilterExpression={"revoked": False})
        self.db.sessions.create_index("expires", expireAfterSeconds=0)
        self.db.sessions.create_index("user")
        self.db.sessions.insert_many(
            self._session(number, at) for number, at in enumerate(history(_SESSIONS, days=30))
        )

    def mix(self) -> Mix:
        return {self.check: 85, self.extend: 9, self.log_in: 4, self.list_devices: 2}

    def check(self) -> None:
        self.db.sessions.find_one(self._live())

    def extend(self) -> None:
        self.db.sessions.update_one(self._live(), {"$set": {"expires": now() + _LIFE}})

    def log_in(self) -> None:
        self.db.sessions.insert_one(self._session(self.random.randrange(_SESSIONS, 2**40), now()))

    def list_devices(self) -> None:
        list(self.db.sessions.find({"user": self.random.randrange(_USERS)}))

    def _live(self) -> Document:
        return {"token": token("session", self.random.randrange(_SESSIONS)), "expires": {"$gt": now()}}

    def _session(self, number: int, at: datetime) -> Document:
        return {
            "_id": self.object_id(at),
            "token": token("session", number),
            "user": self.random.randrange(_USERS),
            "device": self.text(6),
            "revoked": False,
            "expires": at + _LIFE,
        }
