"""Bad input gives one clear message and changes nothing."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from shardlab.cli.program import product_commands
from support import ROOT, refuses, succeeds


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("up --shards 0", "--shards must be from 1 to 64, not 0."),
        ("up --shards x", "--shards must be a whole number, not 'x'."),
        ("up --runtime podman", "--runtime must be one of auto, docker, native"),
        ("up --name ../x", "'../x' cannot name a cluster."),
        ("destroy --name ../x", "'../x' cannot name a cluster."),
        ("up --bind 0.0.0.0", "needs --auth"),
        ("up --bin-dir nowhere", "has no executable mongod"),
        ("up --spec nowhere.yaml", "Cannot read nowhere.yaml"),
        ("shard --key a:bogus", "bogus"),
        ("shard --key user_id:hashed", "There is no cluster named 'default'. Start one with: shardlab up"),
        ("down", "There is no cluster named 'default'"),
        ("upp", "There is no task 'upp'. Did you mean up?"),
        ("up --shard 3", "up has no flag --shard. Did you mean --shards?"),
        ("up --shards", "--shards needs a value."),
        ("compare orders.csv", "compare does not take 'orders.csv' without a flag"),
        ("compare --file orders.csv --order-by day", "There is no file orders.csv."),
        ("logs", "See: shardlab logs --help"),
        ("destroy --dry", "--dry is refused"),
        ("snapshot save ../x", "'../x' cannot name a snapshot."),
    ],
)
def test_a_bad_command_is_refused(own_home, words, message):
    said = refuses(*words.split())
    assert message in said and len(said.splitlines()) == 1
    assert not [path for path in own_home.rglob("*") if path.is_file()]


def test_a_bad_variable_is_named(own_home):
    assert "SHARDLAB_SHARDS must be a whole number" in refuses("up", env={"SHARDLAB_SHARDS": "many"})


def test_a_misspelt_spec_key_gets_a_suggestion(own_home, tmp_path):
    (tmp_path / "spec.yaml").write_text("shrads: 3\n")
    said = refuses("up", "--spec", "spec.yaml", cwd=tmp_path)
    assert "spec.yaml: Unknown field `shrads`. Did you mean `shards`?" in said


def test_asking_for_docker_without_an_engine_points_to_native(own_home, tmp_path):
    said = refuses("up", "--runtime", "docker", env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert "No Docker engine answers" in said and "--runtime native" in said


@pytest.mark.parametrize("flag", ["--dry", "--version", "--help", "status"])
def test_plain_invoke_never_runs_a_task_given_words_meant_for_something_else(own_home, flag):
    (own_home / "clusters/default").mkdir(parents=True)
    invoke = Path(sys.executable).with_name("invoke")
    result = subprocess.run([invoke, "destroy", flag], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (result.returncode == 0) == (flag == "--help"), result.stderr
    assert (own_home / "clusters/default").exists()


def test_help_begins_with_up_and_has_every_task_under_a_job():
    printed = succeeds("--help")
    listed = re.findall(r"^  ([a-z-]+) ", printed, re.MULTILINE)
    assert listed[0] == "up" and sorted(listed) == sorted(task.name for task in product_commands())
    assert "Other:" not in printed, "name the new task in cli/overview.py"
    assert re.search(r"Network and security:\n(  .*\n)*  --auth ", succeeds("run", "--help"))
    invoke = Path(sys.executable).with_name("invoke")
    by_invoke = subprocess.run(
        [invoke, "--list"], cwd=ROOT, capture_output=True, text=True, timeout=60
    ).stdout
    assert all(f"\n  {name} " in by_invoke for name in listed)


def test_help_after_a_task_that_takes_a_name_is_help(own_home):
    assert succeeds("scenario", "--help").startswith("Usage: shardlab")
