"""The first process of the image shardlab/cluster. These are no tasks of `shardlab`, as they open a port."""

import compileall
import contextlib
import fcntl
import os
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.command import command
from shardlab.cli.container.official_image import (
    find_scripts,
    own_words,
    refuse_foreign_data,
    run_scripts,
    with_root_user,
)
from shardlab.cli.flags import FROM_ENVIRONMENT
from shardlab.cli.launch import Launch
from shardlab.cli.options import Output
from shardlab.cli.program import main
from shardlab.cluster import Cluster
from shardlab.common.folders import cache_folder, home_folder
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.one_container import (
    AUDIT_PORT,
    INITIAL_DATA,
    MOUNTED_PLAN,
    PLACES,
    PORT,
    READY_FILE,
    SERVERS,
)
from shardlab.topology.nodes import ANY_ADDRESS
from shardlab.topology.spec import read_spec

if TYPE_CHECKING:
    from shardlab.sharding.plan_file import PlanFile

_FIXED = {"runtime": "native", "bin_dir": SERVERS, "image": None}


@command
def serve(
    *,
    plan: Annotated[
        str | None, f"A plan's YAML, or its path; {MOUNTED_PLAN} if there", FROM_ENVIRONMENT
    ] = None,
    audit: Annotated[
        bool, f"Audit the job, and give the verdict on port {AUDIT_PORT}", FROM_ENVIRONMENT
    ] = False,
    launch: Launch,
    output: Output,
) -> None:
    """Run a cluster until the container is stopped or a node ends."""
    from shardlab.lifecycle.foreground import is_first_start, serving, watch
    from shardlab.lifecycle.observing.summary import summarise

    spec = read_spec(**with_root_user(launch.settings()) | _FIXED)
    planned, address = _read_plan(plan), (spec.bind or ANY_ADDRESS, spec.port or PORT)
    set_up = partial(_apply, planned, output.progress) if planned else None
    for folder in (home_folder(), READY_FILE.parent):
        if not os.access(folder, os.W_OK):
            raise ShardlabError(
                f"User {os.getuid()} cannot write to {folder}. Mount a named volume there, or run the "
                "container with the --user that owns the mounted folder."
            )
    refuse_foreign_data()
    scripts = find_scripts(output.progress) if is_first_start(DEFAULT_CLUSTER) else []

    def seed() -> None:
        run_scripts(scripts, Cluster.open().uri, output.progress)

    _fill_the_cache()
    # SystemExit is SIGTERM. Being stopped is how a service ends well.
    with (
        contextlib.suppress(SystemExit, KeyboardInterrupt),
        serving(
            DEFAULT_CLUSTER,
            spec,
            output.progress,
            seed=seed if scripts else None,
            set_up=set_up,
            is_relayed=audit,
        ) as state,
        READY_FILE.open("w") as ready,
        contextlib.ExitStack() as stack,
    ):
        if audit:
            from shardlab.cli.container.audit_service import begin_audit
            from shardlab.harness.relay import kept_sharded

            # The port opens only now, so that no client comes before the audit.
            begin_audit(Cluster.open(), address[0], planned)
            stack.enter_context(kept_sharded(Cluster.open(), planned, {}, address))
        fcntl.flock(ready, fcntl.LOCK_EX)
        print(f"Ready on port {address[1]}: {summarise(state, 'running').description}", flush=True)
        watch(state.name)
    print("Stopped.")


@command
def prepare() -> None:
    """While the image is built, make the default cluster's initial data."""
    from shardlab.lifecycle.foreground import serving

    compileall.compile_dir(Path(__file__).parents[2], quiet=1)
    with serving(DEFAULT_CLUSTER, read_spec(**_FIXED), SILENT):
        shutil.copytree(cache_folder() / INITIAL_DATA.name, INITIAL_DATA)
    for path in INITIAL_DATA.rglob("*"):
        path.chmod(0o755)
    shutil.rmtree(cache_folder())


def _fill_the_cache() -> None:
    """A copy, since the cache is written to and forgets what is old."""
    for source in INITIAL_DATA.glob("*/*"):
        copy = cache_folder() / source.relative_to(INITIAL_DATA.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)


def _read_plan(given: str | None) -> "PlanFile | None":
    """The plan is read now, so that a mistake in it starts nothing."""
    if given is None and not MOUNTED_PLAN.exists():
        return None
    from shardlab.sharding.plan_file import read_plan

    path = Path(given or MOUNTED_PLAN)
    if given and ":" in given:  # A CI service starts before the checkout, so it has no file to mount.
        path = Path(tempfile.gettempdir(), "SHARDLAB_PLAN")
        path.write_text(given, encoding="utf-8")
    elif path.is_dir():
        raise ShardlabError(f"{path} is a folder, as Docker makes it when the file to mount does not exist.")
    return read_plan(path)


def _apply(plan: "PlanFile", progress: Progress) -> None:
    from shardlab.sharding.applying import apply_plan

    with Cluster.open().client() as client:
        applied = apply_plan(client, plan, for_tests=True, progress=progress)
    for collection in applied.collections:
        for warning in collection.warnings:
            progress.warn(f"{collection.collection}: {warning}")


if __name__ == "__main__":
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    # GitLab passes a job's variables to its services, and a Kubernetes Service named shardlab sets this one.
    os.environ.update(PLACES)
    if os.environ.get("SHARDLAB_PORT", "").startswith("tcp://"):
        del os.environ["SHARDLAB_PORT"]
    try:
        sys.argv[1:] = own_words(sys.argv[1:], {"--help", *(flag.spelling for flag in serve.flags)})
    except ShardlabError as refusal:
        sys.exit(str(refusal))
    main(serve, prepare)
