"""Trials that give a cluster a hard place to live in. Each returns what it did."""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pymongo.errors import PyMongoError

from benchmarks.machine import run
from benchmarks.soak.subject import NotPossibleHere, Subject, expect
from shardlab.errors import ShardlabError
from shardlab.lifecycle.state import STATE_FILE
from tests.leftovers import servers_under

_SECURED = ("--auth", "--tls")


def full_disk(subject: Subject) -> str:
    with _small_disk(subject.home / "disk", megabytes=1500) as disk:
        on_it, ballast = replace(subject, home=disk), disk / "ballast"
        try:
            for free_mb in (0, 5):
                _fill(ballast, free_mb)
                _expect_disk_blamed(on_it.fail("up", *on_it.flags))
            ballast.unlink()
            on_it.up()
            _fill(ballast, 30)
            with on_it.client() as client, contextlib.suppress(PyMongoError):
                for _ in range(1000):
                    on_it.write(client, padding=20_000)
            _expect_disk_blamed(" ".join(json.loads(on_it.run("status", "--json"))["problems"]))
            ballast.unlink()
            on_it.up()
            on_it.run("snapshot", "save", "kept")
            on_it.run("down")
            _fill(ballast, 1)
            for action in ("save", "restore"):
                _expect_disk_blamed(on_it.fail("snapshot", action, "kept"))
            ballast.unlink()
            on_it.run("snapshot", "restore", "kept")
            on_it.up()
            return f"named by up, status and snapshot; {len(on_it.acknowledged):,} documents kept"
        finally:
            on_it.destroy()


def truncated_state(subject: Subject) -> str:
    subject.up()
    stored = subject.folder / STATE_FILE
    os.truncate(stored, stored.stat().st_size // 2)
    subject.run("down")
    subject.up()
    for copy in subject.folder.glob("state*.json"):
        os.truncate(copy, 10)
    expect("state.json is damaged" in subject.fail("up"), "up did not name the damaged file")
    return "one copy cut: carried on; both cut: named, and destroy found everything"


def recycled_pid(subject: Subject) -> str:
    subject.up()
    subject.kill_servers()
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            for task in ("down", "up", "destroy"):
                for pid_file in subject.folder.glob("nodes/*/pid"):
                    pid_file.write_text(f"{bystander.pid}\n")
                subject.up() if task == "up" else subject.run(task)
                expect(bystander.poll() is None, f"{task} signalled a process that is not shardlab's")
        finally:
            bystander.kill()
    return "a bystander holding the servers' recorded id outlived down, up and destroy"


def other_user(subject: Subject) -> str:
    if os.geteuid():
        subject.up()
        return "the whole soak runs without root"
    user = pwd.getpwnam("nobody")
    through = ("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
    try:
        run(*through, "env", sys.executable, "-c", "import shardlab.cluster")
    except ShardlabError as error:
        raise NotPossibleHere("the user nobody cannot run this Python environment") from error
    os.chown(subject.home, user.pw_uid, user.pw_gid)
    variables = {"HOME": str(subject.home), "SHARDLAB_CACHE": str(subject.home / "cache")}
    _live_a_life(replace(subject, flags=subject.flags + _SECURED, through=through, variables=variables))
    return "as nobody, from fetching MongoDB to destroy, with auth and TLS"


def odd_home(subject: Subject) -> str:
    home = subject.home / "Zoë's données & 数据 (100%)"
    home.mkdir()
    variables = {"SHARDLAB_CACHE": str(home / "cache")}
    _live_a_life(replace(subject, home=home, flags=subject.flags + _SECURED, variables=variables))
    return f"home and cache in {home.name}, with auth and TLS"


def _live_a_life(subject: Subject) -> None:
    try:
        subject.up()
        subject.run("snapshot", "save", "kept")
        subject.run("snapshot", "restore", "kept")
        subject.run("down")
        expect(not servers_under(subject.home), "down left servers running")
        subject.up()
    finally:
        subject.destroy()


@contextlib.contextmanager
def _small_disk(folder: Path, megabytes: int) -> Iterator[Path]:
    folder.mkdir()
    try:
        run("mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "shardlab-soak", folder)
    except ShardlabError as error:
        raise NotPossibleHere("mounting a small disk needs root on Linux") from error
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


def _fill(ballast: Path, free_mb: int) -> None:
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(ballast.parent).free - free_mb * 1024**2)


def _expect_disk_blamed(message: str) -> None:
    expect("disk is full" in message or "No space left" in message, f"the full disk was not named: {message}")
