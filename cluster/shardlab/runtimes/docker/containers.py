"""What one cluster's containers, volumes and network look like."""

import hashlib
import json
import resource
from typing import Any

from shardlab.runtimes.base import Deployment
from shardlab.runtimes.docker.addresses import has_fixed_address
from shardlab.topology.command_lines import (
    CONTAINER_DATA,
    CONTAINER_SECRETS,
    CONTAINER_TRAFFIC,
    ENVIRONMENT,
    OPEN_FILES,
    RESOLVER_OPTIONS,
    Placement,
    command_line,
)
from shardlab.topology.nodes import ANY_ADDRESS, LOOPBACK, Node

NAME_LABEL = "shardlab.cluster"
ID_LABEL = "shardlab.id"
FOLDER_LABEL = "shardlab.folder"
NODE_LABEL = "shardlab.node"
DEFINITION_LABEL = "shardlab.definition"


class Blueprint:
    def __init__(self, deployment: Deployment, *, remote_engine: bool) -> None:
        self._deployment = deployment
        self._remote_engine = remote_engine
        # The id keeps apart clusters of one name that belong to different homes or users.
        self.network = f"shardlab-{deployment.name}-{deployment.id[:6]}"
        self.labels = {
            NAME_LABEL: deployment.name,
            ID_LABEL: deployment.id,
            FOLDER_LABEL: str(deployment.folder),
        }

    def container_name(self, node: Node) -> str:
        return f"{self.network}-{node.name}"

    def volumes(self, node: Node) -> dict[str, str]:
        """Named volumes by mount point."""
        volumes = {}
        if node.role != "router":
            volumes[CONTAINER_DATA] = f"{self.container_name(node)}-data-{self._deployment.generation}"
        if self._deployment.auth or self._deployment.tls:
            volumes[CONTAINER_SECRETS] = f"{self.network}-secrets"
        return volumes

    def definition(self, node: Node) -> dict[str, Any]:
        """The body of the engine's "create container" call."""
        deployment, volumes = self._deployment, self.volumes(node)
        placement = Placement(ANY_ADDRESS, CONTAINER_DATA, CONTAINER_SECRETS, CONTAINER_TRAFFIC)
        port, host_port = f"{node.port}/tcp", str(node.published)
        endpoint: dict[str, Any] = {"Aliases": [node.name]}
        if has_fixed_address(node):
            endpoint["IPAMConfig"] = {"IPv4Address": node.host}
        definition: dict[str, Any] = {
            "Image": deployment.software_of(node).image,
            "Cmd": command_line(
                node, deployment.topology, placement, auth=deployment.auth, tls=deployment.tls
            ),
            "Hostname": node.name,
            "Env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
            "ExposedPorts": {port: {}},
            "NetworkingConfig": {"EndpointsConfig": {self.network: endpoint}},
            "HostConfig": {
                "NetworkMode": self.network,
                "PortBindings": {
                    port: [{"HostIp": ip, "HostPort": host_port} for ip in self._published_on(node)]
                },
                "Mounts": [
                    {"Type": "volume", "Source": name, "Target": path} for path, name in volumes.items()
                ],
                # The image declares both folders; one left unmounted would leak an anonymous volume.
                "Tmpfs": {path: "" for path in (CONTAINER_DATA, CONTAINER_SECRETS) if path not in volumes},
                "Ulimits": _limits(),
                # No name is asked of the host's name servers.
                "Dns": [LOOPBACK],
                "DnsSearch": ["."],
                "DnsOptions": RESOLVER_OPTIONS,
            },
        }
        digest = hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()
        return definition | {"Labels": self.labels | {NODE_LABEL: node.name, DEFINITION_LABEL: digest}}

    def _published_on(self, node: Node) -> list[str]:
        bind = self._deployment.bind
        # Members are published beyond loopback only when the bootstrap could not otherwise reach them.
        if node.role != "router" and not self._remote_engine:
            return [LOOPBACK]
        return [bind] if bind in (ANY_ADDRESS, LOOPBACK) else [LOOPBACK, bind]


def _limits() -> list[dict[str, Any]]:
    # An engine that shares our low ceiling (rootless, or in a container) cannot start a node above it.
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < OPEN_FILES:
        return []
    return [{"Name": "nofile", "Soft": OPEN_FILES, "Hard": OPEN_FILES}]
