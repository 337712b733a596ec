"""A replica set becomes the first shard of a cluster, by MongoDB's procedure. Each step can be repeated."""

import dataclasses
import time

import msgspec
from msgspec.structs import replace
from pymongo import WriteConcern

from shardlab.errors import ShardlabError
from shardlab.lifecycle.credentials import connection_string, user_name
from shardlab.lifecycle.deployment import access_to, runtime_of
from shardlab.lifecycle.faults.elections import await_primary
from shardlab.lifecycle.migration.rolling import roll
from shardlab.lifecycle.starting.ports import save_with_ports
from shardlab.lifecycle.starting.startup import make_ready
from shardlab.lifecycle.state import State, locked, require_state, save_state
from shardlab.progress import SILENT, Progress
from shardlab.topology.nodes import CONFIG_SET, new_members, new_routers
from shardlab.topology.spec import Spec

_MAJORITY = WriteConcern("majority", wtimeout=60_000)
_SETTING_MILLISECONDS = 120_000
_COMPATIBILITY = {"_id": "featureCompatibilityVersion"}
_DEFAULTS = ("defaultReadConcern", "defaultWriteConcern")


class ConversionResult(msgspec.Struct, frozen=True, kw_only=True):
    cluster: str
    changed: bool
    shard: str
    uri: str  # The password is masked.
    users: int  # Copied to the config servers.
    seconds: float


def convert(name: str, wanted: Spec, progress: Progress = SILENT) -> ConversionResult:
    """`wanted` gives the numbers of config servers and routers."""
    began = time.monotonic()
    with locked(name, progress):
        state = require_state(name)
        changed, users = state.served.kind == "replica-set", 0
        if state.unfinished_migration and not state.converting:
            raise ShardlabError(state.unfinished_migration)
        if changed:
            if state.converting and _is_running(state):
                # Members that are a shard already are added as soon as the cluster is made ready.
                _copy_settings(state, progress)
            state = make_ready(state, progress)
            if not state.converting:
                state = _add_config_servers_and_routers(state, wanted, progress)
            shard = state.topology.replica_sets[-1]
            users = _copy_users(state, shard, progress)
            _copy_settings(state, progress)
            members = [node for node in state.topology.members_of(shard) if node.role != "shard"]
            as_shard = [dataclasses.replace(node, role="shard") for node in members]
            state = roll(state, as_shard, lambda node: "with --shardsvr", progress)
            progress.say(f"Adding {shard} as the first shard")
            state = save_state(replace(make_ready(state), converting=False))
        return ConversionResult(
            cluster=name,
            changed=changed,
            shard=state.topology.shards[0],
            uri=connection_string(state, reveal=False),
            users=users,
            seconds=round(time.monotonic() - began, 1),
        )


def _add_config_servers_and_routers(state: State, wanted: Spec, progress: Progress) -> State:
    config_members = wanted.config_members or (3 if state.topology.members >= 3 else 1)
    nodes = new_members(CONFIG_SET, "config", config_members) + new_routers(wanted.routers or 1)
    progress.say("Starting the config servers and routers")
    topology = state.topology.with_nodes(nodes)
    return make_ready(
        save_with_ports(replace(state, topology=topology, joining=(CONFIG_SET,), converting=True))
    )


def _is_running(state: State) -> bool:
    nodes = runtime_of(state).states().values()
    return not state.joining and all(node.condition == "running" for node in nodes)


def _copy_settings(state: State, progress: Progress) -> None:
    """addShard would raise the set's feature compatibility to the cluster's, and refuse other defaults."""
    access, shard = access_to(state), state.topology.replica_sets[-1]
    with (
        access.client(await_primary(state, shard)) as source,
        access.client(state.topology.router_nodes[0], timeoutMS=_SETTING_MILLISECONDS) as router,
    ):
        own, clusters = (
            server.admin["system.version"].find_one(_COMPATIBILITY) or {} for server in (source, router)
        )
        if own["version"] != clusters["version"] or "targetVersion" in clusters:
            progress.say(f"Keeping the feature compatibility version at {own['version']}")
            router.admin.command("setFeatureCompatibilityVersion", own["version"], confirm=True)
        # getDefaultRWConcern is refused once the member is a shard, but the document stays.
        stored = source.config.settings.find_one({"_id": "ReadWriteConcernDefaults"}) or {}
        if defaults := {name: stored[name] for name in _DEFAULTS if stored.get(name)}:
            router.admin.command("setDefaultRWConcern", **defaults)


def _copy_users(state: State, shard: str, progress: Progress) -> int:
    """A cluster's users live on its config servers. The stored documents carry the passwords' hashes."""
    access = access_to(state)
    with (
        access.client(await_primary(state, shard)) as source,
        access.client(await_primary(state, CONFIG_SET)) as config,
    ):
        for name in ("system.roles", "system.users"):
            copies = config.admin.get_collection(name, write_concern=_MAJORITY)
            # The lab's own user is there already, and a copy's other id would end its sessions.
            for document in source.admin[name].find({"_id": {"$ne": f"admin.{user_name(state)}"}}):
                copies.replace_one({"_id": document["_id"]}, document, upsert=True)
        count = source.admin["system.users"].count_documents({})
    if count:
        progress.say("Copied the users and roles to the config servers")
    return count
