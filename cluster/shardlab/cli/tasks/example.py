"""Something to try the other tasks on."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from shardlab.cli.command import command
from shardlab.cli.flags import FROM_ENVIRONMENT
from shardlab.cli.options import Lab, Output
from shardlab.common.hints import hint
from shardlab.errors import run_hint


@command
def example(
    application: Annotated[Literal["storefront"], "The example"],
    /,
    *,
    out: Annotated[Path, "The folder to write to"],
    runtime: Annotated[
        Literal["auto", "docker", "native"] | None, "Where its server runs", FROM_ENVIRONMENT
    ] = None,
    mongo_version: Annotated[
        str | None, "MongoDB 7.0, 8.0 or 8.3; 8.0 if not given", FROM_ENVIRONMENT
    ] = None,
    image: Annotated[str | None, "Docker image to run", FROM_ENVIRONMENT] = None,
    bin_dir: Annotated[Path | None, "Folder holding your own mongod and mongos", FROM_ENVIRONMENT] = None,
    lab: Lab,
    output: Output,
) -> None:
    """Make the dump and the server log of a sample application, to try plan and the audit on.

    storefront is a shop with 200 stores. It runs for a few seconds on a throw-away server.
    """
    from shardlab.example.making import make_example

    settings = {"runtime": runtime, "mongo_version": mongo_version, "image": image, "bin_dir": bin_dir}
    files = make_example(application, out, settings, output.progress)
    plan, page = out / "plan.yaml", out / "plan.html"
    planning = hint("plan", dump=files.dump, workload=files.log, size="2TB", out=plan, report=page)
    gate = shlex.join(
        ["run", "--plan", str(plan), "--fail-on-scatter", "--", sys.executable, files.application]
    )
    lines = [
        f"Wrote {files.dump}, {files.log} and the application, {files.application}.",
        f"\nTo plan its sharding:\n  {planning}",
        f"\nThen, to see the CI gate stop it:\n  {run_hint(gate)}",
    ]
    output.tell(files, "\n".join(lines))
