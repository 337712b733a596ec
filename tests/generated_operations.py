"""Seeded commands on a small collection `c`, with a plain collection `p` beside it.

A filter gives the key only the value "b", or what lies near it, and one shard holds all of that. So a
command is targeted exactly if it reaches one shard.
"""

import random
import re
from typing import NamedTuple

from bson import Regex

CASE_BLIND = {"locale": "en", "strength": 2}
POINT = {"type": "Point", "coordinates": [0, 0]}
DOCUMENTS = [
    {"_id": number, "k": letter, "n": number, "v": number, "at": [number, number]}
    for number, letter in enumerate("abcwxyz")
]

_KEYED = [
    {"k": "b"},
    {"k": "b", "n": 1},
    {"k": "b", "n": 1, "v": 1},
    {"k": "b", "n": 1, "_id": 1},
    {"k": "b", "n": 99},
    {"k": {"$eq": "b"}, "n": {"$in": [1]}},
    {"$and": [{"k": "b"}, {"n": 1}]},
    {"$or": [{"k": "b", "n": 1}, {"k": "b", "n": 2}]},
    {"k": {"$gte": "b", "$lt": "c"}},
    {"k": Regex("^b")},
    {"$expr": {"$eq": ["$k", "b"]}},
    # As Prisma writes every equality.
    {"$expr": {"$and": [{"$eq": ["$k", {"$literal": "b"}]}, {"$ne": ["$k", "$$REMOVE"]}]}},
    {
        "$expr": {
            "$and": [
                {"$and": [{"$eq": ["$k", {"$literal": "b"}]}, {"$ne": ["$k", "$$REMOVE"]}]},
                {"$and": [{"$eq": ["$n", {"$literal": 1}]}, {"$ne": ["$n", "$$REMOVE"]}]},
            ]
        }
    },
    {"$expr": {"$and": [{"$or": [{"$eq": ["$k", {"$literal": "b"}]}]}, {"$ne": ["$k", "$$REMOVE"]}]}},
    {"$expr": {"$in": ["$k", ["b"]]}},
]
_KEYLESS = [
    {},
    {"_id": 1},
    {"_id": 99},
    {"v": 1},
    {"n": 1},
    {"k": {"$ne": "a"}},
    {"k": Regex("b")},
    {"k": re.compile("^b")},
    {"$or": [{"k": "b"}, {"v": 5}]},
    {"$expr": {"$eq": [{"$toLower": "$k"}, "b"]}},
    {"$expr": {"$and": [{"$eq": ["$v", {"$literal": 1}]}, {"$ne": ["$k", "$$REMOVE"]}]}},
]
_SPECIAL = [{"$where": "this.v == 1"}, {"at": {"$near": {"$geometry": POINT}}}, {"$text": {"$search": "b"}}]
_UPDATES = [
    {"$set": {"seen": True}},
    {"$inc": {"v": 1}},
    [{"$set": {"v": "$n"}}],
    {"$set": {"k": "b", "n": 1}},
    {"$set": {"k": "c"}},
    {"$set": {"k": "zz"}},
    {"$set": {"k": ["b"]}},
    {"$unset": {"k": 1}},
    {"$setOnInsert": {"k": "zz"}},
]
_REPLACEMENTS = [{"k": "b", "n": 1}, {"k": "zz", "n": 1}, {"v": 0}]
_NEAR = {"near": POINT, "distanceField": "far", "key": "at"}
_BEFORE_A_MATCH = [
    {"$sort": {"v": 1}},
    {"$set": {"w": 1}},
    {"$project": {"k": 1, "n": 1, "v": 1}},
    {"$limit": 100},
    {"$unwind": "$at"},
    {"$geoNear": _NEAR},
    {"$geoNear": _NEAR | {"query": {"v": 1}}},
    {"$geoNear": _NEAR | {"query": {"k": "b"}}},
]
_FROM_P = [
    {"$lookup": {"from": "c", "localField": "k", "foreignField": "k", "as": "found"}},
    {"$lookup": {"from": "c", "localField": "v", "foreignField": "v", "as": "found"}},
    {"$unionWith": "c"},
    {"$merge": {"into": "c"}},
    {"$merge": {"into": "c", "on": "_id"}},
]


class Case(NamedTuple):
    command: dict
    way: str  # plain, retryable or transaction.


def cases(seed, count):
    chance = random.Random(seed)
    makers = [_find, _count, _distinct, _aggregate, _aggregate, _join, _insert, _batch]
    makers += [_update, _find_and_modify] * 4 + [_delete] * 2
    for _ in range(count):
        command = chance.choice(makers)(chance)
        yield Case(command, chance.choice(_ways(command)))


def _ways(command):
    statements = command.get("updates") or command.get("deletes") or ()
    is_many = any(each.get("multi") or each.get("limit") == 0 for each in statements)
    can_retry = next(iter(command)) in ("insert", "update", "delete", "findAndModify") and not is_many
    return ["plain", "plain", "transaction", *["retryable"] * 3 * can_retry]


def _filter(chance):
    query = chance.choice(chance.choice([_KEYED, _KEYED, _KEYLESS]))
    return query | chance.choice(_SPECIAL) if chance.random() < 0.2 else query


def _collation(chance):
    return {"collation": CASE_BLIND} if chance.random() < 0.15 else {}


def _find(chance):
    return {"find": "c", "filter": _filter(chance)} | _collation(chance)


def _count(chance):
    return {"count": "c", "query": _filter(chance)} | _collation(chance)


def _distinct(chance):
    return {"distinct": "c", "key": "v", "query": _filter(chance)} | _collation(chance)


def _aggregate(chance):
    stages = [*chance.sample(_BEFORE_A_MATCH, chance.randrange(2)), {"$match": _filter(chance)}]
    return {"aggregate": "c", "pipeline": stages, "cursor": {}} | _collation(chance)


def _join(chance):
    return {"aggregate": "p", "pipeline": [chance.choice(_FROM_P)], "cursor": {}}


def _insert(chance):
    keys = chance.choice([["b"], [["b"]], ["b", ["b"]]])
    return {"insert": "c", "documents": [{"k": key, "n": 1} for key in keys]}


def _update(chance):
    multi = chance.random() < 0.25
    statement = {"q": _filter(chance), "u": chance.choice(_UPDATES + _REPLACEMENTS * (not multi))}
    options = {"multi": multi, "upsert": chance.random() < 0.3} | _collation(chance)
    return {"update": "c", "updates": [statement | options]}


def _batch(chance):
    statements = [{"q": {"k": "b", "n": 1}, "u": chance.choice(_UPDATES)} for _ in range(2)]
    return {"update": "c", "updates": statements}


def _delete(chance):
    return {
        "delete": "c",
        "deletes": [{"q": _filter(chance), "limit": chance.randrange(2)} | _collation(chance)],
    }


def _find_and_modify(chance):
    change = {"update": chance.choice(_UPDATES + _REPLACEMENTS), "upsert": chance.random() < 0.3}
    change = {"remove": True} if chance.random() < 0.15 else change
    return {"findAndModify": "c", "query": _filter(chance)} | change | _collation(chance)
