"""What has been released stays, under the same names."""

import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import released_interface
import shardlab
from support import ROOT


def test_every_released_name_and_signature_is_still_there():
    released = set(released_interface.FIXTURE.read_text().splitlines())
    if not find_spec("pyspark"):
        released = {fact for fact in released if not fact.startswith(released_interface.SPARK)}
    assert released - set(released_interface.facts()) == set()


def test_the_manual_names_every_export_and_every_member_of_cluster():
    named = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    members = {name for name in dir(shardlab.Cluster) if not name.startswith("_")} - {"state"}
    assert {*shardlab.__all__, *members} - named == set()
    assert all(getattr(shardlab, name).__name__ == name for name in shardlab.__all__)


def test_importing_the_package_or_its_plugin_loads_nothing_heavy():
    code = (
        "import sys, shardlab.pytest_plugin; print({'pymongo', 'numpy', 'rich', 'docker'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_no_class_name_means_two_things():
    sources = (path.read_text() for path in (ROOT / "cluster").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.M))
    assert [name for name, count in names.items() if count > 1] == []
