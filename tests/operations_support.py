"""Helpers for the tests that scale and break clusters."""

import json
import signal
import subprocess
import threading
from contextlib import contextmanager

from support import SHARDLAB

_SECONDS = 300


@contextmanager
def running(*words):
    """A command in the background. It is killed if it outlasts the block or its deadline."""
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [SHARDLAB, *map(str, words)], stdin=subprocess.DEVNULL, text=True, **pipes
    ) as process:
        deadline = threading.Timer(_SECONDS, process.kill)
        deadline.start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.kill()


def await_progress(process, phrase):
    said = ""
    while phrase not in said:
        line = process.stderr.readline()
        assert line, f"It ended without saying {phrase!r}:\n{said}"
        said += line


def interrupt(*words, at, by):
    """Signal a command once its progress says `at`. Return its exit code and what more it said."""
    with running(*words) as process:
        await_progress(process, at)
        process.send_signal(by)
        said = process.stderr.read()
        return process.wait(), said


@contextmanager
def watching(cluster):
    """The samples of `status --watch`, which Ctrl-C then ends without complaint."""
    with running("status", "--watch", "--json", "--name", cluster.name) as watch:
        yield map(json.loads, watch.stdout)
        watch.send_signal(signal.SIGINT)
        watch.stdout.read()
        assert watch.wait() == 0


@contextmanager
def locked_against_writes(cluster, name):
    with cluster.node_client(name) as member:
        member.admin.command("fsync", lock=True)
        try:
            yield
        finally:
            member.admin.command("fsyncUnlock")


def conditions(status):
    """Of the nodes that `status --json` does not show as running."""
    return {node["name"]: node["condition"] for node in status["nodes"] if node["condition"] != "running"}


def balancer_is_on(client):
    return client.admin.command("balancerStatus")["mode"] != "off"
