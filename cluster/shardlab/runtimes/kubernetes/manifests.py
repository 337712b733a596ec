"""Writing a folder for `kubectl apply`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from shardlab.common.output_files import FileKind
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.compose.document import PYTHON_IMAGE
from shardlab.runtimes.compose.project import container_topology
from shardlab.runtimes.kubernetes.objects import (
    SET_LABEL,
    ManifestSettings,
    Object,
    bootstrap_objects,
    server_objects,
)
from shardlab.topology.nodes import Topology
from shardlab.topology.spec import DEFAULT_VERSION, Spec, flag, read_spec

_MANIFEST = FileKind("manifest")
_SERVERS, _BOOTSTRAP = "servers.yaml", "bootstrap.yaml"
_SCRIPT = Path(__file__).parents[1] / "bootstrap.py"
_HEADING = "# Apply this folder to a namespace of its own. An edited copy is never written over.\n"
_IMAGE = r"[\w./:@-]+", "name an image, as in registry.example.com/mongo:8.0"
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "be a name of lower-case letters, digits, - and ."
_FORMS = {
    "image": _IMAGE,
    "python_image": _IMAGE,
    "storage": (r"[1-9]\d{0,5}(\.\d{1,3})?[MGT]i?", "be a size as Kubernetes spells it, such as 20Gi"),
    "storage_class": _NAME,
    "secret": _NAME,
}


class Manifests(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    files: list[str]
    nodes: list[str]
    # For clients in the same namespace.
    uri: str
    job: str
    # What `kubectl port-forward` takes.
    forward: str
    secret: str | None


def write_manifests(
    folder: Path,
    cluster: Mapping[str, Any],
    progress: Progress = SILENT,
    *,
    python_image: str | None = None,
    storage: str,
    storage_class: str | None = None,
    secret: str | None = None,
) -> Manifests:
    spec = read_spec(**cluster)
    _check_applies(spec, progress)
    settings = ManifestSettings(
        image=spec.image or f"mongo:{spec.version or DEFAULT_VERSION}",
        python_image=python_image or PYTHON_IMAGE,
        storage=storage,
        storage_class=storage_class,
        secret=secret or ("shardlab-auth" if spec.auth else None),
    )
    _check_forms(settings)
    topology = container_topology(spec, progress)
    plan = topology.plan() | {"chunk_size": spec.chunk_size}
    script, job = bootstrap_objects(plan, _SCRIPT.read_text(encoding="utf-8"), settings)
    files = {_SERVERS: list(server_objects(topology, settings)), _BOOTSTRAP: [script, job]}
    _check_folder(folder, files)
    _warn_of_lost_shape(folder / _SERVERS, files[_SERVERS], progress)
    for name, objects in files.items():
        _MANIFEST.write(folder / name, _HEADING + yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False))
    entrance = max(topology.entrances, key=lambda node: node.member.get("priority", 1))
    return Manifests(
        folder=str(folder),
        files=list(files),
        nodes=[node.name for node in topology.nodes],
        uri=_uri(topology, auth=bool(settings.secret)),
        job=job["metadata"]["name"],
        forward=f"service/{entrance.name} {entrance.port}",
        secret=settings.secret,
    )


def _check_applies(spec: Spec, progress: Progress) -> None:
    if spec.tls:
        raise ShardlabError("kubernetes does not take --tls: the manifests hold no certificates.")
    if spec.username or spec.password:
        raise ShardlabError(
            "kubernetes takes no user name or password: the user is admin, and your Secret has its password."
        )
    ignored = ["runtime"] * (spec.runtime == "native")
    ignored += [setting for setting in ("bin_dir", "port", "bind") if getattr(spec, setting)]
    if ignored:
        progress.warn(f"Left out, as it does not apply to Kubernetes: {', '.join(map(flag, ignored))}.")


def _check_forms(settings: ManifestSettings) -> None:
    for setting, (form, rule) in _FORMS.items():
        value = getattr(settings, setting)
        if value is not None and not re.fullmatch(form, value, re.ASCII):
            raise ShardlabError(f"{flag(setting)} must {rule}, not {value!r}.")


def _check_folder(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise ShardlabError(f"--out takes a folder, and {folder} is a file. Nothing was changed.")
    for name in names if folder.exists() else ():
        _MANIFEST.check(folder / name, "--out")


def _warn_of_lost_shape(earlier: Path, objects: list[Object], progress: Progress) -> None:
    """The bootstrap adds shards to a running cluster, but changes no set that it finds."""
    if not earlier.exists():
        return
    old, new = _sets(yaml.safe_load_all(earlier.read_text(encoding="utf-8"))), _sets(objects)
    if changed := [name for name in old if name != "routers" and old[name] != new.get(name)]:
        progress.warn(
            f"The members of {', '.join(changed)} have changed. A running cluster can only gain shards and "
            "routers, so if the earlier manifests were applied, apply these to a new namespace."
        )


def _sets(objects: Iterable[Object]) -> dict[str, set[str]]:
    sets: dict[str, set[str]] = {}
    for metadata in (manifest["metadata"] for manifest in objects if manifest["kind"] == "StatefulSet"):
        sets.setdefault(metadata["labels"][SET_LABEL], set()).add(metadata["name"])
    return sets


def _uri(topology: Topology, *, auth: bool) -> str:
    """Every router is named: behind one balanced address, cursors and transactions would lose theirs."""
    hosts = ",".join(node.address for node in topology.entrances)
    options = ["authSource=admin"] * auth
    options += [f"replicaSet={topology.replica_sets[0]}"] * (topology.kind == "replica-set")
    return f"mongodb://{'admin:***@' * auth}{hosts}/{'?' * bool(options)}{'&'.join(options)}"


class _Dumper(yaml.SafeDumper):
    """Writes scripts as blocks, and repeats a value where YAML would refer back to it."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
