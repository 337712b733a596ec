"""From what a user calls a node, such as `shard1:primary`, to the nodes meant."""

from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.lifecycle.observing.health import node_health
from shardlab.lifecycle.state import State
from shardlab.topology.nodes import CONFIG_SET, Node, Topology

_ROLES = ("primary", "secondary")


def parse_target(topology: Topology, target: str) -> tuple[list[Node], str | None]:
    """The node or whole replica set that is named, and the role asked for within it."""
    name, colon, role = target.strip().lower().partition(":")
    groups = {node.name: [node] for node in topology.nodes}
    sets = {set_name.lower(): topology.members_of(set_name) for set_name in topology.replica_sets}
    if CONFIG_SET in topology.replica_sets:
        sets["config"] = topology.members_of(CONFIG_SET)
    if colon and name in sets and role in _ROLES:
        return sets[name], role
    if not colon and name in groups | sets:
        return (groups | sets)[name], None
    raise ShardlabError(
        f"{target!r} is not a target. Name a node ({', '.join(groups)}), a whole replica set "
        f"({', '.join(topology.replica_sets)}), or a role, as in {topology.replica_sets[:2][-1]}:primary or "
        f"{topology.replica_sets[0]}:secondary."
    )


def resolve_target(state: State, target: str) -> list[Node]:
    """A role means the one member that has it now."""
    nodes, role = parse_target(state.topology, target)
    if role is None:
        return nodes
    healths = node_health(state, nodes)
    holders = [node for node, health in zip(nodes, healths, strict=True) if health.role == role.upper()]
    if not holders or (role == "primary" and len(holders) > 1):
        found = ", ".join(f"{health.name} is {health.role or health.condition}" for health in healths)
        raise ShardlabError(
            f"{nodes[0].replica_set} has no {role} just now: {found}. Name a node, try again after the "
            f"election, or heal the cluster with: {hint('up', state.name)}"
        )
    return holders[:1]
