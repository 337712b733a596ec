"""A dump and a log with a marked value in every place that can hold one."""

import json
from random import Random

import bson
from bson import ObjectId, json_util

from log_lines import line

# Every planted value holds one of these.
MARKS = ("zqx", "7318273", "7,318,273", "abcdef")
DOCUMENTS = 400


def marks_in(text):
    """With what surrounds each."""
    text = text.lower()
    return [text[max(0, at - 150) : at + 50] for mark in MARKS if (at := text.find(mark)) >= 0]


class Planter:
    def __init__(self, seed):
        self.random = Random(seed)
        self.tenants = [self.text() for _ in range(40)]
        self.documents = [self._document(number) for number in range(DOCUMENTS)]

    def word(self):
        return "zqx" + "".join(self.random.choices("ghijklmnop", k=6))

    def text(self):
        return self.random.choice(["%s", "O'%s", 'say "x" %s', "} %s {", "%s@example.com"]) % self.word()

    def number(self):
        return 7_318_273_000 + self.random.randrange(1000)

    def identity(self):
        return ObjectId(f"abcdef{self.random.getrandbits(72):018x}")

    def value(self):
        return self.random.choice([self.text, self.number, self.identity, lambda: {self.word(): 1}])()

    def key(self):
        """One that is data by its look."""
        address = f"{self.word()}.{self.word()}@example.com"
        return str(self.random.choice([self.identity(), self.number(), address, f"O'{self.word()}"]))

    def _document(self, number):
        return {
            "_id": ObjectId(f"abcdef{number:018x}"),
            "tenant": self.random.choice(self.tenants),
            "n": self.number(),
            "note": self.text(),
            "grants": {"abcdef0123456789abcdef01": self.number() + 0.5, str(self.identity()): [self.text()]},
            "votes": {self.word(): self.random.choice([1, 2, [3]]) for _ in range(2)},
        }

    def commands(self):
        document = self.random.choice(self.documents)
        own, value = {"tenant": document["tenant"]}, self.value
        grant, vote = f"grants.{self.key()}", f"votes.{self.random.choice(list(document['votes']))}"
        join = {"from": "lines", "localField": "n", "foreignField": grant, "as": self.word()}
        stages = [{"$match": own}, {"$lookup": join}, {"$match": {vote: value()}}, {"$sort": {grant: 1}}]
        yield {"find": "orders", "filter": own | {"$comment": self.text()}, "sort": {grant: 1}}
        yield {"find": "orders", "filter": {vote: 1}, "projection": {grant: 1}, "comment": self.word()}
        yield {"find": "orders", "filter": {"$or": [{grant: value()}, {"n": {"$in": [self.text()]}}]}}
        yield {"find": "orders", "filter": {f"grants.{list(document['grants'])[1]}": self.number()}}
        yield {"find": "orders", "filter": {"grants": {"$elemMatch": {self.key(): value()}}}}
        yield {"find": "orders", "filter": {"$expr": {"$eq": [f"${grant}", {"$literal": f"${self.word()}"}]}}}
        yield {"find": "orders", "filter": own | {"note": bson.Regex(self.word())}}
        yield {"distinct": "orders", "key": vote, "query": {"n": {"$gt": self.number()}}}
        yield {"aggregate": "orders", "pipeline": stages}
        yield {"aggregate": "orders", "pipeline": [{"$match": own}, {"$set": {"a": {"$toDate": "$note"}}}]}
        yield {"aggregate": "orders", "pipeline": [{"$set": {"a": {"$toObjectId": "$tenant"}}}]}
        yield {"insert": "lines", "documents": [own | {"n": self.number(), self.word(): value()}]}
        yield {"findAndModify": "orders", "query": own, "update": {"$inc": {f"note.{self.key()}": 1}}}
        for query, change in (
            (own, {"$set": {grant: value(), vote: value()}}),
            (own, {"$rename": {vote: f"votes.{self.word()}"}}),
            ({vote: 1}, [{"$unset": grant}]),
            ({"n": document["n"]}, {"$set": {"tenant": self.text()}}),
            ({"_id": document["_id"]}, own | {self.word(): value()}),
        ):
            yield {"update": "orders", "updates": [{"q": query, "u": change, "multi": "n" in query}]}
        yield {"delete": "lines", "deletes": [{"q": {grant: value()}, "limit": 1}]}

    def log(self):
        lines = []
        for number in range(12):
            commands = [json.loads(json_util.dumps(command)) for command in self.commands()]
            inside = {"txnNumber": number, "autocommit": False, "comment": self.word()}
            steps = [commands[1], commands[11], commands[13]]
            lines += map(line, [*commands, *(step | inside for step in steps)])
        return "".join(lines)

    def write_dump(self, folder):
        """With the indexes and collections that a plan must not stumble over."""
        indexes = [
            {"key": {"tenant": 1}, "name": "tenant_1", "sparse": True, "safe": True},
            {"key": {"n": 1}, "name": "n_1", "partialFilterExpression": {"note": self.text()}},
            {"key": {"note": 1}, "name": "note_1", "collation": {"locale": "fr"}},
        ]
        names = (
            "shop/orders",
            "shop/lines",
            "shop/enxcol_.orders.esc",
            "shop/$admin.system.users",
            "admin/jobs",
        )
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.bson").write_bytes(b"".join(map(bson.encode, self.documents)))
            (folder / f"{name}.metadata.json").write_text(json.dumps({"indexes": indexes}))
