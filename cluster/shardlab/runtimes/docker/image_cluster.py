"""shardlab/cluster: the servers' image, with Python, shardlab and a small cluster's initial data on top."""

import hashlib
import shutil
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import shardlab
from shardlab.common.bundled import bundled_folder
from shardlab.common.waiting import wait_until
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.archives import SERVER_UID
from shardlab.runtimes.binaries import ensure_binaries
from shardlab.runtimes.docker.engine import docker_errors, engine, image_id
from shardlab.runtimes.docker.image_build import (
    SERVER_PREFIX,
    ensure_built_image,
    require_linux,
    server_files,
    shared_libraries,
)
from shardlab.runtimes.docker.image_python import (
    PACKAGES,
    PYTHON,
    add_files,
    files_under,
    python_files,
    required_by,
)
from shardlab.runtimes.one_container import HEALTH_CHECK, HEALTH_WAIT_SECONDS, PLACES, PORT

_MAKEUP_LABEL = "shardlab.makeup"
_SOURCE = Path(shardlab.__file__).parent
_ENTRY = [PYTHON, "-P", "-m", "shardlab.cli.container"]
_LAUNCHER = f"#!{PYTHON} -P\nfrom shardlab.cli.program import main\n\nmain()\n"
_PREPARE_SECONDS = 600
# Failures count only after the start period, which is long enough for the largest cluster on few cores.
_HEALTH_SECONDS = {"Interval": 2, "Timeout": 2 * HEALTH_WAIT_SECONDS, "StartPeriod": 600}


def ensure_cluster_image(version: str, progress: Progress = SILENT, *, rebuild: bool = False) -> str:
    """It is built again whenever shardlab, Python, a package or the servers' image has changed."""
    require_linux("build it on a Linux machine or in CI, and pull it from your registry")
    name, base = f"shardlab/cluster:{version}", ensure_built_image(version, progress)
    packages = required_by("shardlab", leaving_out=["py-rattler"])  # It only fetches the servers.
    makeup = _makeup(base, packages)
    with docker_errors(f"build {name}"):
        labels = engine().inspect_image(name)["Config"]["Labels"] if image_id(name) else None
        if rebuild or (labels or {}).get(_MAKEUP_LABEL) != makeup:
            with progress.bar(f"Building {name}", None), tempfile.TemporaryFile() as layer:
                variables = _write_layer(layer, ensure_binaries(version, progress), packages)
                _prepare_and_commit(name, base, layer, variables, makeup)
    return name


def _makeup(base: str, packages: list[str]) -> str:
    digest = hashlib.sha256(repr([image_id(base), sys.version, *map(metadata.version, packages)]).encode())
    for _, source in sorted(_own_files().items()):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _own_files() -> dict[Path, Path]:
    """Laid out as in a wheel, also when shardlab runs from a checkout."""
    folders = {f"shardlab/_bundled/{name}": bundled_folder(name) for name in ("scenarios", "examples")}
    folders["shardlab"] = _SOURCE
    return {
        PACKAGES / inside / path.relative_to(folder): path
        for inside, folder in folders.items()
        for path in files_under(folder, ["__pycache__"])
    }


def _write_layer(layer: IO[bytes], binaries: Path, packages: list[str]) -> dict[str, str]:
    files, variables = python_files(packages)
    # Python brings today's C library, and the servers' parts of it must be of the same release.
    files |= {path: path for path in server_files(binaries) if not path.is_relative_to(SERVER_PREFIX)}
    if bash := shutil.which("bash"):  # Testcontainers for Java and others look for an open port with it.
        files |= dict.fromkeys(map(Path, ("/bin/sh", "/bin/bash")), Path(bash))
        files |= {path: path for path in shared_libraries([Path(bash)])}
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=layer, mode="w") as tar:
        written = {
            Path("/bin/shardlab"): _LAUNCHER,
            PACKAGES
            / "shardlab.dist-info/METADATA": f"Name: shardlab\nVersion: {metadata.version('shardlab')}\n",
        }
        for inside, text in written.items():
            files[inside] = Path(scratch, inside.name)
            files[inside].write_text(text)
        add_files(tar, files | _own_files())
    layer.seek(0)
    return variables | PLACES | {"HOME": "/tmp", "LANG": "C.UTF-8"}


def _prepare_and_commit(
    name: str, base: str, layer: IO[bytes], variables: dict[str, str], makeup: str
) -> None:
    api = engine()
    settings: dict[str, Any] = {"Env": [f"{key}={value}" for key, value in variables.items()]}
    # As root, so that the byte code of all that a start imports is written, and the data is read-only later.
    preparing = {"Image": base, "Entrypoint": [*_ENTRY, "prepare"], "User": "0:0"}
    container = api.create_container_from_config(
        settings | preparing | {"HostConfig": {"NetworkMode": "none"}}
    )
    try:
        api.put_archive(container, "/", layer)
        api.start(container)
        wait_until(
            lambda: not api.inspect_container(container)["State"]["Running"],
            f"a cluster to start in {name}",
            seconds=_PREPARE_SECONDS,
            interval=0.25,
        )
        if api.wait(container)["StatusCode"]:
            said = api.logs(container, tail=20).decode(errors="replace").rstrip()
            raise ShardlabError(f"{name} was not built, since a cluster did not start in it:\n{said}")
        nanoseconds = {key: seconds * 10**9 for key, seconds in _HEALTH_SECONDS.items()}
        settings |= {
            "Entrypoint": [*_ENTRY, "serve"],
            "User": f"{SERVER_UID}:{SERVER_UID}",
            "ExposedPorts": {f"{PORT}/tcp": {}},
            "Healthcheck": {"Test": ["CMD", PYTHON, "-S", "-c", HEALTH_CHECK], **nanoseconds},
            "Labels": {_MAKEUP_LABEL: makeup},
        }
        repository, _, tag = name.partition(":")
        api.commit(container, repository, tag, conf=settings)
    finally:
        api.remove_container(container, v=True, force=True)
