"""What `status` shows: the nodes, and whatever the cluster can say of itself in the time allowed."""

from collections.abc import Callable

import msgspec
import pymongo
from pymongo.errors import PyMongoError

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.waiting import brief
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.deployment import access_to
from shardlab.lifecycle.observing.health import SERVING_ROLES, NodeHealth, node_health
from shardlab.lifecycle.observing.summary import overall_condition, summarise
from shardlab.lifecycle.state import State
from shardlab.sharding.balancer import BalancerState, balancer_state
from shardlab.sharding.catalog import COPY_UNDER_WAY, shard_tags
from shardlab.sharding.distribution import Distribution, all_distributions
from shardlab.topology.nodes import CONFIG_SET

_HEALTHY_SECONDS = 20
_DEGRADED_SECONDS = 2


class Shard(msgspec.Struct, frozen=True):
    name: str
    zones: list[str]


class Resharding(msgspec.Struct, frozen=True):
    collection: str
    key: str
    # MongoDB's word for the step, such as cloning or applying.
    state: str


class Overview(msgspec.Struct, kw_only=True):
    """For a cluster given by --uri, only what mongos tells is filled in."""

    name: str | None = None
    description: str = ""
    condition: str = "running"
    healthy: bool = True
    # The password is masked.
    uri: str | None = None
    nodes: list[NodeHealth] = []
    shards: list[Shard] = []
    balancer: BalancerState | None = None
    # None when they could not be measured.
    collections: list[Distribution] | None = None
    resharding: list[Resharding] = []
    problems: list[str] = []


def lab_overview(state: State) -> Overview:
    nodes = node_health(state)
    summary = summarise(state, overall_condition({node.condition for node in nodes}))
    overview = Overview(
        name=state.name,
        description=summary.description,
        condition=summary.condition,
        uri=summary.uri,
        nodes=nodes,
    )
    overview.problems += [f"{node.name} {node.problem}" for node in nodes if node.problem]
    leaderless = set(state.topology.replica_sets) - {
        node.replica_set for node in nodes if node.role == "PRIMARY"
    }
    all_serve = not leaderless and all(node.role in SERVING_ROLES for node in nodes)
    routers = [state.topology.node(node.name) for node in nodes if node.role == "ROUTER"]
    if summary.condition != "stopped":
        overview.problems += [f"{name} has no primary." for name in sorted(leaderless)]
    if routers and CONFIG_SET not in leaderless:
        with access_to(state).client(routers[0]) as client:
            seconds = _HEALTHY_SECONDS if all_serve else _DEGRADED_SECONDS
            _ask_within(seconds, overview, lambda: _fill_in(overview, client, measure=not leaderless))
    if overview.balancer and not state.converting:
        unregistered = set(state.topology.shards) - {*state.leaving, *(s.name for s in overview.shards)}
        overview.problems += [f"{name} is not registered as a shard." for name in sorted(unregistered)]
    overview.healthy = all_serve and not overview.problems
    if not overview.healthy:
        verb = "start" if summary.condition == "stopped" else "repair"
        overview.problems.append(f"To {verb} it: {hint('up', state.name)}")
    overview.problems += filter(None, [state.unfinished_migration])
    for shard in state.leaving:
        advice = hint(f"remove-shard {shard}", state.name)
        overview.problems.append(f"The removal of {shard} is unfinished. To carry on: {advice}")
    return overview


def foreign_overview(client: Client) -> Overview:
    overview = Overview(description=f"MongoDB {client.server_info()['version']}")
    _ask_within(_HEALTHY_SECONDS, overview, lambda: _fill_in(overview, client, measure=True))
    overview.healthy = not overview.problems
    return overview


def _fill_in(overview: Overview, client: Client, *, measure: bool) -> None:
    overview.shards = [Shard(name, zones) for name, zones in shard_tags(client).items()]
    overview.balancer = balancer_state(client)
    # Moving or unsharding a collection is recorded in the same place.
    overview.resharding = [
        Resharding(entry["ns"], str(ShardKey.parse(entry["reshardingKey"])), entry["state"])
        for entry in client.config.reshardingOperations.find(COPY_UNDER_WAY)
    ]
    if measure:
        overview.collections = all_distributions(client)


def _ask_within(seconds: float, overview: Overview, ask: Callable[[], None]) -> None:
    try:
        with pymongo.timeout(seconds):
            ask()
    except PyMongoError as error:
        why = f"no answer within {seconds} s" if error.timeout else brief(error)
        overview.problems.append(f"mongos could not describe the cluster: {why}.")
