"""Addresses for members that clients reach with no router.

A driver connects to the addresses that the members know each other by. This machine cannot resolve a
container's name, but on Linux it can reach the container's own address, so those members get fixed ones.
"""

from ipaddress import IPv4Network, ip_network

import docker
import psutil

from shardlab.errors import ShardlabError
from shardlab.topology.nodes import Node, Topology

# Private, and outside the ranges from which Docker itself takes networks.
_POOL = IPv4Network("10.213.0.0/16")
# Docker numbers the other containers from the lower half of the subnet.
_FIRST_FIXED = 200


def fixed_address(api: docker.APIClient, cluster_id: str, number: int) -> str:
    taken = [
        ip_network(entry["Subnet"], strict=False)
        for network in api.networks()
        for entry in network["IPAM"]["Config"] or ()
        if "Subnet" in entry
    ]
    own = (assigned for interface in psutil.net_if_addrs().values() for assigned in interface)
    taken += [ip_network(assigned.address) for assigned in own if assigned.family.name == "AF_INET"]
    subnets = list(_POOL.subnets(new_prefix=24))
    first = int(cluster_id, 16) % len(subnets)  # Keeps apart clusters that start at the same moment.
    for subnet in subnets[first:] + subnets[:first]:
        if not any(other.version == 4 and subnet.overlaps(other) for other in taken):
            return str(subnet[_FIRST_FIXED + number])
    raise ShardlabError(f"No subnet of {_POOL} is free for a replica set. Use --runtime native.")


def has_fixed_address(node: Node) -> bool:
    return node.host != node.name


def address_plan(topology: Topology) -> docker.types.IPAMConfig | None:
    """For the cluster's network."""
    for node in filter(has_fixed_address, topology.nodes):
        subnet = IPv4Network(f"{node.host}/24", strict=False)
        pool = docker.types.IPAMPool(str(subnet), iprange=str(next(subnet.subnets())))
        return docker.types.IPAMConfig(pool_configs=[pool])
    return None
