"""`up --show-commands`: the shell commands that make the same cluster without shardlab."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from shardlab.common.mongosh import call, literal
from shardlab.lifecycle.credentials import secret_path, user_name
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import State
from shardlab.runtimes.binaries import binaries_folder
from shardlab.runtimes.bootstrap import set_configuration, shard_address, write_concern_with_arbiters
from shardlab.topology.command_lines import AUTHORITY_FILE, CONTAINER_SECRETS, KEY_FILE
from shardlab.topology.nodes import CONFIG_SET, Node


def commands_by_hand(state: State) -> list[str]:
    """Built from what `up` itself uses: the runtime's command lines and the bootstrap's arguments."""
    lines = ["# The same by hand, on the same ports and folders. Most options only keep it small."]
    if state.runtime == "docker":
        lines.append("# Each server runs in a container of its own, with the name of its node as host name.")
    else:
        programs = state.bin_dir or binaries_folder(state.mongo_version)
        lines.append(f"PATH={shlex.quote(str(programs))}:$PATH")
    for name in state.topology.replica_sets:
        lines += _replica_set(state, name)
    if state.topology.router_nodes:
        lines += ["", "# The routers, which applications connect to.", *_routers(state)]
    return "\n".join(lines).split("\n")


def _replica_set(state: State, name: str) -> Iterator[str]:
    members = state.topology.members_of(name)
    what = "The config servers, which hold the map of the data" if name == CONFIG_SET else f"The set {name}"
    yield from ("", f"# {what}.")
    yield from (runtime_of(state).shell_command(node) for node in members)
    configuration, first = set_configuration(state.topology.plan(), name)
    yield _mongosh(state, members[first], call("rs.initiate", configuration))
    yield _mongosh(state, members[first], "while (!db.hello().isWritablePrimary) sleep(500)")
    if state.auth:
        user = f'{{"user": {literal(user_name(state))}, "pwd": passwordPrompt(), "roles": ["root"]}}'
        yield _mongosh(state, members[first], f'db.getSiblingDB("admin").createUser({user})')


def _routers(state: State) -> Iterator[str]:
    plan, router = state.topology.plan(state.leaving), state.topology.router_nodes[0]
    yield from (runtime_of(state).shell_command(node) for node in state.topology.router_nodes)
    concerns = (write_concern_with_arbiters(plan, name) for name in plan["shards"])
    if concern := next(filter(None, concerns), None):
        default = {"setDefaultRWConcern": 1, "defaultWriteConcern": concern}
        yield _mongosh(state, router, call("db.adminCommand", default))
    for name in plan["shards"]:
        adding = call("sh.addShard", shard_address(plan, name))
        if name == CONFIG_SET:
            adding = call("db.adminCommand", {"transitionFromDedicatedConfigServer": 1})
        yield _mongosh(state, router, adding)
    if state.chunk_size:
        change = ({"_id": "chunksize"}, {"$set": {"value": state.chunk_size}}, {"upsert": True})
        yield _mongosh(state, router, call('db.getSiblingDB("config").settings.updateOne', *change))


def _mongosh(state: State, node: Node, code: str) -> str:
    secrets = Path(CONTAINER_SECRETS) if state.runtime == "docker" else secret_path(state, "")
    words = ["mongosh", "--host", node.host, "--port", str(node.port)]
    words += ["--tls", "--tlsCAFile", str(secrets / AUTHORITY_FILE)] if state.tls else []
    line = shlex.join(words)
    if state.auth and node.role == "router":
        line += f" --username {shlex.quote(user_name(state))}"
    elif state.auth:  # The members' own identity works before any user exists.
        key = shlex.quote(str(secrets / KEY_FILE))
        line += f' --username __system --authenticationDatabase local --password "$(cat {key})"'
    return f"{line} --eval {shlex.quote(code)}"
