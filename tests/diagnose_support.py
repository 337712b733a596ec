"""Reading a diagnosis, and running its remedies as a user would."""

import os
import subprocess
from pathlib import Path

from support import SHARDLAB


def found(result, *, notes=True):
    return sorted({each.kind for each in result.findings if notes or each.severity != "note"})


def only(result, kind):
    (fault,) = [each for each in result.findings if each.kind == kind]
    return fault


def paste(commands, **placeholders):
    """Into a shell, each in turn. `placeholders` are what the user fills in, such as URI."""
    assert commands
    path = f"{Path(SHARDLAB).parent}{os.pathsep}{os.environ['PATH']}"
    for command in commands:
        for placeholder, value in placeholders.items():
            command = command.replace(f"'{placeholder}'", repr(value)).replace(
                f" {placeholder}", f" '{value}'"
            )
        ran = subprocess.run(
            ["sh", "-c", command],
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
