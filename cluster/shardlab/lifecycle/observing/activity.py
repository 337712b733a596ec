"""What a cluster is doing just now, asked of each node directly so that no fault can block the answer."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from bson import Timestamp
from pymongo.errors import PyMongoError

from shardlab.common.connections import Client, Document
from shardlab.common.waiting import side_by_side
from shardlab.lifecycle.deployment import access_to, runtime_of
from shardlab.lifecycle.observing.health import role_in
from shardlab.lifecycle.state import State, require_state
from shardlab.topology.nodes import CONFIG_SHARD, Node

_TIME_LIMITS = dict.fromkeys(("serverSelectionTimeoutMS", "connectTimeoutMS", "socketTimeoutMS"), 1500)
_BULKY_SECTIONS = dict.fromkeys(("wiredTiger", "tcmalloc", "locks", "opLatencies", "transactions"), 0)
_READS = ("find", "aggregate", "count", "distinct")


class NodeActivity(msgspec.Struct, kw_only=True):
    name: str
    replica_set: str | None
    # running, paused, isolated or stopped
    condition: str
    # PRIMARY, SECONDARY, ARBITER, ROUTER, RECOVERING or NO ANSWER; None unless it is running.
    role: str | None = None
    # Rates need two answers in a row. Replicated writes are not counted.
    writes_per_second: float | None = None
    reads_per_second: float | None = None
    lag_seconds: float | None = None


class ShardActivity(msgspec.Struct, frozen=True):
    shard: str
    primary: str | None
    operations_per_second: float | None
    # Ranges that it gave away since the last sample. A quick migration is never seen running.
    ranges_donated: int


class Migration(msgspec.Struct, frozen=True):
    collection: str
    source: str
    destination: str


class Activity(msgspec.Struct, frozen=True):
    name: str
    at: datetime
    nodes: list[NodeActivity]
    shards: list[ShardActivity]
    migrations: list[Migration]


@dataclass(frozen=True)
class Reading:
    """One node's answer to serverStatus."""

    taken: float
    uptime: float
    role: str
    writes: int
    reads: int
    donated: int
    migration: Migration | None


def samples(name: str, interval: float = 1.0) -> Iterator[Activity]:
    """Endless. Follows the cluster as shards come and go."""
    while True:
        state, previous = require_state(name), dict[str, Reading]()
        with ExitStack() as stack:
            access = access_to(state)
            clients = {
                node.name: stack.enter_context(access.client(node, connect=False, **_TIME_LIMITS))
                for node in state.topology.nodes
            }
            while require_state(name).topology == state.topology:
                due = time.monotonic() + interval
                activity, previous = _sample(state, clients, previous)
                yield activity
                time.sleep(max(0, due - time.monotonic()))


def rates(earlier: Reading | None, later: Reading) -> tuple[float | None, float | None]:
    """Writes and reads per second. A restart resets the counters."""
    if earlier is None or later.uptime < max(earlier.uptime, later.taken - earlier.taken):
        return None, None
    seconds = later.taken - earlier.taken
    writes, reads = later.writes - earlier.writes, later.reads - earlier.reads
    return round(writes / seconds, 1), round(reads / seconds, 1)


def _sample(
    state: State, clients: dict[str, Client], previous: dict[str, Reading]
) -> tuple[Activity, dict[str, Reading]]:
    states = runtime_of(state).states()
    running = [node for node in state.topology.nodes if states[node.name].condition == "running"]
    answers = side_by_side(lambda node: _read(node, clients[node.name]), running)
    readings = {node.name: answer for node, answer in zip(running, answers, strict=True) if answer}
    nodes = []
    for node in state.topology.nodes:
        row = NodeActivity(
            name=node.name, replica_set=node.replica_set, condition=states[node.name].condition
        )
        if reading := readings.get(node.name):
            row.role = reading.role
            row.writes_per_second, row.reads_per_second = rates(previous.get(node.name), reading)
        elif node in running:
            row.role = "NO ANSWER"
        nodes.append(row)
    sets = {name: [row for row in nodes if row.replica_set == name] for name in state.topology.replica_sets}
    side_by_side(lambda members: _measure_lag(members, clients), sets.values())
    shards = [
        _shard(name, sets[state.topology.set_of(name)], previous, readings)
        for name in state.topology.shards or sets
    ]
    migrations = [reading.migration for reading in readings.values() if reading.migration]
    return Activity(state.name, datetime.now(UTC), nodes, shards, migrations), readings


def _read(node: Node, client: Client) -> Reading | None:
    try:
        status = client.admin.command({"serverStatus": 1, **_BULKY_SECTIONS})
    except PyMongoError:
        return None
    commands = status["metrics"]["commands"]
    return Reading(
        taken=time.monotonic(),
        uptime=status["uptimeMillis"] / 1000,
        role=role_in(node, status.get("repl", {})),
        writes=sum(status["opcounters"][kind] for kind in ("insert", "update", "delete")),
        reads=sum(commands.get(name, {}).get("total", 0) for name in _READS),
        donated=status.get("shardingStatistics", {}).get("countDonorMoveChunkCommitted", 0),
        migration=_donation(node, status.get("sharding", {}).get("migrations")),
    )


def _donation(node: Node, moving: Document | None) -> Migration | None:
    """Both ends report a migration. Only the donor's word is taken, so that it is listed once."""
    shard = CONFIG_SHARD if node.role == "config" else str(node.replica_set)
    if not moving or moving["destination"] == shard:
        return None
    return Migration(moving["collection"], shard, moving["destination"])


def _measure_lag(members: list[NodeActivity], clients: dict[str, Client]) -> None:
    """Lag is the age of the oldest write that a secondary lacks.

    The usual difference of last writes would show an idle set's whole silence as lag when a write ends it.
    Each member speaks for itself, the primary first, because its view of the others can be seconds old.
    """

    def progress(member: NodeActivity) -> tuple[Timestamp, datetime]:
        status = clients[member.name].admin.command("replSetGetStatus")
        return status["optimes"]["appliedOpTime"]["ts"], status["date"]

    primary = next((member for member in members if member.role == "PRIMARY"), None)
    secondaries = [member for member in members if member.role == "SECONDARY"]
    if primary and secondaries:
        oplog = clients[primary.name].local["oplog.rs"]
        with suppress(PyMongoError):
            newest, now = progress(primary)
            for member in secondaries:
                applied, _ = progress(member)
                lacking = oplog.find_one({"ts": {"$gt": applied}}, ["wall"]) if applied < newest else None
                member.lag_seconds = max(0.0, (now - lacking["wall"]).total_seconds()) if lacking else 0.0


def _shard(
    name: str, members: list[NodeActivity], previous: dict[str, Reading], readings: dict[str, Reading]
) -> ShardActivity:
    measured = [member for member in members if member.writes_per_second is not None]
    operations = sum((node.writes_per_second or 0) + (node.reads_per_second or 0) for node in measured)
    return ShardActivity(
        shard=name,
        primary=next((member.name for member in members if member.role == "PRIMARY"), None),
        operations_per_second=round(operations, 1) if measured else None,
        ranges_donated=sum(readings[node.name].donated - previous[node.name].donated for node in measured),
    )
