"""Helpers that tests import."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SHARDLAB = str(Path(sys.executable).with_name("shardlab"))


def shardlab(*words, env=None, cwd=None, timeout=300):
    """Run the installed command as a user would."""
    return subprocess.run(
        [SHARDLAB, *map(str, words)],
        env=os.environ | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def succeeds(*words, **options):
    """Run a command that must work, and return its stdout."""
    result = shardlab(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def reports(*words, **options):
    """Run a command with --json, and return the document."""
    return json.loads(succeeds(*words, "--json", **options))


def refuses(*words, **options):
    """Run a command that must fail with a message of its own, and return the message."""
    result = shardlab(*words, **options)
    assert result.returncode != 0, result.stdout
    assert "Traceback" not in result.stderr and "Unexpected" not in result.stderr, result.stderr
    return result.stderr
