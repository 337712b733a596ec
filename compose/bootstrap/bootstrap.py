"""From running servers to a ready cluster. Every step looks before it acts, so it can be run again.

This one file needs only pymongo. `shardlab up` imports it, and a one-shot container runs a copy:

    python bootstrap.py PLAN

PLAN is JSON. A member is its entry in the replica set's configuration, and `chunk_size` is optional:

    {"replica_sets": {"configRS": {"config-a": {"host": "config-a:27019"}},
                      "shard1": {"shard1-a": {"host": "shard1-a:27018"}}},
     "config_set": "configRS", "shards": ["shard1"], "routers": {"mongos1": "mongos1:27017"}, "chunk_size": 1}

A lone replica set has no shards and no routers. If `shards` lists the config set, it is a config shard.
"""

import asyncio
import json
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import pymongo
from pymongo.errors import OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

Document = dict[str, Any]
# The plain client runs two threads for each node, and at exit Python waits half a second for them.
Client = pymongo.AsyncMongoClient[Document]

_NOT_YET_INITIALIZED = 94
_MAJORITY = {"w": "majority"}
_CALL_SECONDS = 20
_LIVENESS_SECONDS = 0.3
# A new set commits nothing until a heartbeat has told the primary that a secondary has synced. So it begins
# with quick heartbeats, and gets MongoDB's own, every 2 s, once it is ready.
_QUICK_HEARTBEATS = {"heartbeatIntervalMillis": 200}
_USUAL_HEARTBEATS = {"heartbeatIntervalMillis": 2000}


class BootstrapError(Exception):
    """Says why the cluster cannot become ready."""


@dataclass
class Bootstrap:
    plan: Document
    # By a node's name: a client that has not connected yet, and the host and port that it will use.
    connect: Callable[[str], Client]
    endpoints: Mapping[str, tuple[str, int]]
    say: Callable[[str], None]
    # Raises if a server has died.
    check_alive: Callable[[], None] = lambda: None
    start_shard: Callable[[str], None] = lambda shard: None
    # Called at once if the config servers can already serve a router, which otherwise backs off for seconds.
    start_routers: Callable[[], None] = lambda: None
    # Sets known to hold data. Initiating one again would hide that its data is gone.
    established: Collection[str] = ()
    # The name and password of a user to create.
    administrator: tuple[str, str] | None = None
    _clients: dict[str, Client] = field(default_factory=dict, init=False)
    _listening: set[str] = field(default_factory=set, init=False)
    _next_look: float = field(default=0, init=False)
    _failures: list[BaseException] = field(default_factory=list, init=False)
    # 8.3 refuses two addShard commands at once.
    _registering: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    def run(self) -> str:
        """Return the servers' version once the cluster is ready."""
        # In a thread, since the caller's may have an event loop of its own.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(asyncio.run, self._run()).result()
            except BaseException as interrupt:  # Ctrl-C reaches only this thread.
                self._failures.append(interrupt)
                raise

    async def _run(self) -> str:
        async with AsyncExitStack() as stack:
            for name in self.endpoints:
                self._clients[name] = await stack.enter_async_context(self.connect(name))
            await asyncio.gather(*map(self._try_to_bring_up, self.plan["replica_sets"]))
            if self._failures:
                raise self._failures[0]
            for router in self.plan["routers"]:
                await self._await_majority_write(router)
            if size := self.plan.get("chunk_size"):
                await self._wait(lambda: _set_chunk_size(self._router(), size), "the chunk size to be set")
            asked = self._router() if self.plan["routers"] else next(iter(self._clients.values()))
            return str((await asked.server_info())["version"])

    async def _try_to_bring_up(self, name: str) -> None:
        try:
            await self._bring_up(name)
        except Exception as error:
            self._failures.append(error)

    async def _bring_up(self, name: str) -> None:
        is_config = name == self.plan["config_set"]
        members = [self._clients[member] for member in self.plan["replica_sets"][name]]
        if not is_config:
            await asyncio.to_thread(self.start_shard, name)
        for member in self.plan["replica_sets"][name]:
            await self._await_listening(member)
        await self._wait(lambda: self._initiate(name, members), f"{name} to be initiated")
        await self._wait(lambda: _elect(members), f"{name} to elect a primary")
        if is_config:
            await self._wait(lambda: _can_serve_routers(members), f"{name} to create its signing keys")
            await asyncio.to_thread(self.start_routers)
            await self._ensure_administrator(name, members)
        if name in self.plan["shards"]:
            async with self._registering:
                await self._await_listening(next(iter(self.plan["routers"])))
                await self._wait(lambda: self._register(name), f"{name} to be added as a shard")
        await self._wait(lambda: _has_settled(members), f"every other member of {name} to be SECONDARY")
        if name not in self.established:
            await self._wait(lambda: _end_quick_heartbeats(members), f"{name} to slow its heartbeats")
        if not is_config:
            await self._ensure_administrator(name, members)
        if not self.plan["routers"]:
            await self._wait(lambda: _primary_writes_to_majority(members), f"a majority write on {name}")
        self.say(f"{name} is ready")

    async def _initiate(self, name: str, members: list[Client]) -> bool:
        for member in members:
            if await _has_configuration(member):
                return True
        if name in self.established:
            raise BootstrapError(
                f"No member of {name} has its data any more: its folders or volumes were removed. "
                "Restore a snapshot, or destroy the cluster and start again."
            )
        configuration, first = set_configuration(self.plan, name)
        if len(members) > 1:
            configuration["settings"] = _QUICK_HEARTBEATS
        await members[first].admin.command("replSetInitiate", configuration)
        return True

    async def _register(self, name: str) -> bool:
        router = self._router()
        if name == self.plan["config_set"]:
            if not await router.config.shards.find_one({"_id": "config"}):
                await router.admin.command("transitionFromDedicatedConfigServer")
        elif not await router.config.shards.find_one({"_id": name}):
            if concern := write_concern_with_arbiters(self.plan, name):
                await self._set_default_write_concern(concern)
            await router.admin.command("addShard", shard_address(self.plan, name), name=name)
        return True

    async def _set_default_write_concern(self, concern: Document) -> None:
        """addShard refuses a set whose own default is w: 1 until the cluster has a default."""
        admin = self._router().admin
        if (await admin.command("getDefaultRWConcern")).get("defaultWriteConcernSource") != "global":
            await admin.command("setDefaultRWConcern", defaultWriteConcern=concern)
            chosen = concern["w"]
            self.say(
                f"The default write concern is now w: {chosen}, as MongoDB gives a set with these arbiters"
            )

    async def _ensure_administrator(self, name: str, members: list[Client]) -> None:
        """The config servers' user is the whole cluster's; a shard's is for direct connections to it."""
        if login := self.administrator:
            await self._wait(lambda: _ensure_user(members, *login), f"{name} to create its user")

    async def _await_majority_write(self, router: str) -> None:
        await self._await_listening(router)
        client = self._clients[router]
        if self.plan["shards"]:
            await self._wait(lambda: _writes_to_majority(client), f"a majority write through {router}")
        else:
            await self._wait(
                lambda: client.admin.command("listShards"), f"{router} to reach the config servers"
            )

    def _router(self) -> Client:
        return self._clients[next(iter(self.plan["routers"]))]

    async def _await_listening(self, node: str) -> None:
        if node not in self._listening:
            await self._wait(lambda: _is_listening(self.endpoints[node]), f"{node} to listen")
            self._listening.add(node)

    async def _wait(self, probe: Callable[[], Awaitable[object]], what: str) -> None:
        # Large clusters on few cores are slow for good reason.
        seconds = 90 + 5 * len(self._clients)
        deadline = time.monotonic() + seconds
        while not self._failures:
            answer = ""
            try:
                with pymongo.timeout(_CALL_SECONDS):
                    if await probe():
                        return
            except PyMongoError as error:
                answer = " Last answer: " + str(error).partition(", full error:")[0]
            await self._check_alive_now_and_then()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Gave up after {seconds} s waiting for {what}.{answer}")
            # Each set polls by itself, and together they must leave the processor to the servers.
            await asyncio.sleep(max(0.05, 0.015 * len(self.plan["replica_sets"])))
        raise BootstrapError("Another step has failed, or the user has interrupted.")

    async def _check_alive_now_and_then(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = math.inf
            await asyncio.to_thread(self.check_alive)
            self._next_look = time.monotonic() + _LIVENESS_SECONDS


def set_configuration(plan: Document, name: str) -> tuple[Document, int]:
    """What a replica set is initiated with, and the number of the member to ask."""
    entries = [{"_id": at, **entry} for at, entry in enumerate(plan["replica_sets"][name].values())]
    first = max(entries, key=lambda entry: 0 if entry.get("arbiterOnly") else entry.get("priority", 1))
    return {"_id": name, "configsvr": name == plan["config_set"], "members": entries}, first["_id"]


def shard_address(plan: Document, name: str) -> str:
    entries = plan["replica_sets"][name].values()
    seeds = (entry["host"] for entry in entries if not (entry.get("hidden") or entry.get("arbiterOnly")))
    return f"{name}/{','.join(seeds)}"


def write_concern_with_arbiters(plan: Document, name: str) -> Document | None:
    """MongoDB's own default for this set. None if it has no arbiter."""
    voters = [entry for entry in plan["replica_sets"][name].values() if entry.get("votes", 1)]
    with_data = sum(not entry.get("arbiterOnly") for entry in voters)
    if with_data == len(voters):
        return None
    return {"w": "majority" if with_data > len(voters) // 2 + 1 else 1}


async def _set_chunk_size(router: Client, megabytes: int) -> bool:
    await router.config.settings.update_one({"_id": "chunksize"}, {"$set": {"value": megabytes}}, upsert=True)
    return True


async def _is_listening(endpoint: tuple[str, int]) -> bool:
    """Cheaper than a client, which after a refusal waits half a second before it asks again."""
    try:
        async with asyncio.timeout(1):
            reader, writer = await asyncio.open_connection(*endpoint)
    except OSError:
        return False
    try:
        # Docker's port proxy accepts for a server that is not there yet, then hangs up.
        async with asyncio.timeout(0.02):
            return bool(await reader.read(1))
    except OSError as error:
        return isinstance(error, TimeoutError)
    finally:
        writer.close()


async def _has_configuration(client: Client) -> bool:
    try:
        await client.admin.command("replSetGetConfig")
    except OperationFailure as error:
        if error.code != _NOT_YET_INITIALIZED:
            raise
        # A restarted member listens a moment before it has loaded its configuration.
        return await client.local["system.replset"].find_one() is not None
    return True


async def _elect(members: list[Client]) -> Client | None:
    """Return the primary. If there is none, call an election now and not after the 10 s timeout."""
    answers = []
    for client in members:
        if (hello := await client.admin.command("hello"))["isWritablePrimary"]:
            return client
        answers.append((client, hello))
    # An elected member names itself while it still catches up.
    if any("primary" in hello and hello["primary"] == hello["me"] for _, hello in answers):
        return None
    if candidates := [(client, hello) for client, hello in answers if _may_stand(hello)]:
        freshest, _ = max(candidates, key=lambda candidate: _last_write(candidate[1]))
        if len(members) > 1:  # A lone member elects itself.
            await freshest.admin.command("replSetFreeze", 0)
            await freshest.admin.command("replSetStepUp")
    return None


def _may_stand(hello: Document) -> bool:
    return bool(hello.get("secondary")) and not (hello.get("passive") or hello.get("hidden"))


def _last_write(hello: Document) -> tuple[int, int, int]:
    position = hello["lastWrite"]["opTime"]
    return position["t"], position["ts"].time, position["ts"].inc


async def _can_serve_routers(members: list[Client]) -> bool:
    primary = await _elect(members)
    if primary is None:
        return False
    keys = primary.admin.get_collection("system.keys", read_concern=ReadConcern("majority"))
    return await keys.find_one() is not None


async def _has_settled(members: list[Client]) -> bool:
    primary = await _elect(members)
    if primary is None:
        return False
    seen = (await primary.admin.command("replSetGetStatus"))["members"]
    if sum(member["stateStr"] in ("SECONDARY", "ARBITER") for member in seen) < len(members) - 1:
        return False
    entries = (await primary.admin.command("replSetGetConfig"))["config"]["members"]
    priorities = {entry["host"]: entry["priority"] for entry in entries}
    hellos = [(client, await client.admin.command("hello")) for client in members]
    for client, hello in hellos:
        if client is not primary and not hello.get("arbiterOnly"):
            # Refused unless it is a secondary; lifts the ban on standing that follows a step-down.
            await client.admin.command("replSetFreeze", 0)
    # The member of the highest priority would otherwise take over some seconds after `up` has returned.
    favourite, _ = max(hellos, key=lambda pair: (priorities[pair[1]["me"]], pair[0] is primary))
    if favourite is not primary:
        await favourite.admin.command("replSetStepUp")
    return favourite is primary


async def _end_quick_heartbeats(members: list[Client]) -> bool:
    if (primary := await _elect(members)) is None:
        return False
    configuration = (await primary.admin.command("replSetGetConfig"))["config"]
    if _QUICK_HEARTBEATS.items() <= configuration["settings"].items():
        configuration["settings"] |= _USUAL_HEARTBEATS
        configuration["version"] += 1
        await primary.admin.command("replSetReconfig", configuration)
    return True


async def _writes_to_majority(client: Client) -> bool:
    """An oplog note reaches every shard and leaves nothing among the user's databases."""
    note = {"appendOplogNote": 1, "data": {"shardlab": "ready"}, "writeConcern": _MAJORITY}
    return "writeConcernError" not in await client.admin.command(note)


async def _primary_writes_to_majority(members: list[Client]) -> bool:
    return (primary := await _elect(members)) is not None and await _writes_to_majority(primary)


async def _ensure_user(members: list[Client], user: str, password: str) -> bool:
    if (primary := await _elect(members)) is None:
        return False
    if not (await primary.admin.command("usersInfo", user))["users"]:
        await primary.admin.command("createUser", user, pwd=password, roles=["root"], writeConcern=_MAJORITY)
    return True


def main(plan_text: str, *options: str) -> None:
    """With --compose, a host name that is unknown means a server that has ended.

    For auth, SHARDLAB_KEY holds the members' key, and SHARDLAB_PASSWORD the password to give `admin`.
    """
    plan = json.loads(plan_text)
    members = {
        name: one["host"]
        for replica_set in plan["replica_sets"].values()
        for name, one in replica_set.items()
    }
    parts = {name: address.split(":") for name, address in (members | plan["routers"]).items()}
    endpoints = {name: (host, int(port)) for name, (host, port) in parts.items()}

    # The servers ignore white space in a key. A password's last line end comes from the file it was in.
    key = "".join(os.environ.get("SHARDLAB_KEY", "").split())
    login = ("admin", os.environ["SHARDLAB_PASSWORD"].rstrip("\r\n")) if key else None

    def connect(name: str) -> Client:
        options: Document = {"directConnection": True, "connect": False}
        if login:  # The members' own identity works before any user exists, but not on a router.
            identity = (*login, "admin") if name in plan["routers"] else ("__system", key, "local")
            options |= zip(("username", "password", "authSource"), identity, strict=True)
            options["authMechanism"] = "SCRAM-SHA-256"
        return pymongo.AsyncMongoClient(*endpoints[name], **options)

    def check_alive() -> None:
        for name, (host, _) in endpoints.items() if "--compose" in options else ():
            try:
                socket.gethostbyname(host)
            except socket.gaierror:
                raise BootstrapError(f"{name} has stopped. See why: docker compose logs {name}") from None

    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        version = Bootstrap(plan, connect, endpoints, print, check_alive, administrator=login).run()
        print(f"MongoDB {version} is ready")
    except (BootstrapError, TimeoutError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
# Written by shardlab (compose file), checksum 0d5919c3d75cd9ba
