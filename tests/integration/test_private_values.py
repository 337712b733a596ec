"""No value from the data or the log is in an output that people share."""

import json

import pytest

from planted import Planter, marks_in
from support import shardlab, succeeds

pytestmark = pytest.mark.slow


def planted(folder, seed):
    planter = Planter(seed)
    planter.write_dump(folder / "dump")
    (folder / "mongod.log").write_text(planter.log())
    return ("--workload", folder / "mongod.log", "--name", "shared")


def test_a_plan_holds_none_and_takes_awkward_indexes_and_collections(lab, tmp_path):
    given, page = planted(tmp_path, 1), tmp_path / "plan.html"
    pins = ("--key", "shop.orders=tenant:1", "--key", "shop.lines=note:1")
    printed = succeeds("plan", "--dump", tmp_path / "dump", *given, *pins, "--json", "--report", page)
    assert not marks_in(printed + page.read_text())
    plan = json.loads(printed)
    actions = {each["collection"]: each["action"] for each in plan["collections"]}
    assert actions == {"shop.orders": "shard", "shop.lines": "shard", "admin.jobs": "leave"}
    assert {"refused", "not-judged"} <= {each["kind"] for each in plan["problems"]}


def test_nor_does_a_comparison_s_page_on_standard_output(lab, tmp_path):
    given = planted(tmp_path, 2)
    query = json.dumps({"grants.zqx@example.com": "O'zqx", "n": "zqx"})
    file = tmp_path / "dump/shop/orders.bson"
    done = shardlab("compare", "--file", file, *given, "--query", query, "--report", "-", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("<!doctype html>") and done.stdout.endswith("-->\n")
    assert not marks_in(done.stdout) and not (tmp_path / "-").exists()
