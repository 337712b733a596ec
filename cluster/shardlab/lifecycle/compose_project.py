"""Writing a Compose project that needs nothing of shardlab but what lies in its own folder."""

import dataclasses
import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from shardlab.errors import ShardlabError, run_hint
from shardlab.progress import SILENT, Progress
from shardlab.topology.compose import BOOTSTRAP, PYTHON_IMAGE, compose_document
from shardlab.topology.nodes import CONTAINER_PORTS, LOOPBACK, Topology
from shardlab.topology.spec import DEFAULT_VERSION, Spec, flag, read_spec

COMPOSE_FILE = "compose.yaml"
_ENTRY = "shardlab.lifecycle.compose_entry"
_SOURCE_ROOT = Path(__file__).parents[2]
_LAST_PORT = 65535
# Compose would take one of these for the project, or be hidden by ours.
_RIVALS = ("compose.yml", "docker-compose.yaml", "docker-compose.yml")
_STAMP = "# Written by `shardlab compose`, format 1, checksum {}.\n"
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
# Written by `shardlab compose`. shardlab/ is a copy of the code that sets up every shardlab cluster.
ARG PYTHON_IMAGE={PYTHON_IMAGE}
FROM ${{PYTHON_IMAGE}}
RUN ["python", "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", "pymongo>=4.13,<5"]
COPY shardlab /app/shardlab
WORKDIR /app
ENTRYPOINT ["python", "-m", "{_ENTRY}"]
"""


class Project(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    files: list[str]
    nodes: list[str]
    uri: str
    service_uri: str


def write_project(folder: Path, settings: Mapping[str, Any], progress: Progress = SILENT) -> Project:
    spec = _compose_spec(settings, progress)
    topology = _with_router_ports(spec)
    files = project_files(spec)
    _refuse_to_overwrite(folder)
    earlier = folder / COMPOSE_FILE
    if earlier.exists() and _volumes_in(earlier.read_text(encoding="utf-8")) != _volumes_in(
        files[COMPOSE_FILE]
    ):
        progress.warn(
            "The cluster has changed shape, so its old data no longer fits. If it has been started, remove "
            "it first: docker compose down -v --remove-orphans"
        )
    shutil.rmtree(folder / BOOTSTRAP / "shardlab", ignore_errors=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
    nodes = [node.name for node in topology.nodes]
    return Project(folder=str(folder), files=list(files), nodes=nodes, **_uris(topology))


def project_files(spec: Spec) -> dict[str, str]:
    """Each file's content, by its path in the project."""
    topology = _with_router_ports(spec)
    image = spec.image or f"mongo:{spec.version or DEFAULT_VERSION}"
    document = compose_document(topology, image, spec.chunk_size)
    body = _ADVICE.format(**_uris(topology)) + yaml.safe_dump(
        document, sort_keys=False, default_flow_style=None, width=100
    )
    code = {f"{BOOTSTRAP}/{path}": source for path, source in sorted(_sources(_ENTRY).items())}
    return {COMPOSE_FILE: _stamp(body) + body, f"{BOOTSTRAP}/Dockerfile": _DOCKERFILE, **code}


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


def _with_router_ports(spec: Spec) -> Topology:
    topology = spec.topology(in_containers=True)
    first = spec.port or CONTAINER_PORTS["router"]
    if first + topology.routers - 1 > _LAST_PORT:
        raise ShardlabError(
            f"--port {first} leaves no room for {topology.routers} routers below {_LAST_PORT}."
        )
    ports = {node.name: port for port, node in enumerate(topology.router_nodes, first)}
    return dataclasses.replace(topology, ports=ports)


def _uris(topology: Topology) -> dict[str, str]:
    return {
        "uri": "mongodb://" + ",".join(f"{LOOPBACK}:{port}" for port in topology.ports.values()) + "/",
        "service_uri": "mongodb://" + ",".join(node.address for node in topology.router_nodes) + "/",
    }


def _sources(module: str) -> dict[str, str]:
    """A module's source, and that of every shardlab module it imports."""
    path = module.replace(".", "/") + ".py"
    sources = {path: (_SOURCE_ROOT / path).read_text(encoding="utf-8")}
    for imported in re.findall(r"^from (shardlab\.[\w.]+) import ", sources[path], re.MULTILINE):
        sources |= _sources(imported)
    return sources


def _volumes_in(compose_file: str) -> set[str]:
    return set(yaml.safe_load(compose_file)["volumes"])


def _stamp(body: str) -> str:
    return _STAMP.format(hashlib.sha256(body.encode()).hexdigest()[:12])


def _refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ShardlabError(f"--out takes a folder, and {folder} is a file. Nothing was changed.")
    if (folder / COMPOSE_FILE).exists():
        stamp, _, body = (folder / COMPOSE_FILE).read_text(encoding="utf-8", errors="replace").partition("\n")
        foreign = [] if f"{stamp}\n" == _stamp(body) else [COMPOSE_FILE]
    else:
        foreign = [name for name in (*_RIVALS, BOOTSTRAP) if (folder / name).exists()]
    if foreign:
        raise ShardlabError(
            f"{folder / foreign[0]} was not written by shardlab, or has been edited since. "
            "Nothing was changed. Give --out a folder of its own, and `include` its compose.yaml from yours."
        )
