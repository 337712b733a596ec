"""Server options and members' settings: what the user asked for, and what each node gets of it. Pure."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

from shardlab.common.wording import did_you_mean
from shardlab.errors import ShardlabError
from shardlab.topology.nodes import Node, Topology

EVERY_NODE = "all"
_GROUPS = (EVERY_NODE, "mongod", "mongos", "router", "shard", "config")
_TLS = ("Mode", "CAFile", "CertificateKeyFile", "PEMKeyFile", "AllowConnectionsWithoutCertificates")
# What shardlab sets itself, or could not work with, and the flag to use in its place.
_MANAGED = {
    "--port": "--port",
    "--wiredTigerCacheSizeGB": "--cache-gb",
    "--setParameter": "--set-parameter",
    **dict.fromkeys(("--bind_ip", "--bind_ip_all"), "--bind"),
    **dict.fromkeys(("--auth", "--noauth", "--keyFile", "--transitionToAuth", "--clusterAuthMode"), "--auth"),
    **dict.fromkeys(("clusterAuthMode", "enableLocalhostAuthBypass"), "--auth"),
    **dict.fromkeys((start + end for start in ("--tls", "--ssl", "tls", "ssl") for end in _TLS), "--tls"),
    **dict.fromkeys(("--replSet", "--shardsvr", "--configsvr", "--configdb"), "--topology"),
    **dict.fromkeys(("--dbpath", "--logpath", "--syslog", "--pidfilepath", "--fork", "--nounixsocket"), ""),
    **dict.fromkeys(("--config", "-f", "--outputConfig", "--repair", "--shutdown", "--sysinfo"), ""),
    **dict.fromkeys(("--help", "-h", "--version"), ""),
}

Parameters = list[str] | dict[str, str | int | float | bool | dict[str, Any]] | str
Arguments = list[str] | str


class NodeOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """An entry of a spec's `nodes`, for a role, a replica set or one node."""

    set_parameter: Parameters | None = None
    server_arg: Arguments | None = None
    priority: Annotated[float, msgspec.Meta(ge=0, le=1000)] | None = None
    votes: Annotated[int, msgspec.Meta(ge=0, le=1)] | None = None
    hidden: bool | None = None
    delay: Annotated[int, msgspec.Meta(ge=0, le=366 * 24 * 3600)] | None = None
    tags: dict[str, str | int] | None = None

    def member(self) -> dict[str, Any]:
        tags = self.tags and {name: str(value) for name, value in self.tags.items()}
        given = {"priority": self.priority, "votes": self.votes, "hidden": self.hidden, "tags": tags}
        given["secondaryDelaySecs"] = self.delay
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class Option:
    """A server parameter, or with a leading dash a command-line option."""

    scope: str
    name: str
    value: str | None

    def __post_init__(self) -> None:
        if self.name in _MANAGED:
            advice = f"Use shardlab's own {flag}" if (flag := _MANAGED[self.name]) else "Leave it out"
            raise ShardlabError(f"shardlab manages {self.name}, so it cannot be given to a server. {advice}.")

    @property
    def is_parameter(self) -> bool:
        return not self.name.startswith("-")

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Kept with the cluster, so that nodes added later get their share."""

    set_parameter: Parameters | None = None
    server_arg: Arguments | None = None
    test_commands: bool | None = None
    cache_gb: float | None = None
    nodes: dict[str, NodeOptions] | None = None

    def server_options(self) -> list[Option]:
        found = [*_parameters(self.set_parameter, EVERY_NODE), *_arguments(self.server_arg, EVERY_NODE)]
        for scope, own in (self.nodes or {}).items():
            found += [*_parameters(own.set_parameter, scope), *_arguments(own.server_arg, scope)]
        return found

    def check_scopes(self, topology: Topology) -> None:
        known = [*_GROUPS, *topology.replica_sets, *(node.name for node in topology.nodes)]
        for scope in (*(option.scope for option in self.server_options()), *(self.nodes or ())):
            if scope not in known:
                raise ShardlabError(
                    f"There are options for {scope!r}, which is no role, replica set or node."
                    f"{did_you_mean(scope, known) or ' Use one of: ' + ', '.join(known) + '.'}"
                )
        for scope, own in (self.nodes or {}).items():
            if own.member() and scope.startswith(("mongos", "router")):
                raise ShardlabError(f"{scope} is in no replica set, so it takes only server options.")


# Given a program and options, returns the program's complaint about each name that it does not know.
Complaints = Callable[[str, list[Option]], Mapping[str, str]]


def with_options(topology: Topology, options: Options, complaints: Complaints) -> Topology:
    """An option for all nodes goes to those whose program knows it."""
    asked = options.server_options()
    implied = [Option(EVERY_NODE, "enableTestCommands", "1")] if options.test_commands else []
    programs = ("mongod", "mongos") if asked else ()
    unknown = {program: complaints(program, implied + asked) for program in programs}
    for option in asked:
        reached = {node.program for node in topology.nodes if option.scope in _scopes(node, topology)}
        refusing = [program for program in programs if option.name in unknown[program]]
        if len(refusing) == len(programs) or (option.scope != EVERY_NODE and reached & set(refusing)):
            raise ShardlabError(f"{refusing[0]} refuses {option}: {unknown[refusing[0]][option.name]}")

    def configured(node: Node) -> Node:
        scopes = _scopes(node, topology)
        own = {
            option.name: option
            for scope in scopes
            for option in implied + asked
            if option.scope == scope and option.name not in unknown.get(node.program, ())
        }.values()
        cache = [f"--wiredTigerCacheSizeGB={options.cache_gb:g}"] if options.cache_gb else []
        return replace(
            node,
            parameters={option.name: str(option.value) for option in own if option.is_parameter},
            arguments=(*(cache if node.replica_set else ()), *(str(o) for o in own if not o.is_parameter)),
            member=_member(
                node, [of_scope for scope in scopes if (of_scope := (options.nodes or {}).get(scope))]
            ),
        )

    topology = topology.with_nodes(map(configured, topology.nodes))
    for name in topology.replica_sets:
        _check_set(name, topology.members_of(name))
    return topology


def _scopes(node: Node, topology: Topology) -> list[str]:
    """From the widest to the narrowest, which wins."""
    holds_data = node.role in ("shard", "replica") or (node.role == "config" and topology.config_shard)
    roles = ["shard"] * holds_data + [node.role]
    return [EVERY_NODE, node.program, *roles, *filter(None, [node.replica_set]), node.name]


def _member(node: Node, layers: list[NodeOptions]) -> dict[str, Any]:
    if node.is_arbiter or node.replica_set is None:
        return node.member
    member = {name: value for layer in layers for name, value in layer.member().items()}
    if member.get("secondaryDelaySecs"):
        if node.role == "config":
            raise ShardlabError(f"MongoDB allows no delay on a config server, such as {node.name}.")
        # Index builds wait for every voter, and clients should not read from so far behind.
        member = {"votes": 0, "hidden": True} | member
    if member.get("secondaryDelaySecs") or member.get("hidden") or member.get("votes") == 0:
        if member.get("priority"):
            raise ShardlabError(f"{node.name} is hidden, delayed or has no vote, so its priority must be 0.")
        member["priority"] = 0
    return member


def _check_set(name: str, members: list[Node]) -> None:
    if not any(member.is_electable for member in members):
        raise ShardlabError(f"No member of {name} could be primary. Leave one a priority above 0.")
    voters = [member for member in members if member.votes]
    holders = [member for member in voters if not member.is_arbiter]
    prompt = [member for member in holders if not member.member.get("secondaryDelaySecs")]
    if len(prompt) < min(len(holders), len(voters) // 2 + 1):
        raise ShardlabError(
            f"Every majority write on {name} would wait for a delayed member. Give it no vote."
        )


def _scoped(given: list[str] | str | None, scope: str) -> Iterator[tuple[str, str]]:
    for text in [given] if isinstance(given, str) else given or ():
        prefix = re.match(r"\s*(\w[\w-]*):", text)
        if text.strip():
            yield (prefix[1], text[prefix.end() :].strip()) if prefix else (scope, text.strip())


def _parameters(given: Parameters | None, scope: str) -> Iterator[Option]:
    if isinstance(given, dict):
        given = [
            f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
            for name, value in given.items()
        ]
    for own_scope, text in _scoped(given, scope):
        if not (parts := re.fullmatch(r"(\w[\w.]*)\s*=\s*([^\0]*)", text, re.ASCII)):
            raise ShardlabError(
                f"--set-parameter takes NAME=VALUE, as in notablescan=1 or shard:notablescan=1, not {text!r}."
            )
        yield Option(own_scope, parts[1], parts[2])


def _arguments(given: Arguments | None, scope: str) -> list[Option]:
    """`--slowms=5`, `--slowms 5`, or the two words as two entries."""
    found: list[Option] = []
    for own_scope, text in _scoped(given, scope):
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise ShardlabError(f"--server-arg {text!r} cannot be read: {error}.") from None
        for word in words:
            if parts := re.fullmatch(r"(--?[A-Za-z][\w.]*)(?:=([^\0]*))?", word):
                found.append(Option(own_scope, parts[1], parts[2]))
            elif found and found[-1].value is None:
                found[-1] = replace(found[-1], value=word)
            else:
                raise ShardlabError(
                    "--server-arg takes a server's option with its dashes, as in --server-arg=--slowms=5 "
                    f"or --server-arg=mongos:--quiet, not {text!r}."
                )
    return found
