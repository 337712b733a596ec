"""Earlier releases, from this repository's history, to make what users have stored."""

import os
import subprocess
import sys
from pathlib import Path

FIRST, SECOND, LAST = "ddd5a09", "d8c3019", "523a0c3"
# The first cannot read which ports today's clusters have claimed, and another worker may be starting one.
_OWN_PORTS = """
from shardlab.lifecycle import ports
ports.USUAL_PORT, ports._BLOCKS = 25017, range(25100, 26000, 20)
"""


def check_out(folder: Path, *paths: str, commit: str = LAST) -> Path:
    archive = subprocess.run(
        ["git", "archive", commit, *paths], cwd=Path(__file__).parents[1], capture_output=True, timeout=60
    )
    assert archive.returncode == 0, f"This test needs the full history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True, timeout=60)
    return folder


def run_released(folder: Path, code: str) -> str:
    """Run Python code, with the release checked out in `folder` as `shardlab`, and return its output."""
    guard = f"import shardlab; assert shardlab.__file__.startswith({str(folder)!r})\n"
    if (folder / "cluster/shardlab/lifecycle/ports.py").exists():
        guard += _OWN_PORTS
    result = subprocess.run(
        [sys.executable, "-c", guard + code],
        env=os.environ | {"PYTHONPATH": str(folder / "cluster")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
