"""What single kinds of operation cost the shards, from which the constants of the measure come.

No application is run here, so that the applications can disagree with the constants.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from random import Random
from statistics import median

from benchmarks.figures import Figures
from shardlab import Cluster
from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.harness.work_meter import WorkMeter, stop_debug_spills
from shardlab.progress import Progress
from shardlab.sharding.chunks import spread

_SHARDS, _EACH, _REQUESTS = 4, 5000, 400
_DOCUMENTS = _SHARDS * _EACH
_FEW, _MANY, _SCANNED, _JOINED = 40, 200, 2000, 10


def probes(runs: int, progress: Progress) -> Figures:
    figures = Figures("The shards' CPU time for one request, on four one-member shards")
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster.start(runtime="native", profile="ci", shards=_SHARDS))
        client = stack.enter_context(cluster.client())
        meter = WorkMeter(cluster, stack)
        stop_debug_spills(*meter.shards)
        _load(cluster, client)
        requests = _requests(client, Random(1)) | _long_reads(client)
        for _ in range(runs):
            meter.rest()
            for name, request in requests.items():
                progress.say(name)
                spent = meter.spent_on(partial(_repeat, request)).shards
                figures.record(name, {"µs": 1e6 * sum(spent) / _REQUESTS, "busiest": max(spent) / sum(spent)})
            figures.record("read, by cpuNanos", {"µs": _logged(meter.shards, requests["read"])})
    return figures


def _repeat(request: Callable[[], object]) -> None:
    for _ in range(_REQUESTS):
        request()


def _logged(shards: Sequence[Client], request: Callable[[], object]) -> float:
    for shard in shards:
        shard.probes.command("profile", 2)
    _repeat(request)
    for shard in shards:
        shard.probes.command("profile", 0)
    reads = (each for shard in shards for each in shard.probes.system.profile.find({"op": "query"}))
    return float(median(each["cpuNanos"] for each in reads)) / 1000


def _document(number: int) -> Document:
    return {"k": number, "other": number, "far": (number + _EACH) % _DOCUMENTS, "n": 0, "text": "x" * 200}


def _load(cluster: Cluster, client: Client) -> None:
    for name in ("sharded", "indexed", "batched", "plain", "plain_batched"):
        documents = client.probes[name]
        documents.create_index("k")
        for field in ("other", *(f"more{each}" for each in range(4 * (name == "indexed")))):
            documents.create_index(field)
        if not name.startswith("plain"):
            cluster.shard(documents.full_name, "k:1")
            spread(client, Namespace("probes", name), [{"k": _EACH * part} for part in range(1, _SHARDS)])
        documents.insert_many(map(_document, range(_DOCUMENTS)))
    cluster.shard("probes.hashed", "k:hashed")
    client.probes.hashed.create_index("other")
    client.probes.hashed.insert_many(map(_document, range(_DOCUMENTS)), ordered=False)
    client.probes.create_collection("view", viewOn="sharded", pipeline=[])
    client.probes.create_collection("plain_view", viewOn="plain", pipeline=[])
    client.probes.small.insert_many(map(_document, range(_SCANNED)))


def _long_reads(client: Client) -> dict[str, Callable[[], object]]:
    """By an index that lacks the key. The difference of the two lengths is what the documents cost."""
    total = {"$group": {"_id": "$n", "mean": {"$avg": "$far"}}}
    kinds: dict[str, Callable[[Documents, Document], object]] = {
        "count": lambda documents, query: documents.count_documents(query),
        "list": lambda documents, query: list(documents.find(query, batch_size=2 * _SCANNED)),
        "mean": lambda documents, query: list(documents.aggregate([{"$match": query}, total])),
    }
    return {
        f"{kind} of {length}, {name}": partial(read, client.probes[name], {"other": {"$lt": length}})
        for kind, read in kinds.items()
        for name in ("plain", "sharded", "hashed")
        for length in (_FEW, _FEW + _SCANNED)
    }


def _requests(client: Client, random: Random) -> dict[str, Callable[[], object]]:
    database, new = client.probes, count(_DOCUMENTS)
    sharded, change = database.sharded, {"$inc": {"n": 1}}
    total = {"_id": None, "n": {"$sum": "$n"}}

    def on(shard: int) -> int:
        return shard * _EACH + random.randrange(_EACH - _MANY)

    def anywhere() -> int:
        return random.randrange(_DOCUMENTS)

    def span(length: int) -> Document:
        return {"k": {"$gte": (start := on(1)), "$lt": start + length}}

    def scattered() -> list[Document]:
        return [_document(anywhere()) for _ in range(20)]

    def transaction(writes: tuple[int, ...], reads: tuple[int, ...] = (), by: str = "k") -> None:
        with client.start_session() as session, session.start_transaction():
            for shard in writes:
                sharded.update_one({"k": on(shard)}, change, session=session)
            for shard in reads:
                sharded.find_one({by: on(shard)}, session=session)

    def join(outer: str, inner: str, documents: int, field: str = "other") -> object:
        lookup = {"from": inner, "localField": field, "foreignField": "k", "as": "found"}
        return list(database[outer].aggregate([{"$match": span(documents)}, {"$lookup": lookup}]))

    return {
        "read": lambda: sharded.find_one({"k": on(0)}),
        "read, unsharded": lambda: database.plain.find_one({"k": anywhere()}),
        "read, on any shard": lambda: sharded.find_one({"k": anywhere()}),
        "read through a view, unsharded": lambda: database.plain_view.find_one({"k": anywhere()}),
        "read through a view, on any shard": lambda: database.view.find_one({"k": anywhere()}),
        "update, unsharded": lambda: database.plain.update_one({"k": anywhere()}, change),
        "update, on any shard": lambda: sharded.update_one({"k": anywhere()}, change),
        "4 updates, any 1 shard": lambda: transaction((random.randrange(_SHARDS),) * 4),
        "2 updates, 2 reads to every shard": lambda: transaction((0, 0), (0, 0), "other"),
        "read, to every shard": lambda: list(sharded.find({"other": on(0)})),
        f"read of {_MANY}": lambda: list(sharded.find(span(_MANY), batch_size=2 * _MANY)),
        f"scan of {_SCANNED}": lambda: list(database.small.find({"n": -1})),
        f"group of {_MANY}": lambda: list(sharded.aggregate([{"$match": span(_MANY)}, {"$group": total}])),
        "update": lambda: sharded.update_one({"k": on(0)}, change),
        "update without the key": lambda: sharded.update_one({"other": on(0)}, change),
        "insert": lambda: sharded.insert_one(_document(next(new))),
        "insert of 20": lambda: sharded.insert_many([_document(next(new)) for _ in range(20)]),
        "insert of 20, four more indexes": lambda: database.indexed.insert_many(
            [_document(next(new)) for _ in range(20)]
        ),
        "insert of 20, on any shards": lambda: database.batched.insert_many(scattered(), ordered=False),
        "insert of 20, on any shards, ordered": lambda: database.batched.insert_many(scattered()),
        "insert of 20, the same unsharded": lambda: database.plain_batched.insert_many(scattered()),
        "2 updates, 1 shard": lambda: transaction((0, 0)),
        "4 updates, 1 shard": lambda: transaction((0, 0, 0, 0)),
        "4 updates, 2 shards": lambda: transaction((0, 0, 1, 1)),
        "4 updates, 4 shards": lambda: transaction((0, 1, 2, 3)),
        "2 updates, 2 reads, 1 shard": lambda: transaction((0, 0), (0, 0)),
        "2 updates, 2 reads elsewhere": lambda: transaction((0, 0), (1, 1)),
        "join of 1, unsharded": lambda: join("plain", "plain", 1),
        f"join of {_JOINED}, unsharded": lambda: join("plain", "plain", _JOINED),
        "join of 1, sharded to unsharded": lambda: join("sharded", "plain", 1),
        f"join of {_JOINED}, sharded to unsharded": lambda: join("sharded", "plain", _JOINED),
        "join of 1, sharded": lambda: join("sharded", "indexed", 1),
        f"join of {_JOINED}, sharded": lambda: join("sharded", "indexed", _JOINED),
        "join of 1, to another shard": lambda: join("sharded", "indexed", 1, "far"),
        f"join of {_JOINED}, to another shard": lambda: join("sharded", "indexed", _JOINED, "far"),
    }
