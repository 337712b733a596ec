"""The manual, checked against the code and against itself."""

import re

import pytest

import task_reference
from shardlab.cli.program import product_commands
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOR_DEVELOPERS = {"test", "bench", "soak"}


def test_the_task_reference_is_current():
    assert task_reference.PAGE.read_text() == task_reference.render(), "run tests/task_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_manual_exist_with_their_flags(page):
    flags = {task.name: {flag.spelling for flag in task.flags} for task in product_commands()}
    text = page.read_text().replace("\\\n", " ")
    for task, rest in re.findall(r"^(?:\$ )?(?:shardlab|\./lab) ([a-z-]+)(.*)", text, re.MULTILINE):
        if task not in FOR_DEVELOPERS and (task in flags or " --" in rest):
            used = set(re.findall(r" (--[a-z-]+)", re.split(r" -- | #", rest)[0]))
            assert used <= flags[task], f"{task}{rest}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
