"""Writing a Compose project that needs nothing of shardlab but what lies in its own folder."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from shardlab.common.output_files import FileKind
from shardlab.errors import ShardlabError, run_hint
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.base import Deployment
from shardlab.runtimes.choice import runtime_named
from shardlab.runtimes.complaints import complaints_of
from shardlab.runtimes.compose.document import BOOTSTRAP, PYTHON_IMAGE, compose_document
from shardlab.runtimes.compose.older_files import is_from_first_release, remove_unstamped
from shardlab.topology.nodes import LOOPBACK, USUAL_PORTS, Software, Topology
from shardlab.topology.options import Complaints, with_options
from shardlab.topology.spec import DEFAULT_VERSION, Spec, flag, read_spec

COMPOSE_FILE = "compose.yaml"
_SCRIPT = Path(__file__).parents[1] / "bootstrap.py"
PROJECT_FILE = FileKind("compose file", is_untouched=is_from_first_release)
_LAST_PORT = 65535
# Compose would take one of these for the project, or be hidden by ours.
_RIVALS = ("compose.yml", "docker-compose.yaml", "docker-compose.yml")
_ADVICE = """\
# Make changes in a compose.override.yaml beside it: an edited copy is never written over.
#
#   docker compose up -d --wait     ready at {uri}
#   docker compose down             keeps the data; add -v to remove it
#
# Your own services use {service_uri}, and wait for it with
#   depends_on: {{bootstrap: {{condition: service_completed_successfully}}}}
"""
_DOCKERFILE = f"""\
ARG PYTHON_IMAGE={PYTHON_IMAGE}
FROM ${{PYTHON_IMAGE}}
RUN ["python", "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", "pymongo>=4.13,<5"]
COPY bootstrap.py /app/
ENTRYPOINT ["python", "-u", "/app/bootstrap.py"]
"""


class Project(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    files: list[str]
    nodes: list[str]
    uri: str
    service_uri: str


def write_project(folder: Path, settings: Mapping[str, Any], progress: Progress = SILENT) -> Project:
    spec = _compose_spec(settings, progress)
    topology = container_topology(spec, progress)
    files = _bodies(spec, topology)
    _refuse_to_overwrite(folder, files)
    earlier = folder / COMPOSE_FILE
    if earlier.exists() and _volumes_in(earlier.read_text(encoding="utf-8")) != _volumes_in(
        files[COMPOSE_FILE]
    ):
        progress.warn(
            "The cluster has changed shape, so its old data no longer fits. If it has been started, remove "
            "it first: docker compose down -v --remove-orphans"
        )
    remove_unstamped(folder, progress)
    for name, content in files.items():
        PROJECT_FILE.write(folder / name, content)
    nodes = [node.name for node in topology.nodes]
    return Project(folder=str(folder), files=list(files), nodes=nodes, **_uris(topology))


def project_files(spec: Spec) -> dict[str, str]:
    """Each file's content, by its path in the project."""
    return {
        name: PROJECT_FILE.stamped(body) for name, body in _bodies(spec, container_topology(spec)).items()
    }


def _bodies(spec: Spec, topology: Topology) -> dict[str, str]:
    image = spec.image or f"mongo:{spec.version or DEFAULT_VERSION}"
    document = compose_document(topology, image, spec.chunk_size)
    body = _ADVICE.format(**_uris(topology)) + yaml.safe_dump(
        document, sort_keys=False, default_flow_style=None, width=100
    )
    return {
        COMPOSE_FILE: body,
        f"{BOOTSTRAP}/Dockerfile": _DOCKERFILE,
        f"{BOOTSTRAP}/{_SCRIPT.name}": _SCRIPT.read_text(encoding="utf-8"),
    }


def _compose_spec(settings: Mapping[str, Any], progress: Progress) -> Spec:
    spec = read_spec(**settings)
    for setting in ("auth", "tls", "bind"):
        if getattr(spec, setting) not in (None, False, LOOPBACK):
            raise ShardlabError(
                f"compose does not take {flag(setting)}: a project is made to be committed, so it holds no "
                f"secrets and listens on loopback only. For a secured cluster on Docker: "
                f"{run_hint('up --runtime docker --auth --tls')}"
            )
    if spec.required_runtime == "native":
        progress.warn("A Compose project always runs on Docker: --runtime and --bin-dir do not apply.")
    if spec.image and not re.fullmatch(r"[\w./:@-]+", spec.image, re.ASCII):
        raise ShardlabError(f"--image must name a Docker image, as in mongo:8.0, not {spec.image!r}.")
    return spec


def container_topology(spec: Spec, progress: Progress = SILENT) -> Topology:
    """Nodes that know each other by name, with their options, and ports for those that clients use."""
    spec.check_runs_on(spec.version or DEFAULT_VERSION)
    topology = with_options(
        spec.topology(), spec.options(), lambda *asked: _complaints(spec, progress)(*asked)
    )
    if topology.kind == "replica-set" and not any(node.member.get("priority") for node in topology.nodes):
        # The host connects to one member, which so stays the primary while it runs.
        leader = next(node for node in topology.nodes if node.is_electable)
        topology = topology.with_nodes([dataclasses.replace(leader, member=leader.member | {"priority": 2})])
    first, entrances = spec.port or USUAL_PORTS["router"], topology.entrances
    if first + len(entrances) - 1 > _LAST_PORT:
        raise ShardlabError(f"--port {first} leaves no room for {len(entrances)} ports below {_LAST_PORT}.")
    ports = enumerate(entrances, first)
    return topology.with_nodes(dataclasses.replace(node, published=port) for port, node in ports)


def _complaints(spec: Spec, progress: Progress) -> Complaints:
    """Asked of the image if one is named, and otherwise of the same version's binaries."""
    runtime = runtime_named("docker" if spec.image else "native")
    software = runtime.choose_software(Software(spec.version or DEFAULT_VERSION, spec.image), progress, None)
    return complaints_of(runtime(Deployment("compose", "probe", Path(), None, software=software)).output_of)


def _uris(topology: Topology) -> dict[str, str]:
    uri = "mongodb://" + ",".join(f"{LOOPBACK}:{port}" for port in topology.ports.values()) + "/"
    service_uri = "mongodb://" + ",".join(node.address for node in topology.entrances) + "/"
    if topology.kind == "replica-set":
        leader = max(topology.entrances, key=lambda node: node.member.get("priority", 1))
        uri = f"mongodb://{LOOPBACK}:{leader.published}/?directConnection=true"
        service_uri += f"?replicaSet={leader.replica_set}"
    return {"uri": uri, "service_uri": service_uri}


def _volumes_in(compose_file: str) -> set[str]:
    return set((yaml.safe_load(compose_file) or {}).get("volumes", ()))


def _refuse_to_overwrite(folder: Path, files: Mapping[str, str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise ShardlabError(f"--out takes a folder, and {folder} is a file. Nothing was changed.")
    objections = {name: PROJECT_FILE.objection(folder / name) for name in files}
    if not (folder / COMPOSE_FILE).exists():
        rivals = (name for name in _RIVALS if (folder / name).exists())
        objections |= dict.fromkeys(rivals, "was not written by shardlab")
    if (folder / BOOTSTRAP).is_file():
        objections[BOOTSTRAP] = "was not written by shardlab"
    for name, objection in objections.items():
        if objection:
            raise ShardlabError(
                f"{folder / name} {objection}. Nothing was changed. Put changes in a compose.override.yaml, "
                "or give --out a folder of its own and `include` its compose.yaml from yours."
            )
