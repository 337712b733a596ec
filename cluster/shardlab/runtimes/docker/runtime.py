"""Nodes as Docker containers on a private network. Everything is found by its label."""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, ClassVar

from docker.errors import APIError, NotFound

from shardlab.common.waiting import side_by_side, wait_until
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.runtimes.archives import Entry, owned_by_server, write_archive
from shardlab.runtimes.base import STOP_SECONDS, Deployment, NodeState
from shardlab.runtimes.docker.addresses import (
    address_plan,
    fixed_address,
    has_fixed_address,
)
from shardlab.runtimes.docker.containers import (
    DEFINITION_LABEL,
    FOLDER_LABEL,
    ID_LABEL,
    NODE_LABEL,
    Blueprint,
)
from shardlab.runtimes.docker.engine import (
    current_endpoint,
    docker_errors,
    engine,
    engine_host,
    engine_problem,
    has_bridge_here,
    image_id,
    known_engines,
    port_problem,
)
from shardlab.runtimes.docker.image_build import built_image_name, ensure_built_image
from shardlab.runtimes.docker.images import choose_image, ensure_image
from shardlab.topology.command_lines import (
    AUTHORITY_FILE,
    CONTAINER_DATA,
    CONTAINER_SECRETS,
    CONTAINER_TRAFFIC,
    ENVIRONMENT,
    KEY_FILE,
    certificate_file,
)
from shardlab.topology.nodes import LOOPBACK, Node, Software

Listing = dict[str, Any]
_ALIVE = ("running", "paused")


class DockerRuntime:
    title: ClassVar[str] = "Docker"
    can_isolate: ClassVar[bool] = True

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._api = engine(deployment.endpoint)
        self._blueprint = Blueprint(deployment, remote_engine=engine_host(deployment.endpoint) != LOOPBACK)
        self._ours: dict[str, Any] = {"label": f"{ID_LABEL}={deployment.id}"}

    @staticmethod
    def locate() -> tuple[str | None, str]:
        return current_endpoint(), engine_host()

    @staticmethod
    def choose_software(wanted: Software, progress: Progress, endpoint: str | None) -> Software:
        if wanted.image:
            return replace(wanted, image=ensure_image(wanted.image, progress, endpoint))
        return replace(wanted, image=choose_image(wanted.version, progress, endpoint=endpoint))

    @staticmethod
    def leftovers(folder: Path) -> list[Deployment]:
        if engine_problem():
            return []
        labelled: dict[str, Any] = {"label": f"{FOLDER_LABEL}={folder}"}
        found = [*engine().networks(filters=labelled), *(engine().volumes(filters=labelled)["Volumes"] or ())]
        ids = {one["Labels"][ID_LABEL] for one in found}
        return [Deployment(folder.name, cluster_id, folder, current_endpoint()) for cluster_id in ids]

    @staticmethod
    def reaches_members(endpoint: str | None) -> bool:
        return has_bridge_here(engine(endpoint))

    def output_of(self, words: list[str]) -> str:
        definition = {
            "Image": self._deployment.software.image,
            "Cmd": words,
            "Env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
            "Labels": self._blueprint.labels | {NODE_LABEL: "probe"},
            "HostConfig": {"NetworkMode": "none"},
        }
        with docker_errors(f"run {words[0]}"):
            container = self._api.create_container_from_config(definition)
            try:
                self._api.start(container["Id"])
                self._api.wait(container["Id"], timeout=60)
                return bytes(self._api.logs(container["Id"])).decode(errors="replace")
            finally:
                self._remove(container)

    def place(self, node: Node, port: int) -> Node:
        if node.role == "replica" and has_bridge_here(self._api):
            number = self._deployment.topology.nodes.index(node)
            node = replace(node, host=fixed_address(self._api, self._deployment.id, number))
        return replace(node, published=port)

    def ensure_software(self, software: Software, progress: Progress) -> None:
        if software.image == built_image_name(software.version):
            ensure_built_image(software.version, progress, self._deployment.endpoint)
        else:
            ensure_image(str(software.image), progress, self._deployment.endpoint)

    def states(self, nodes: Sequence[Node] | None = None) -> dict[str, NodeState]:
        nodes = self._deployment.topology.nodes if nodes is None else nodes
        containers = self._containers()
        return {node.name: self._state(containers.get(node.name)) for node in nodes}

    def prepare(self, nodes: Sequence[Node]) -> None:
        with docker_errors("create the cluster's network and containers"):
            if not self._api.networks(filters=self._ours):
                self._api.create_network(
                    self._blueprint.network,
                    labels=self._blueprint.labels,
                    check_duplicate=True,
                    ipam=address_plan(self._deployment.topology),
                )
            containers = self._containers()
            side_by_side(lambda node: self._create(node, containers.get(node.name)), nodes)
            if nodes and (self._deployment.auth or self._deployment.tls):
                self._copy_secrets(nodes)

    def start(self, nodes: Sequence[Node]) -> None:
        def start_one(node: Node) -> None:
            with docker_errors(f"start {node.name}"):
                self._api.start(self._blueprint.container_name(node))

        if problem := port_problem(self._deployment.endpoint):
            raise ShardlabError(problem)
        containers = self._containers()
        side_by_side(start_one, [node for node in nodes if containers[node.name]["State"] not in _ALIVE])

    def shell_command(self, node: Node) -> str:
        return f"{shlex.join(self._blueprint.definition(node)['Cmd'])}  # on {node.name}"

    def stop(self, nodes: Sequence[Node]) -> None:
        self._end(nodes, STOP_SECONDS)

    def kill(self, nodes: Sequence[Node]) -> None:
        self._end(nodes, None)

    def pause(self, node: Node) -> None:
        self._if_in_state(node, "running", self._api.pause)

    def resume(self, node: Node) -> None:
        self._if_in_state(node, "paused", self._api.unpause)

    def isolate(self, node: Node) -> None:
        container = self._containers().get(node.name)
        if container and self._is_connected(container):
            with docker_errors(f"disconnect {node.name}"):
                self._api.disconnect_container_from_network(container["Id"], self._blueprint.network)

    def rejoin(self, node: Node) -> None:
        container = self._containers().get(node.name)
        if container and not self._is_connected(container):
            with docker_errors(f"reconnect {node.name}"):
                self._api.connect_container_to_network(
                    container["Id"],
                    self._blueprint.network,
                    aliases=[node.name],
                    ipv4_address=node.host if has_fixed_address(node) else None,
                )

    def log_lines(self, node: Node, *, last: int | None = None, follow: bool = False) -> Iterator[str]:
        name = self._blueprint.container_name(node)
        with docker_errors(f"read the log of {node.name}"), contextlib.suppress(NotFound):
            unfinished = b""  # The engine cuts a long line into pieces.
            for piece in self._api.logs(name, tail=last or "all", stream=True, follow=follow):
                *lines, unfinished = (unfinished + piece).split(b"\n")
                yield from (line.decode(errors="replace") for line in lines)
            if unfinished:
                yield unfinished.decode(errors="replace")

    def traffic(self, node: Node, name: str) -> Iterator[IO[bytes]]:
        container = self._blueprint.container_name(node)
        with docker_errors(f"read the recording of {node.name}"), tempfile.TemporaryFile() as copy:
            copy.writelines(self._api.get_archive(container, f"{CONTAINER_TRAFFIC}/{name}")[0])
            copy.seek(0)
            with tarfile.open(fileobj=copy) as tar:
                for member in sorted(tar, key=lambda member: member.name):
                    if (member.name == name or member.name.endswith(".bin")) and (
                        file := tar.extractfile(member)
                    ):
                        yield file

    def delete_traffic(self, node: Node, name: str) -> None:
        """An empty file takes its place, since an image may have no program that deletes."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(tarfile.TarInfo(name))
        container = self._blueprint.container_name(node)
        with docker_errors(f"delete the recording of {node.name}"), contextlib.suppress(NotFound):
            self._api.put_archive(container, CONTAINER_TRAFFIC, archive.getvalue())

    def command_inside(self, node: Node, program: str, *variables: str) -> list[str] | None:
        name, endpoint = self._blueprint.container_name(node), self._deployment.endpoint
        with docker_errors(f"look for {program} in {node.name}"):
            trial = self._api.exec_create(name, [program, "--version"])["Id"]
            self._api.exec_start(trial)
            if self._api.exec_inspect(trial)["ExitCode"] != 0 or not shutil.which("docker"):
                return None
        # Naming the present engine would lose the TLS settings of its context.
        other = [] if endpoint in (None, current_endpoint()) else [f"--host={endpoint}"]
        passed = [f"--env={variable}" for variable in variables]
        return ["docker", *other, "exec", "-it" if sys.stdin.isatty() else "-i", *passed, name, program]

    def export_data(self, node: Node, archive: Path) -> None:
        with (
            docker_errors(f"read the data of {node.name}"),
            tempfile.TemporaryFile(dir=archive.parent) as copy,
        ):
            pieces, _ = self._api.get_archive(self._blueprint.container_name(node), CONTAINER_DATA)
            copy.writelines(pieces)
            copy.seek(0)
            with tarfile.open(fileobj=copy) as tar:
                write_archive(archive, _without_top_folder(tar))

    def import_data(self, node: Node, archive: Path) -> None:
        with docker_errors(f"write the data of {node.name}"), archive.open("rb") as content:
            self._api.put_archive(self._blueprint.container_name(node), CONTAINER_DATA, content)

    def sync_data(self, node: Node) -> None:
        """The engine has no call for it."""

    def software_identity(self) -> str:
        return str(image_id(str(self._deployment.software.image), self._deployment.endpoint))

    def prune(self) -> None:
        self._remove_all_but(self._deployment.topology.nodes)

    def destroy(self) -> None:
        unsure = self._deployment.endpoint is None and len(known_engines()) > 1
        if unsure and not self._api.networks(filters=self._ours) and not self._containers():
            raise ShardlabError(
                f"The Docker engine at {current_endpoint()} holds nothing of {self._deployment.name!r}, so "
                "it may be on another. Switch to that one with `docker context use`. If its containers and "
                f"volumes are gone, delete {self._deployment.folder}."
            )
        self._remove_all_but([])
        with docker_errors("remove the cluster's network"):
            for network in self._api.networks(filters=self._ours):
                self._api.remove_network(network["Id"])

    def _containers(self) -> dict[str, Listing]:
        with docker_errors("list containers"):
            found = self._api.containers(all=True, filters=self._ours)
        return {container["Labels"][NODE_LABEL]: container for container in found}

    def _state(self, container: Listing | None) -> NodeState:
        if container is None:
            return NodeState()
        if container["State"] == "paused":
            return NodeState("paused")
        if container["State"] == "running":
            return NodeState("running" if self._is_connected(container) else "isolated")
        code = re.match(r"Exited \((\d+)\)", container["Status"])
        return NodeState(exit_code=int(code[1]) if code else None)

    def _is_connected(self, container: Listing) -> bool:
        return self._blueprint.network in container["NetworkSettings"]["Networks"]

    def _create(self, node: Node, existing: Listing | None) -> None:
        definition = self._blueprint.definition(node)
        if existing:
            current = existing["Labels"][DEFINITION_LABEL] == definition["Labels"][DEFINITION_LABEL]
            if existing["State"] in _ALIVE or (current and self._is_connected(existing)):
                return
            self._remove(existing)
        for volume in self._blueprint.volumes(node).values():
            self._api.create_volume(volume, labels=self._blueprint.labels)
        name = self._blueprint.container_name(node)
        try:
            self._api.create_container_from_config(definition, name)
        except APIError as error:
            if error.status_code != 409:
                raise
            # The engine is still carrying out the same call from a run that was killed.
            wait_until(lambda: node.name in self._containers(), f"Docker to create {name}", seconds=60)

    def _copy_secrets(self, nodes: Sequence[Node]) -> None:
        """Into a volume, because a bind mount loses the key file's owner and mode on some hosts."""
        names = [KEY_FILE] if self._deployment.auth else []
        if self._deployment.tls:
            names += [AUTHORITY_FILE, *map(certificate_file, nodes)]
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name in names:
                tar.add(self._deployment.secrets_folder / name, name, filter=owned_by_server)
        self._api.put_archive(self._blueprint.container_name(nodes[0]), CONTAINER_SECRETS, archive.getvalue())

    def _end(self, nodes: Sequence[Node], patience: int | None) -> None:
        def end_one(container: Listing) -> None:
            with docker_errors(f"stop {container['Labels'][NODE_LABEL]}"):
                if container["State"] == "paused":
                    self._api.unpause(container["Id"])
                if patience is not None:
                    self._api.stop(container["Id"], timeout=patience)
                    return
                try:
                    self._api.kill(container["Id"])
                except APIError as error:
                    if error.status_code != 409:  # It ended by itself in the meantime.
                        raise

        def alive() -> list[Listing]:
            names = {node.name for node in nodes}
            return [
                one for name, one in self._containers().items() if name in names and one["State"] in _ALIVE
            ]

        side_by_side(end_one, alive())
        wait_until(lambda: not alive(), "containers to stop", seconds=STOP_SECONDS)

    def _if_in_state(self, node: Node, state: str, action: Callable[[str], None]) -> None:
        container = self._containers().get(node.name)
        if container and container["State"] == state:
            with docker_errors(f"{action.__name__} {node.name}"):
                action(container["Id"])

    def _remove(self, container: Listing) -> None:
        def gone() -> bool:
            with contextlib.suppress(NotFound):
                self._api.remove_container(container["Id"], v=True, force=True)
            return True

        # Refused while a removal asked for by a killed run is still under way.
        wait_until(gone, "Docker to remove a container", seconds=STOP_SECONDS, retry_on=(APIError,))

    def _remove_all_but(self, kept: Sequence[Node]) -> None:
        names = {node.name for node in kept}
        volumes = {volume for node in kept for volume in self._blueprint.volumes(node).values()}

        def is_stray(name: str, container: Listing) -> bool:
            mounted = {mount.get("Name", "") for mount in container["Mounts"]}
            ours = {volume for volume in mounted if volume.startswith(self._blueprint.network)}
            return name not in names or not ours <= volumes

        def remove_volume(name: str) -> None:
            self._api.remove_volume(name, force=True)

        with docker_errors("remove containers and volumes"):
            side_by_side(
                self._remove, [one for name, one in self._containers().items() if is_stray(name, one)]
            )
            found = self._api.volumes(filters=self._ours)["Volumes"] or ()
            side_by_side(remove_volume, {volume["Name"] for volume in found} - volumes)


def _without_top_folder(tar: tarfile.TarFile) -> Iterator[Entry]:
    for info in tar:
        content = tar.extractfile(info)
        info.name = info.name.partition("/")[2]
        if info.name:
            yield info, content
