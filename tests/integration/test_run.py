"""`shardlab run -- COMMAND`."""

import json
import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from leftovers import leftovers, servers_under
from shardlab.common.waiting import wait_until
from support import ROOT, SHARDLAB, refuses, shardlab

AWKWARD = ["a and b", "", "--help", "-h", "--", "--dry", "$HOME", "*", "'\"", "é\n"]
ECHO = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()])); sys.exit(42)"
APPLICATION = """
import os, sys, pymongo
users = pymongo.MongoClient(os.environ["MONGODB_URI"]).{database}.users
users.insert_many({{"user_id": number}} for number in range(20))
users.find_one({{"user_id": 1}})
users.find_one({{"email": {{"$in": list(range(5000))}}}})
users.update_many({{"age": 1}}, {{"$set": {{"age": 2}}}})
"""
# A shell with a child of its own, as `npm test` has.
SLEEPER = ["sh", "-c", "sleep 300 & echo $$ $!; wait"]


def python(code, *arguments):
    return ["--", sys.executable, "-c", code, *arguments]


@contextmanager
def sleeping_run(*flags):
    """Yield `run`, and the processes of its command, once those have started."""
    with subprocess.Popen([SHARDLAB, "run", *flags, "--", *SLEEPER], stdout=subprocess.PIPE) as run:
        command = []
        try:
            assert select.select([run.stdout], [], [], 240)[0]
            command += [psutil.Process(int(pid)) for pid in run.stdout.readline().split()]
            assert command
            yield run, command
        finally:
            for process in (run, *command):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(params=["shardlab", "invoke", "lab"])
def program(request, tmp_path):
    invoke = Path(SHARDLAB).with_name("invoke")
    if request.param != "lab":
        return {"shardlab": SHARDLAB, "invoke": invoke}[request.param]
    # A checkout whose .venv is up to date, so that ./lab installs nothing.
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (tmp_path / ".venv/bin/python").chmod(0o755)
    wanted = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    (tmp_path / ".venv/installed.txt").write_text("".join(wanted))
    for name in ("lab", "tasks.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path / "lab"


def test_arguments_input_and_exit_code_pass_through_exactly(lab, program):
    words = [program, "run", "--attach", lab.name, *python(ECHO, *AWKWARD)]
    result = subprocess.run(words, cwd=ROOT, input="typed", capture_output=True, text=True, timeout=120)
    assert (json.loads(result.stdout), result.stderr, result.returncode) == ([AWKWARD, "typed"], "", 42)


def test_a_failing_command_keeps_its_code_and_the_logs_but_no_cluster(own_home, tmp_path):
    code = "import os; assert os.environ['DB'] == os.environ['MONGODB_URI']; os.kill(os.getpid(), 9)"
    flags = ["--runtime", "native", "--variable", "DB", "--logs", tmp_path / "logs", "--fail-on-scatter"]
    assert shardlab("run", *flags, *python(code)).returncode == 128 + 9
    saved = {log.stem for log in (tmp_path / "logs").glob("*.log") if log.stat().st_size}
    assert saved == {"config-a", "shard1-a", "shard2-a", "mongos1"}
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_the_audit_fails_a_keyless_query_under_auth_and_tls(own_home, runtime_flags):
    flags = [*runtime_flags, "--auth", "--tls", "--shard", "app.users=user_id:hashed", "--json"]
    application = APPLICATION.format(database="app") + "print('from the command')"
    result = shardlab("run", *flags, "--fail-on-scatter", *python(application))
    report = json.loads(result.stdout)
    assert (result.returncode, report["exit_code"], report["command_exit_code"]) == (3, 3, 0)
    found = [(one["operation"], one["shape"], one["count"]) for one in report["audit"]["findings"]]
    assert found == [("find", "{email: {$in: ?}}", 1), ("update", "{age: ?}", 1)]
    assert report["audit"]["targeted"] == 1
    assert "from the command" in result.stderr
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_the_lines_that_the_audit_prints_make_an_allow_list(lab, database, tmp_path):
    flags = ["--attach", lab.name, "--shard", f"{database.name}.users=user_id:hashed"]
    application = python(APPLICATION.format(database=database.name))
    listed = shardlab("run", *flags, "--audit", *application)
    assert listed.returncode == 0 and "Audit failed: 2 scatter-gather" in listed.stderr
    lines = [line.partition(" × ")[2] for line in listed.stderr.splitlines()]
    (tmp_path / "allowed").write_text("\n".join(lines))
    allowed = shardlab("run", *flags, "--fail-on-scatter", "--allow-file", tmp_path / "allowed", *application)
    assert allowed.returncode == 0 and "Audit passed: 0 scatter-gather, 2 allowed" in allowed.stderr


@pytest.mark.slow
def test_sigterm_ends_the_command_its_children_and_the_cluster(own_home):
    with sleeping_run("--runtime", "native") as (run, command):
        run.terminate()
        assert run.wait(120) == 128 + signal.SIGTERM
        assert all(map(has_ended, command))
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_ctrl_c_at_a_terminal_ends_the_command_and_the_cluster(own_home):
    keyboard, terminal = pty.openpty()
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = ["sh", "-c", "echo started; exec sleep 300"]
    words = [sys.executable, "-c", log_in, SHARDLAB, "run", "--runtime", "native", "--", *command]
    with subprocess.Popen(words, stdin=terminal) as run, os.fdopen(keyboard, "r+b", 0) as screen:
        os.close(terminal)
        while b"started" not in screen.readline():
            assert select.select([screen], [], [], 240)[0]
        screen.write(b"\x03")
        assert run.wait(120) == 128 + signal.SIGINT
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_sigterm_while_the_cluster_starts_leaves_nothing(own_home):
    with subprocess.Popen([SHARDLAB, "run", "--runtime", "native", "--", "sleep", "300"]) as run:
        try:
            wait_until(lambda: servers_under(own_home), "a server", seconds=240)
        finally:
            run.terminate()
        assert run.wait(120) == 128 + signal.SIGTERM
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_the_next_run_reclaims_what_sigkill_left(own_home):
    with sleeping_run("--runtime", "native") as (run, _):
        run.kill()
        run.wait(60)
    assert len(servers_under(own_home)) == 4
    result = shardlab("run", "--runtime", "native", "--", "true")
    assert result.returncode == 0 and "left by a run that was killed" in result.stderr
    assert leftovers(own_home) == []


def test_a_name_in_use_is_refused_and_its_cluster_kept(lab, client):
    assert "exists already" in refuses("run", "--name", lab.name, "--", "true")
    assert client.config.shards.count_documents({}) == 2


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 1, "Give the command after --"),
        (["--", "npm test"], 127, "Give each word on its own"),
        (["--", ROOT / "LICENSE"], 126, "not an executable file"),
        (["--shard", "app.users", "--", "true"], 1, "COLLECTION=KEY"),
        (["--allow", "app.users", "--", "true"], 1, "Add --audit"),
        (["--logs", ROOT / "LICENSE", "--", "true"], 1, "takes a folder"),
    ],
)
def test_bad_input_is_refused_before_a_cluster_starts(own_home, words, code, message):
    result = shardlab("run", *words)
    assert result.returncode == code and message in result.stderr
    assert not own_home.exists()
