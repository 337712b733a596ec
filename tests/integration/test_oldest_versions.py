"""Each task that takes --uri states its oldest MongoDB, and refuses an older one before it starts."""

import subprocess
import sys

import pytest

from shardlab.cli.program import product_commands

TASKS = {task.name: task for task in product_commands() if any(flag.name == "uri" for flag in task.flags)}
ON_COLLECTION = "--collection old.things"
NEEDED_WORDS = {
    "apply": "plan.yaml",
    "balancer": "off",
    "capture": "--out capture",
    "compare": f"{ON_COLLECTION} --key a",
    "explain": "--query {}",
    "export": f"{ON_COLLECTION} --out export --workers 1",
    "load": f"a.jsonl {ON_COLLECTION}",
    "move": "--at {} --to shard1",
    "partition": ON_COLLECTION,
    "refine": "--key a",
    "repair": "orphans",
    "reshard": "--key a",
    "shard": "--key a",
    "split": "--parts 2",
    "zone": "list",
}


# A lab cannot be that old, so the task is made to need a version that does not exist yet.
DEMANDING = """
import sys
from shardlab.cli.program import main
from shardlab.common.versions import OLDEST
OLDEST[sys.argv[1]] = (99, 0)
main()
"""


def test_every_task_with_a_uri_states_its_oldest_version():
    assert [name for name, task in TASKS.items() if "it needs MongoDB" not in task.description] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_a_server_older_than_the_task_needs_is_refused(lab, client, name, tmp_path):
    (tmp_path / "plan.yaml").write_text("collections: {old.things: {key: a}}")
    (tmp_path / "a.jsonl").write_text("{}")
    words = [sys.executable, "-c", DEMANDING, name, *NEEDED_WORDS.get(name, "").split(), "--uri", lab.uri]
    result = subprocess.run(words, cwd=tmp_path, input="", capture_output=True, text=True, timeout=120)
    assert f"{name} needs MongoDB 99.0 or later, and this is 8.0." in result.stderr
    assert result.returncode == 1 and "old" not in client.list_database_names()
