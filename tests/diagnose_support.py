"""Reading a diagnosis, and running its remedies as a user would."""

import os
import shlex
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from support import SHARDLAB


def found(result, *, notes=True):
    return sorted({fault.kind for fault in result.findings if notes or fault.severity != "note"})


def only(result, kind):
    (fault,) = [fault for fault in result.findings if fault.kind == kind]
    return fault


def chosen(fault, name):
    (choice,) = [choice for choice in fault.choices if choice.name == name]
    return choice


def cure(fault):
    """The commands of a user who takes the first choice, if there are any."""
    assert not (fault.commands and fault.choices)
    return fault.commands or fault.choices[0].commands


def run_printed(command, uri=None):
    """In a shell, with `uri` in the place of URI."""
    path = f"{Path(SHARDLAB).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["sh", "-c", command.replace("--uri URI", f"--uri {shlex.quote(uri or 'URI')}")],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert "Traceback" not in ran.stderr and "Unexpected" not in ran.stderr, ran.stderr
    return ran


def paste(commands, uri=None):
    assert commands
    for command in commands:
        ran = run_printed(command, uri)
        assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"


def address_of(lab, shard):
    """A connection string for the shard itself, with the lab's login."""
    with lab.client() as client:
        hosts = client.config.shards.find_one({"_id": shard})["host"].partition("/")[2]
    login, at, _ = lab.uri.removeprefix("mongodb://").rpartition("@")
    return f"mongodb://{login}{at}{hosts}/"


def set_aside(client, name):
    """Every document that a repair of this collection has kept."""
    databases = [
        database for database in client.list_database_names() if database.startswith("shardlab_aside")
    ]
    return [copy["document"] for database in databases for copy in client[database][str(name)].find()]


@contextmanager
def repeating(operation):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            operation()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
