"""The estimate of a working set, beside the least cache with which a real server seldom reads from disk."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import accumulate, count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NoReturn

from benchmarks.figures import Figures
from shardlab import Cluster
from shardlab.advisor.inputs.collections import LEAST_SAMPLE, Sampled, ServerSource
from shardlab.advisor.model.demands import demands_of, least_effort
from shardlab.advisor.model.memory import MISSED, WorkingSet, index_bytes
from shardlab.advisor.model.memory import working_set as estimated
from shardlab.common.connections import Document, Documents
from shardlab.common.waiting import wait_until
from shardlab.progress import SILENT, Progress
from shardlab.workload.reading import read_workload

Request = Callable[[Random], object]

_MB = 2**20
_DOCUMENTS, _TENANTS = 100_000, 2000
_NAME = "shop.orders"
_USED = 0.8  # WiredTiger evicts pages once so much of its cache is full.
_AMPLE_MB, _LEAST_MB, _STEP = 2048, 4, 0.85
_WARMING, _REQUESTS = 5000, 1000
_START = datetime(2025, 1, 1)


def working_set(runs: int, progress: Progress) -> Figures:
    """One run only, since it takes minutes."""
    figures = Figures("The working set in MB, as estimated and as a server needs it")
    with (
        Cluster.start(runtime="native", topology="replica-set", members=1) as server,
        server.client(w=1, timeoutMS=60_000) as client,
        ExitStack() as stack,
    ):
        orders = client.shop.orders
        _load(orders)
        sampled = _sample(orders, stack)
        on_disk = _statistics(orders)["indexSizes"]
        for index in sampled.schema.all_indexes:
            sizes = {"estimate": index_bytes(sampled, index) / _MB, "server": on_disk[index.name] / _MB}
            figures.record(f"the index {index} on disk", sizes)
        writing = _writing(orders)
        for name, request in (_reading(orders) | writing).items():  # The writes change the data.
            needed = _least_cache(orders, request, progress, writes=name in writing) * _USED
            _set_cache(orders, _AMPLE_MB)
            found = _estimate(server, orders, _sample(orders, stack), request)
            low, high = (sum(ends) / _MB for ends in zip(*found, strict=True))
            progress.say(f"{name}: {low:.1f} to {high:.1f} MB, and the server needs {needed:.1f}")
            figures.record(name, {"low": low, "server": needed, "high": high})
            figures.record(name, {"low / server": low / needed, "server / high": needed / high})
            figures.hold(name, "low / server", at_most=1)
            figures.hold(name, "server / high", at_most=1)
    return figures


def _token(number: int) -> str:
    """It is long, so that few documents make an index that is larger than the least cache."""
    return Random(number).randbytes(128).hex()


def _order(number: int) -> Document:
    random = Random(-number - 1)
    return {
        "_id": number,
        "token": _token(number),
        "tenant": random.randrange(_TENANTS),
        "created": _START + timedelta(minutes=number),
        "views": 0,
        "text": random.randbytes(350).hex(),
    }


def _load(orders: Documents) -> None:
    for first in range(0, _DOCUMENTS, 5000):
        orders.insert_many(map(_order, range(first, first + 5000)))
    orders.create_index("token", unique=True)
    orders.create_index(["tenant", "created"])
    orders.create_index("created")
    orders.database.client.admin.command("fsync")


def _reading(orders: Documents) -> dict[str, Request]:
    everything = range(_DOCUMENTS)
    scattered = Random(1).sample(everything, _DOCUMENTS // 50)
    by_popularity = Random(2).sample(everything, _DOCUMENTS)
    zipf = list(accumulate(1 / rank**1.2 for rank in range(1, _DOCUMENTS + 1)))

    def by_id(numbers: Sequence[int]) -> Request:
        return lambda random: orders.find_one({"_id": random.choice(numbers)})

    def popular(random: Random) -> int:
        return random.choices(by_popularity, cum_weights=zipf)[0]

    def of_hour(random: Random) -> object:
        start = _START + timedelta(minutes=_DOCUMENTS - random.randrange(20 * 24 * 60))
        hour = {"created": {"$gte": start, "$lt": start + timedelta(hours=1)}}
        return list(orders.find(hour, {"views": 1}))

    def of_tenant(random: Random) -> object:
        return list(orders.find({"tenant": random.randrange(_TENANTS // 20)}).sort("created", -1).limit(10))

    return {
        "any document": by_id(everything),
        "the newest 5%": by_id(everything[-_DOCUMENTS // 20 :]),
        "a scattered 2%": by_id(scattered),
        "Zipf": lambda random: orders.find_one({"_id": popular(random)}),
        "ten of a tenant": of_tenant,
        "covered": lambda random: orders.find_one(
            {"token": _token(random.choice(everything))}, {"_id": 0, "token": 1}
        ),
        "an hour of the last 20 days": of_hour,
        "Zipf by token": lambda random: orders.find_one({"token": _token(popular(random))}),
        "five ids of the oldest 40%": lambda random: list(
            orders.find({"_id": {"$in": random.sample(everything[: _DOCUMENTS * 2 // 5], 5)}})
        ),
    }


def _writing(orders: Documents) -> dict[str, Request]:
    new = map(_order, count(_DOCUMENTS))

    def view(random: Random, share: float) -> object:
        number = _DOCUMENTS - 1 - int(random.random() * share * _DOCUMENTS)
        return orders.update_one({"_id": number}, {"$inc": {"views": 1}})

    def mixed(random: Random) -> object:
        if random.random() < 0.2:
            return view(random, 0.03)
        return orders.find_one({"created": _START + timedelta(minutes=random.randrange(_DOCUMENTS // 3))})

    return {
        "updates of the newest 20%": lambda random: view(random, 0.2),
        "reads of a third, and updates": mixed,
        "updates of 200 by token": lambda random: orders.update_one(
            {"token": _token(random.randrange(0, _DOCUMENTS, _DOCUMENTS // 200))}, {"$inc": {"views": 1}}
        ),
        "inserts": lambda _: orders.insert_one(next(new)),
    }


def _sample(orders: Documents, stack: ExitStack) -> Sampled:
    source = ServerSource(orders.database.client, "the server", "shop")
    sampled = source.sample(LEAST_SAMPLE, stack, _no_scratch, SILENT)[_NAME]
    if sampled.sample:
        sampled.sample.put_in_order()
    return sampled


def _estimate(server: Cluster, orders: Documents, sampled: Sampled, request: Request) -> WorkingSet:
    (node,) = server.node_names
    admin = orders.database.client.admin
    admin.command("profile", 0, slowms=-1)
    start = len(server.logs(node))
    _send(request, 2 * _REQUESTS, Random(0))
    lines = server.logs(node)[start:]
    admin.command("profile", 0, slowms=100)
    with TemporaryDirectory() as folder:
        log = Path(folder, "mongod.log")
        log.write_text("".join(f"{line.rstrip()}\n" for line in lines))
        shapes = read_workload([log], database="shop").shapes
    demands = demands_of(shapes, {_NAME: sampled.schema}, {_NAME: sampled.documents}, least_effort)
    return estimated(sampled, demands[_NAME])


def _least_cache(orders: Documents, request: Request, progress: Progress, *, writes: bool) -> float:
    """In MB. It empties the cache, lets the workload fill it, and shrinks it until too many requests miss."""
    random = Random(1)

    def misses(megabytes: float, settling: int) -> float:
        _set_cache(orders, megabytes)
        _send(request, settling, random)
        before = _pages_read(orders)
        _send(request, _REQUESTS, random)
        missed = (_pages_read(orders) - before) / _REQUESTS
        progress.say(f"  {megabytes:.0f} MB of cache: {missed:.3f} pages read for each request")
        return missed

    _set_cache(orders, _LEAST_MB)
    if all(misses(_AMPLE_MB, _WARMING) > MISSED / 3 for _ in range(10)):
        raise AssertionError(f"The server still reads from disk with {_AMPLE_MB} MB of cache.")
    size = min(_AMPLE_MB, _cached_mb(orders) * (12 if writes else 2))
    enough = float(_AMPLE_MB)
    while size >= _LEAST_MB and misses(size, _REQUESTS // 2) <= MISSED:
        enough, size = size, size * _STEP
    return enough


def _send(request: Request, requests: int, random: Random) -> None:
    for _ in range(requests):
        request(random)


def _set_cache(orders: Documents, megabytes: float) -> None:
    setting = f"cache_size={round(megabytes * _MB)}"
    orders.database.client.admin.command("setParameter", 1, wiredTigerEngineRuntimeConfig=setting)
    wait_until(lambda: _cached_mb(orders) <= megabytes, "the cache to shrink", seconds=30)


def _cached_mb(orders: Documents) -> float:
    cache = orders.database.command("serverStatus")["wiredTiger"]["cache"]
    return float(cache["bytes currently in the cache"] / _MB)


def _pages_read(orders: Documents) -> int:
    """Of the collection and its indexes, and not of the server's own."""
    statistics = _statistics(orders)
    tables = [statistics["wiredTiger"], *statistics["indexDetails"].values()]
    return sum(table["cache"]["pages read into cache"] for table in tables)


def _statistics(orders: Documents) -> Document:
    return dict(next(orders.aggregate([{"$collStats": {"storageStats": {}}}]))["storageStats"])


def _no_scratch(name: str) -> NoReturn:
    raise AssertionError(f"Only a dump needs a scratch collection, and {name} is on a server.")
