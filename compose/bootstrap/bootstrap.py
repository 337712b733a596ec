"""From running servers to a ready cluster. Every step looks before it acts, so it can be run again.

This one file needs only pymongo. `shardlab up` imports it, and a one-shot container runs a copy:

    python bootstrap.py PLAN

PLAN is JSON. A member is its entry in the replica set's configuration, and `chunk_size` is optional:

    {"replica_sets": {"configRS": {"config-a": {"host": "config-a:27019"}},
                      "shard1": {"shard1-a": {"host": "shard1-a:27018"}}},
     "config_set": "configRS", "shards": ["shard1"], "routers": {"mongos1": "mongos1:27017"}, "chunk_size": 1}

A lone replica set has no shards and no routers. If `shards` lists the config set, it is a config shard.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import pymongo
from pymongo.errors import OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

Document = dict[str, Any]
Client = pymongo.MongoClient[Document]

_NOT_YET_INITIALIZED = 94
_MAJORITY = {"w": "majority"}
_CALL_SECONDS = 20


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
    _failures: list[BaseException] = field(default_factory=list, init=False)
    # 8.3 refuses two addShard commands at once.
    _registering: threading.Lock = field(default_factory=threading.Lock, init=False)

    def run(self) -> str:
        """Return the servers' version once the cluster is ready."""
        with ExitStack() as stack:
            for name in self.endpoints:
                self._clients[name] = stack.enter_context(self.connect(name))
            self._bring_up_all()
            if not self.plan["routers"]:
                return str(next(iter(self._clients.values())).server_info()["version"])
            for router in self.plan["routers"]:
                self._await_majority_write(router)
            if size := self.plan.get("chunk_size"):
                set_chunk_size(self._router(), size)
            return str(self._router().server_info()["version"])

    def _bring_up_all(self) -> None:
        def guarded(replica_set: str) -> None:
            try:
                self._bring_up(replica_set)
            except Exception as error:
                self._failures.append(error)

        with ThreadPoolExecutor(len(self.plan["replica_sets"])) as pool:
            try:
                list(pool.map(guarded, self.plan["replica_sets"]))
            except BaseException as interrupt:  # Ctrl-C reaches only this thread.
                self._failures.append(interrupt)
        if self._failures:
            raise self._failures[0]

    def _bring_up(self, name: str) -> None:
        is_config = name == self.plan["config_set"]
        members = [self._clients[member] for member in self.plan["replica_sets"][name]]
        if not is_config:
            self.start_shard(name)
        for member in self.plan["replica_sets"][name]:
            self._await_listening(member)
        self._wait(lambda: self._initiate(name, members), f"{name} to be initiated")
        self._wait(lambda: _elect(members), f"{name} to elect a primary")
        if is_config:
            self._wait(lambda: _can_serve_routers(members), f"{name} to create its signing keys")
            self.start_routers()
            self._ensure_administrator(name, members)
        if name in self.plan["shards"]:
            self._await_listening(next(iter(self.plan["routers"])))
            with self._registering:
                self._wait(lambda: self._register(name), f"{name} to be added as a shard")
        self._wait(lambda: _has_settled(members), f"every other member of {name} to be SECONDARY")
        if not is_config:
            self._ensure_administrator(name, members)
        if not self.plan["routers"]:
            self._wait(lambda: _writes_to_majority(_elect(members)), f"a majority write on {name}")
        self.say(f"{name} is ready")

    def _initiate(self, name: str, members: list[Client]) -> bool:
        if any(map(_has_configuration, members)):
            return True
        if name in self.established:
            raise BootstrapError(
                f"No member of {name} has its data any more: its folders or volumes were removed. "
                "Restore a snapshot, or destroy the cluster and start again."
            )
        configuration, first = set_configuration(self.plan, name)
        members[first].admin.command("replSetInitiate", configuration)
        return True

    def _register(self, name: str) -> bool:
        router = self._router()
        if name == self.plan["config_set"]:
            if not router.config.shards.find_one({"_id": "config"}):
                router.admin.command("transitionFromDedicatedConfigServer")
        elif not router.config.shards.find_one({"_id": name}):
            if concern := write_concern_with_arbiters(self.plan, name):
                self._set_default_write_concern(concern)
            router.admin.command("addShard", shard_address(self.plan, name), name=name)
        return True

    def _set_default_write_concern(self, concern: Document) -> None:
        """addShard refuses a set whose own default is w: 1 until the cluster has a default."""
        admin = self._router().admin
        if admin.command("getDefaultRWConcern").get("defaultWriteConcernSource") != "global":
            admin.command("setDefaultRWConcern", defaultWriteConcern=concern)
            chosen = concern["w"]
            self.say(
                f"The default write concern is now w: {chosen}, as MongoDB gives a set with these arbiters"
            )

    def _ensure_administrator(self, name: str, members: list[Client]) -> None:
        """The config servers' user is the whole cluster's; a shard's is for direct connections to it."""
        if login := self.administrator:
            self._wait(lambda: _ensure_user(_elect(members), *login), f"{name} to create its user")

    def _await_majority_write(self, router: str) -> None:
        self._await_listening(router)
        client = self._clients[router]
        if self.plan["shards"]:
            self._wait(lambda: _writes_to_majority(client), f"a majority write through {router}")
        else:
            self._wait(lambda: client.admin.command("listShards"), f"{router} to reach the config servers")

    def _router(self) -> Client:
        return self._clients[next(iter(self.plan["routers"]))]

    def _await_listening(self, node: str) -> None:
        self._wait(lambda: _is_listening(self.endpoints[node]), f"{node} to listen")

    def _wait(self, probe: Callable[[], object], what: str) -> None:
        # Large clusters on few cores are slow for good reason.
        seconds = 90 + 5 * len(self._clients)
        deadline = time.monotonic() + seconds
        while not self._failures:
            answer = ""
            try:
                with pymongo.timeout(_CALL_SECONDS):
                    if probe():
                        return
            except PyMongoError as error:
                answer = " Last answer: " + str(error).partition(", full error:")[0]
            self.check_alive()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Gave up after {seconds} s waiting for {what}.{answer}")
            # Each set polls by itself, and together they must leave the processor to the servers.
            time.sleep(max(0.05, 0.015 * len(self.plan["replica_sets"])))
        raise BootstrapError("Another step has failed, or the user has interrupted.")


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


def set_chunk_size(router: Client, megabytes: int) -> None:
    with pymongo.timeout(_CALL_SECONDS):
        router.config.settings.update_one({"_id": "chunksize"}, {"$set": {"value": megabytes}}, upsert=True)


def _is_listening(endpoint: tuple[str, int]) -> bool:
    """Cheaper than a client, which after a refusal waits half a second before it asks again."""
    try:
        with socket.create_connection(endpoint, timeout=1) as connection:
            # Docker's port proxy accepts for a server that is not there yet, then hangs up.
            connection.settimeout(0.02)
            try:
                return bool(connection.recv(1))
            except TimeoutError:
                return True
    except OSError:
        return False


def _has_configuration(client: Client) -> bool:
    try:
        client.admin.command("replSetGetConfig")
    except OperationFailure as error:
        if error.code != _NOT_YET_INITIALIZED:
            raise
        # A restarted member listens a moment before it has loaded its configuration.
        return client.local["system.replset"].find_one() is not None
    return True


def _elect(members: list[Client]) -> Client | None:
    """Return the primary. If there is none, call an election now and not after the 10 s timeout."""
    answers = [(client, client.admin.command("hello")) for client in members]
    for client, hello in answers:
        if hello["isWritablePrimary"]:
            return client
    # An elected member names itself while it still catches up.
    if any("primary" in hello and hello["primary"] == hello["me"] for _, hello in answers):
        return None
    if candidates := [(client, hello) for client, hello in answers if _may_stand(hello)]:
        freshest, _ = max(candidates, key=lambda candidate: _last_write(candidate[1]))
        if len(members) > 1:  # A lone member elects itself.
            freshest.admin.command("replSetFreeze", 0)
            freshest.admin.command("replSetStepUp")
    return None


def _may_stand(hello: Document) -> bool:
    return bool(hello.get("secondary")) and not (hello.get("passive") or hello.get("hidden"))


def _last_write(hello: Document) -> tuple[int, int, int]:
    position = hello["lastWrite"]["opTime"]
    return position["t"], position["ts"].time, position["ts"].inc


def _can_serve_routers(members: list[Client]) -> bool:
    primary = _elect(members)
    if primary is None:
        return False
    keys = primary.admin.get_collection("system.keys", read_concern=ReadConcern("majority"))
    return keys.find_one() is not None


def _has_settled(members: list[Client]) -> bool:
    primary = _elect(members)
    if primary is None:
        return False
    seen = primary.admin.command("replSetGetStatus")["members"]
    if sum(member["stateStr"] in ("SECONDARY", "ARBITER") for member in seen) < len(members) - 1:
        return False
    entries = primary.admin.command("replSetGetConfig")["config"]["members"]
    priorities = {entry["host"]: entry["priority"] for entry in entries}
    hellos = [(client, client.admin.command("hello")) for client in members]
    for client, hello in hellos:
        if client is not primary and not hello.get("arbiterOnly"):
            # Refused unless it is a secondary; lifts the ban on standing that follows a step-down.
            client.admin.command("replSetFreeze", 0)
    # The member of the highest priority would otherwise take over some seconds after `up` has returned.
    favourite, _ = max(hellos, key=lambda each: (priorities[each[1]["me"]], each[0] is primary))
    if favourite is not primary:
        favourite.admin.command("replSetStepUp")
    return favourite is primary


def _writes_to_majority(client: Client | None) -> bool:
    """An oplog note reaches every shard and leaves nothing among the user's databases."""
    note = {"appendOplogNote": 1, "data": {"shardlab": "ready"}, "writeConcern": _MAJORITY}
    return client is not None and "writeConcernError" not in client.admin.command(note)


def _ensure_user(client: Client | None, user: str, password: str) -> bool:
    if client is None:
        return False
    if not client.admin.command("usersInfo", user)["users"]:
        client.admin.command("createUser", user, pwd=password, roles=["root"], writeConcern=_MAJORITY)
    return True


def main(plan_text: str, *options: str) -> None:
    """With --compose, a host name that is unknown means a server that has ended.

    For auth, SHARDLAB_KEY holds the members' key, and SHARDLAB_PASSWORD the password to give `admin`.
    """
    plan = json.loads(plan_text)
    members = {name: one["host"] for each in plan["replica_sets"].values() for name, one in each.items()}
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
        return pymongo.MongoClient(*endpoints[name], **options)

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
# Written by shardlab (compose file), checksum 6a16b774ad26f597
