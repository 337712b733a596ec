"""A social feed: a post is copied to each follower's timeline, and follows are read from both ends."""

from datetime import datetime
from uuid import uuid4

from pymongo.errors import DuplicateKeyError

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_USERS, _POSTS, _FOLLOWERS_EACH = 1200, 8000, 8


class Feed(Application):
    requests = 1000

    def load(self) -> None:
        self.db.follows.create_index(["followee", "follower"], unique=True)
        self.db.follows.create_index("follower")
        self.db.timelines.create_index(["owner", ("at", -1)])
        self.db.posts.create_index(["author", ("at", -1)])
        self.db.likes.create_index(["post", "user"], unique=True)
        self.db.follows.insert_many(
            {"followee": token("user", user), "follower": follower}
            for user in range(_USERS)
            for follower in _followers(user)
        )
        posts, entries = [], []
        for number, at in enumerate(history(_POSTS, days=30)):
            author = self.popular(_USERS)
            posts.append(self._post(token("post", number), author, at))
            entries += [self._entry(owner, posts[-1]) for owner in _followers(author)]
        self.db.posts.insert_many(posts)
        self.db.timelines.insert_many(entries)
        likes = {(self._liked_post(), self._user()): None for _ in range(6000)}
        self.db.likes.insert_many({"post": post, "user": user} for post, user in likes)

    def mix(self) -> Mix:
        return {self.read_feed: 40, self.publish: 15, self.like: 20, self.profile: 15, self.dismiss: 10}

    def read_feed(self) -> None:
        entries = self.db.timelines.find({"owner": self._user()}).sort("at", -1).limit(10)
        list(self.db.posts.find({"_id": {"$in": [entry["post"] for entry in entries]}}))

    def publish(self) -> None:
        post = self._post(f"post_{uuid4().hex[:12]}", self.popular(_USERS), now())
        self.db.posts.insert_one(post)
        follows = self.db.follows.find({"followee": post["author"]})
        entries = [self._entry(follow["follower"], post) for follow in follows]
        self.db.timelines.insert_many(entries, ordered=False)

    def like(self) -> None:
        """A second tap takes the like back."""
        like, change = {"post": self._liked_post(), "user": self._user()}, 1
        try:
            self.db.likes.insert_one(like.copy())
        except DuplicateKeyError:
            self.db.likes.delete_one(like)
            change = -1
        self.db.posts.update_one({"_id": like["post"]}, {"$inc": {"likes": change}})

    def profile(self) -> None:
        user = self._user()
        self.db.follows.count_documents({"followee": user})
        self.db.follows.count_documents({"follower": user})
        list(self.db.posts.find({"author": user}).sort("at", -1).limit(10))

    def dismiss(self) -> None:
        owner = token("user", self.random.randrange(_USERS))
        oldest = self.db.timelines.find({"owner": owner}, {"_id": 1}).sort("at").limit(12)
        self.db.timelines.delete_many({"owner": owner, "_id": {"$in": [entry["_id"] for entry in oldest]}})

    def _user(self) -> str:
        return token("user", self.popular(_USERS))

    def _liked_post(self) -> str:
        return token("post", _POSTS - 1 - self.popular(_POSTS))

    def _post(self, name: str, author: int, at: datetime) -> Document:
        post = {"_id": name, "author": token("user", author), "at": at, "likes": 0}
        return post | {"text": self.text(20), "tags": self.text(2).split()}

    def _entry(self, owner: str, post: Document) -> Document:
        return {"_id": self.object_id(post["at"]), "owner": owner, "post": post["_id"], "at": post["at"]}


def _followers(user: int) -> list[str]:
    return [token("user", (user + 131 * place) % _USERS) for place in range(1, _FOLLOWERS_EACH + 1)]
