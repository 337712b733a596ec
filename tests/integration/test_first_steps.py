"""The README and the tutorial, typed in order, with what their text says of each command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from conda_tools import conda_tool
from leftovers import leftovers
from support import ROOT, SHARDLAB, refuses, reports

pytestmark = pytest.mark.slow


def commands_in(page):
    pending = ""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        for line in block.splitlines(keepends=True):
            pending += line
            try:
                is_whole = not line.endswith("\\\n") and shlex.split(pending, comments=True)
            except ValueError:  # A quotation goes on.
                continue
            if is_whole:
                yield pending.strip()
                pending = ""


def type_in(page, folder, claims):
    """`claims` has, in order, a piece of a command and the patterns that its output must match."""
    variables = {"PATH": f"{Path(SHARDLAB).parent}:{os.environ['PATH']}", "SHARDLAB_RUNTIME": "native"}
    for command in commands_in(page):
        ran = subprocess.run(
            ["sh", "-c", command],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        printed = ran.stdout + ran.stderr
        assert ran.returncode == (3 if "exits 3" in command else 0), f"{command}\n{printed}"
        if claims and claims[0][0] in command:
            for pattern in claims.pop(0)[1:]:
                assert re.search(pattern, printed, re.MULTILINE), f"{command}\n{pattern}\n{printed}"
    assert not claims


def test_the_readme(own_home, tmp_path):
    # As in a clone, but installed already.
    (tmp_path / "lab").symlink_to(SHARDLAB)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    claims = [
        ("scenario", "Use deviceId:", "Measured on 4 real shards: "),
        ("up", "3 config servers, 2 shards of 3 members, 1 router", "^mongodb://127.0.0.1:"),
        ("example", "plan --dump demo/storefront.archive.gz --workload demo/mongod.log --size 2TB"),
        ("plan", "Measured on 4 real shards: ", r"storefront\.orders"),
        ("diagnose", "Problem: jumbo", "Cause: ", "Remedy: "),
        ("run", "every shard", "Audit failed"),
        ("destroy", "Destroyed"),
    ]
    type_in("README.md", tmp_path, claims)
    demo = tmp_path / "demo"
    assert "storefront.orders" in (demo / "plan.html").read_text() and not leftovers(own_home)
    assert '"cpuNanos"' in (demo / "mongod.log").read_text() or sys.platform != "linux"


def test_the_tutorial(own_home, tmp_path):
    claims = [
        ("up", "^mongod --configsvr", "rs.initiate", "sh.addShard", "^mongos "),
        ("shardlab shard", r"^sh.shardCollection\(", r"^shard\d +20,000 .* 10\.\d MB .* 1 "),
        ("sh.status", r"^shard1 +[1-9]", r"^shard2 +[1-9]", "orphans"),
        ('"time": 42', "^Targeted: reaches shard.$"),
        ('"user": 42', "^Scatter-gather: reaches shard1, shard2"),
        ("diagnose", "rising-key, app.events"),
        ("compare", "Use user:1,time:1", r"^time:hashed +poor .* 16\.0 ", r"^user:1,time:1 +good .* 1\.\d "),
        ('"user": 42', "^Targeted: reaches shard.$"),
        ("rules", "A growing chunk splits by itself", "^does not hold"),
        ("drill", r"None of [\d,]+ acknowledged writes was lost"),
    ]
    type_in("docs/tutorial.md", tmp_path, claims)
    assert not leftovers(own_home)


def test_the_example_is_a_real_dump_and_replaces_only_its_own_files(lab, client, tmp_path):
    words = ("example", "storefront", "--out", tmp_path, "--runtime", "native")
    dump = reports(*words)["dump"]
    restore = [conda_tool("mongo-tools", "mongorestore"), f"--uri={lab.uri}", "--gzip", f"--archive={dump}"]
    try:
        subprocess.run(restore, check=True, timeout=300)
        assert client.storefront.open_orders.count_documents({}) > 2000
        assert client.storefront.users.index_information()["email_1"]["unique"]
    finally:
        client.drop_database("storefront")
    (tmp_path / "storefront.py").write_text("# Mine now.")
    assert "storefront.py was not written by shardlab, or has been edited" in refuses(*words)
