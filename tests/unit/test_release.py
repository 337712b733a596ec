"""What lets people pin a release: its version, and the lock on its dependencies."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT, succeeds

LOCK = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def test_the_version_is_the_changelogs_first_heading():
    heading = re.search(r"^#+ (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert succeeds("--version") == f"shardlab {heading}\n"


def test_the_lock_holds_only_exact_versions():
    assert [line for line in LOCK if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []


def test_the_lock_has_a_fitting_version_of_every_dependency():
    pins = [pin for pin in map(Requirement, LOCK) if not pin.marker or pin.marker.evaluate()]
    locked = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    lists = [
        project["dependencies"],
        *project["optional-dependencies"].values(),
        settings["build-system"]["requires"],
    ]
    for wanted in (Requirement(text) for texts in lists for text in texts):
        if wanted.name != "shardlab" and (not wanted.marker or wanted.marker.evaluate()):
            version = locked.get(canonicalize_name(wanted.name))
            assert version and version in wanted.specifier, f"{wanted} is not locked: run .ci/lock"
