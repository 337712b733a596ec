"""The GitHub action and workflow, the GitLab job and the example application."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from pymongo import MongoClient

from conda_tools import conda_tool
from leftovers import leftovers
from shardlab.common.folders import cache_folder
from support import ROOT, SHARDLAB

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def finishes(words, folder, variables=None):
    path = {"PATH": f"{Path(SHARDLAB).parent}{os.pathsep}{os.environ['PATH']}"}
    environment = os.environ | path | (variables or {})
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_actionlint_accepts_the_workflow_and_the_action(tmp_path):
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    shutil.copy(ROOT / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    # actionlint reads only an action's metadata, so its steps are also given as a workflow's.
    inputs = {name: details | {"type": "string"} for name, details in ACTION["inputs"].items()}
    outputs = {name: details["value"] for name, details in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (tmp_path / ".github/workflows/steps.yml").write_text(yaml.safe_dump(workflow))
    assert "Found 0 errors in 2 files" in finishes(
        [conda_tool("actionlint", "actionlint"), "-verbose"], tmp_path
    )


@pytest.mark.slow
def test_the_action_starts_a_cluster_for_later_steps_and_masks_its_password(own_home, tmp_path):
    inputs = {name: details["default"] for name, details in ACTION["inputs"].items()}
    inputs |= {"runtime": "native", "shards": "1", "auth": "true"}
    step = next(step for step in ACTION["runs"]["steps"] if step["id"] == "start")
    variables = {name: inputs[re.search(r"inputs\.(\S+)", text)[1]] for name, text in step["env"].items()}
    variables |= {name: str(tmp_path / name) for name in ("GITHUB_ENV", "GITHUB_OUTPUT")}
    printed = finishes(["bash", "-eo", "pipefail", "-c", step["run"]], tmp_path, variables)
    later = dict(line.split("=", 1) for line in (tmp_path / "GITHUB_ENV").read_text().splitlines())
    password = re.match(r"mongodb://\w+:(\w+)@", later["MONGODB_URI"])[1]
    assert [line for line in printed.splitlines() if password in line] == [f"::add-mask::{password}"]
    assert (tmp_path / "GITHUB_OUTPUT").read_text() == f"uri={later['MONGODB_URI']}\n"
    assert later["SHARDLAB_ATTACH"] == "default"
    with MongoClient(later["MONGODB_URI"]) as client:
        assert client.config.shards.count_documents({}) == 1


@pytest.mark.slow
def test_the_action_audits_its_command_under_the_plan(lab, database, tmp_path):
    (tmp_path / "my plan.yaml").write_text(
        f"collections: {{{database.name}.users: {{key: 'user_id:hashed'}}}}"
    )
    (tmp_path / "app.py").write_text(
        f"import os, pymongo; pymongo.MongoClient(os.environ['MONGODB_URI']).{database.name}.users.find_one()"
    )
    inputs = {name: details["default"] for name, details in ACTION["inputs"].items()}
    inputs |= {"plan": "my plan.yaml", "run": "python app.py", "junit": "audit.xml"}
    step = next(step for step in ACTION["runs"]["steps"] if step["id"] == "audit")
    variables = {name: inputs[re.search(r"inputs\.(\S+)", text)[1]] for name, text in step["env"].items()}
    variables |= {"SHARDLAB_ATTACH": lab.name, "GITHUB_ACTIONS": "true"}
    words = ["bash", "-c", 'bash -eo pipefail -c "$0"; test $? = 3', step["run"]]
    assert "::error title=Went to every shard" in finishes(words, tmp_path, variables)
    assert "<failure" in (tmp_path / "audit.xml").read_text()


@pytest.mark.slow
def test_the_gitlab_job_passes_the_example_applications_tests(own_home, tmp_path):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab-ci.yml").read_text())["integration"]
    project = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")
    variables = job["variables"] | {"SHARDLAB_CACHE": str(cache_folder())}
    printed = finishes(["sh", "-ec", "\n".join(job["script"])], project, variables)
    assert "3 passed" in printed and "Audit passed: 0 scatter-gather, 1 allowed" in printed
    assert leftovers(own_home) == []
