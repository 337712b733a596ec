"""Commands that are killed, hung up on or left without a reader lose nothing and leave nothing."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from shardlab.common.changes.making import scratch_database, server_parameters
from shardlab.common.changes.records import recorded_changes
from shardlab.common.output_files import REPORT
from shardlab.common.waiting import wait_until
from shardlab.rules.checking import SCRATCH_PREFIX
from shardlab.sharding.zones import list_zones
from support import SHARDLAB, reports, shardlab, succeeds

# The second rule waits for the balancer, so the first one's zone stays for a while.
RULES = ["rules", "--only", "zones", "--only", "ranged-id"]
MINIMUM = "reshardingMinimumOperationDurationMillis"


@contextmanager
def started(*words, **options):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, words)), **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def scratch(client):
    names = client.list_database_names() + [zone.name for zone in list_zones(client)]
    return [name for name in names if name.startswith(SCRATCH_PREFIX)]


def await_zone(client):
    wait_until(lambda: client.config.tags.find_one({"tag": {"$regex": SCRATCH_PREFIX}}), "a zone", seconds=90)


def parameter(node, name):
    return node.admin.command({"getParameter": 1, name: 1})[name]


def test_closing_the_terminal_cleans_up(lab, client):
    ours, theirs = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with started(sys.executable, "-c", login, SHARDLAB, *RULES, "--name", lab.name, stdin=theirs) as process:
        os.close(theirs)
        await_zone(client)
        os.close(ours)
        process.send_signal(signal.SIGHUP)  # The shell passes on one of its own.
        assert process.wait(120) == 128 + signal.SIGHUP
    assert scratch(client) == [] and recorded_changes() == []


@pytest.mark.slow
@pytest.mark.parametrize(("killed", "following"), [("name", "name"), ("uri", "uri"), ("uri", "name")])
def test_the_next_command_removes_what_a_killed_rules_left(lab, client, killed, following):
    with started(SHARDLAB, *RULES, f"--{killed}", getattr(lab, killed)):
        await_zone(client)
    assert scratch(client)
    result = shardlab("status", f"--{following}", getattr(lab, following))
    assert result.returncode == 0 and "Undoing what an interrupted command left" in result.stderr
    assert scratch(client) == [] and recorded_changes() == []


@pytest.mark.slow
def test_the_next_command_ends_a_killed_reshard_of_rules_and_puts_its_parameters_back(lab, client):
    with lab.shard_client("configRS") as primary:
        was, running = parameter(primary, MINIMUM), {"ns": {"$regex": SCRATCH_PREFIX}, "state": "cloning"}
        with started(SHARDLAB, "rules", "--only", "fixed-key", "--name", lab.name):
            operations = client.config.reshardingOperations
            wait_until(lambda: operations.find_one(running), "a reshard", seconds=90, interval=0.005)
        assert parameter(primary, MINIMUM) == 0
        succeeds("uri", "--name", lab.name)
        assert parameter(primary, MINIMUM) == was > 0
    assert scratch(client) == [] and recorded_changes() == []


@pytest.mark.slow
def test_an_audit_outlasts_its_childs_commands_and_is_undone_after_a_kill(lab):
    def is_recording():
        with lab.node_client("mongos1") as router:
            return router.admin.command("serverStatus")["trafficRecording"]["running"]

    child = ["sh", "-c", f'"$0" status --name {lab.name} >/dev/null && echo done && cat', SHARDLAB]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(SHARDLAB, "run", "--attach", lab.name, "--audit", "--", *child, **pipes) as process:
        assert process.stdout.readline() == b"done\n"
    assert is_recording()
    succeeds("uri", "--name", lab.name)
    assert not is_recording() and recorded_changes() == []


def test_a_living_makers_change_stays_and_overlapping_ones_end_at_the_original(lab, client):
    with lab.node_client("shard1-a") as node, scratch_database(client, "living"):
        client.living.things.insert_one({})
        was = parameter(node, "maxLogSizeKB")
        first, second = (server_parameters(node, {"maxLogSizeKB": size}) for size in (77, 88))
        first.__enter__()
        with second:
            succeeds("uri", "--name", lab.name)
            assert parameter(node, "maxLogSizeKB") == 88 and client.living.things.find_one()
            first.__exit__(None, None, None)
        assert parameter(node, "maxLogSizeKB") == was
    assert "living" not in client.list_database_names()


def test_the_first_releases_notes_are_undone(lab, client):
    with lab.node_client("mongos1") as node:
        usual = {"slow_milliseconds": node.admin.command("profile", -1)["slowms"], "entry_kilobytes": 10}
        node.admin.command("profile", 0, slowms=-1)
        client.admin.command("balancerStop")
        notes = {
            "audit.json": {"format": 1, "run": "a", "keys": {}, "usual": {"mongos1": usual}},
            "borrowed.json": {"format": 1, "balancer_was_on": True, "election_timeouts": {}},
        }
        for name, content in notes.items():
            (lab.state.folder / name).write_text(json.dumps(content))
        succeeds("uri", "--name", lab.name)
        assert node.admin.command("profile", -1)["slowms"] == usual["slow_milliseconds"]
    assert client.admin.command("balancerStatus")["mode"] != "off"
    assert recorded_changes() == [] and not any((lab.state.folder / name).exists() for name in notes)


def test_uri_loads_no_driver_while_there_is_nothing_to_undo(lab, client):
    with scratch_database(client, "living"):
        imports = shardlab("uri", "--name", lab.name, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "shardlab.cluster" in imports and "pymongo" not in imports and " rich" not in imports


def test_a_variable_stands_in_for_the_uri(lab):
    by_flag = reports("balancer", "status", "--uri", "env:THEIRS", env={"THEIRS": lab.uri})
    assert (
        by_flag["chunk_size_mb"]
        == reports("balancer", "status", env={"SHARDLAB_URI": lab.uri})["chunk_size_mb"]
    )


@contextmanager
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        yield pipe


@pytest.mark.slow
def test_a_comparison_that_nobody_reads_still_writes_its_report(lab, client, tmp_path):
    before, report = set(client.list_database_names()), tmp_path / "r.html"
    (tmp_path / "a.jsonl").write_text("".join(f'{{"a": {n}}}\n' for n in range(500)))
    words = ["compare", "--file", tmp_path / "a.jsonl", "--key", "a:hashed", "--report", report]
    with (
        unread_pipe() as pipe,
        started(SHARDLAB, *words, "--name", lab.name, stdout=pipe, stderr=pipe) as task,
    ):
        code = task.wait(300)
    for name in set(client.list_database_names()) - before:
        client.drop_database(name)
    assert code == 128 + signal.SIGPIPE
    assert "<svg" in report.read_text() and REPORT.objection(report) is None


def test_closed_streams_cost_no_work(lab, client, database, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n')
    words = ["load", "--file", tmp_path / "a.jsonl", "--collection", f"{database.name}.a", "--name", lab.name]
    with started("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", SHARDLAB, *words) as process:
        assert process.wait(120) == 0
    assert database.a.count_documents({}) == 1


def test_a_task_without_an_end_stops_when_its_reader_does(lab):
    words = ["logs", "mongos1", "--follow", "--name", lab.name]
    with unread_pipe() as pipe, started(SHARDLAB, *words, stdout=pipe) as process:
        assert process.wait(60) == 128 + signal.SIGPIPE


def test_a_task_leaves_exit_handlers_alone(lab):
    code = """
import atexit
from shardlab.cli.program import main
atexit.register(lambda usual: print("as it was:", atexit.register is usual), atexit.register)
main()
"""
    words = [sys.executable, "-c", code, "balancer", "status", "--name", lab.name]
    printed = subprocess.run(words, capture_output=True, text=True, timeout=120).stdout
    assert printed.endswith("as it was: True\n") and "128" in printed
