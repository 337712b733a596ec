"""`plan` on a running lab, beside the last release: the storefront example, and many collections."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import bson
from bson import json_util

from benchmarks.beside_release import beside_the_release, running_lab, time_it
from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, run
from shardlab.progress import Progress

_FEWER, _MORE = 40, 300  # Collections.
_DOCUMENTS, _TENANTS, _ROUNDS = 1000, 400, 10
_START = datetime(2025, 1, 1, tzinfo=UTC)


def plan(runs: int, progress: Progress) -> Figures:
    figures = Figures("A plan for the storefront example, on a running native cluster")
    with TemporaryDirectory() as folder:
        run(SHARDLAB, "example", "storefront", "--out", folder)
        inputs = ["--dump", Path(folder, "storefront.archive.gz"), "--workload", Path(folder, "mongod.log")]
        beside_the_release(["plan", *inputs, "--size", "2TB"], runs, figures, progress, at_most=2)
    return figures


def many_collections(runs: int, progress: Progress) -> Figures:
    """One run only. The release takes too long for the larger number, so it is timed on the smaller."""
    figures = Figures(
        f"A plan for {_FEWER} collections of {_DOCUMENTS:,} documents with ten shapes each, and for {_MORE}"
    )
    with TemporaryDirectory() as folder:
        fewer, more = (write_inputs(Path(folder, str(count)), count) for count in (_FEWER, _MORE))
        with running_lab([SHARDLAB]) as today:
            time_it(figures, f"today, {_MORE}", [*today, "plan", *more, "--size", "2TB"], progress)
        beside_the_release(["plan", *fewer, "--size", "2TB"], 1, figures, progress, at_most=0.25)
    figures.compare(f"today, {_MORE}", "seconds", ["today"], at_most=_MORE / _FEWER)
    return figures


def write_inputs(folder: Path, collections: int) -> list[str]:
    """A dump and a log in which every collection grows, so that none is spared the search."""
    random, database, log = Random(1), folder / "dump" / "app", folder / "mongod.log"
    names = [f"things{number}" for number in range(collections)]
    database.mkdir(parents=True, exist_ok=True)
    indexes = [{"key": {"_id": 1}, "name": "_id_"}, {"key": {"tenant": 1, "number": 1}, "name": "by_number"}]
    for name in names:
        documents = (bson.encode(_document(number, random)) for number in range(_DOCUMENTS))
        (database / f"{name}.bson").write_bytes(b"".join(documents))
        (database / f"{name}.metadata.json").write_text(json_util.dumps({"indexes": indexes}))
    with log.open("w") as lines:
        for turn in range(_ROUNDS):
            for entry in _entries(names, turn, _document(random.randrange(_DOCUMENTS), random)):
                time = _START + timedelta(seconds=turn)
                line = {"t": time, "s": "I", "c": "COMMAND", "id": 51803, "ctx": "conn1", "msg": "Slow query"}
                print(json_util.dumps(line | {"attr": entry | {"durationMillis": 0}}), file=lines)
    return ["--dump", str(database.parent), "--workload", str(log)]


def _document(number: int, random: Random) -> dict[str, Any]:
    created = _START + timedelta(minutes=10 * number)
    return {
        "_id": bson.ObjectId(bson.ObjectId.from_datetime(created).binary[:4] + random.randbytes(8)),
        "tenant": random.randrange(_TENANTS),
        "number": number,
        "owner": f"user{random.randrange(2000)}",
        "kind": random.choice("abcde"),
        "created": created,
        "text": "x" * 200,
    }


def _entries(names: list[str], turn: int, document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    tenant = {"tenant": document["tenant"]}
    one = tenant | {"number": document["number"]}
    for place, name in enumerate(names):
        lookup = {
            "from": names[place - 1],
            "localField": "tenant",
            "foreignField": "tenant",
            "as": "x",
        }
        session = {"lsid": {"id": bson.Binary(bytes(16), 4)}, "txnNumber": len(names) * turn + place // 2}
        in_pairs = session | {"autocommit": False}
        commands: list[dict[str, Any]] = [
            {"find": name, "filter": one},
            {"find": name, "filter": tenant, "sort": {"created": -1}, "limit": 20},
            {"find": name, "filter": tenant | {"created": {"$gte": document["created"]}}},
            {"find": name, "filter": {"owner": document["owner"]}},
            {"count": name, "query": tenant | {"kind": document["kind"]}},
            {"aggregate": name, "pipeline": [{"$match": one}, {"$lookup": lookup}]},
            {"insert": name, "documents": [document]},
            {"update": name, "updates": [{"q": one, "u": {"$set": {"text": ""}}, "upsert": True}]},
            {"delete": name, "deletes": [{"q": one, "limit": 1}]},
            {"findAndModify": name, "query": one, "update": {"$inc": {"views": 1}}} | in_pairs,
        ]
        for command in commands:
            yield {"type": "command", "ns": f"app.{name}", "command": command | {"$db": "app"}, "nShards": 1}
        if place % 2:
            commit = {"commitTransaction": 1} | in_pairs | {"$db": "admin"}
            yield {"type": "command", "ns": "admin.$cmd", "command": commit, "nShards": 1}
