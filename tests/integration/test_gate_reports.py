"""The gate says where: in the terminal, in JUnit XML, on GitHub, and in an allow file."""

import sys
from xml.etree import ElementTree

import pytest

from shardlab.common.folders import cache_folder
from support import shardlab

# Read before pytester moves HOME, and with it the binaries.
CACHE = cache_folder()
PLAN = "collections: {{{database}.users: {{key: 'user_id:hashed'}}}}"
APPLICATION = """
import os, pymongo

users = pymongo.MongoClient(os.environ["MONGODB_URI"], appname="accounts")[os.environ["DATABASE"]].users

def by_id(number):
    return users.find_one({"user_id": number})

def by_email(email):
    return users.find_one({"email": email}, comment="<b>log in</b> 100%")
"""
TESTS = """
import asyncio, os, pymongo, pytest
import accounts

@pytest.fixture(autouse=True)
def empty():
    accounts.users.drop()

def test_by_id():
    accounts.users.insert_one({"user_id": 1})
    assert accounts.users.database.command("collStats", "users")["sharded"] or "UNDER_RUN" in os.environ
    assert accounts.by_id(1)

def test_by_email():
    accounts.by_email("a")

def test_without_waiting():
    async def count():
        async with pymongo.AsyncMongoClient(os.environ["MONGODB_URI"]) as client:
            await client[os.environ["DATABASE"]].users.count_documents({"age": 1})
    asyncio.run(count())
"""


@pytest.fixture
def project(pytester, monkeypatch, lab, database):
    """Its client is made when conftest.py is imported, and no test uses a fixture of shardlab's."""
    variables = {"SHARDLAB_CACHE": CACHE, "MONGODB_URI": lab.uri, "DATABASE": database.name}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest -W error::pytest.PytestWarning")
    pytester.makepyfile(accounts=APPLICATION, test_accounts=TESTS, conftest="import accounts")
    pytester.makefile(".yaml", plan=PLAN.format(database=database.name))
    gate = [f"--shardlab-attach={lab.name}", "--shardlab-plan=plan.yaml", "--shardlab-fail-on-scatter"]
    return lambda *words: pytester.runpytest_subprocess(*gate, *words, timeout=300)


@pytest.mark.parametrize("workers", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_pytest_names_the_line_of_the_application_s_own_client(
    project, pytester, monkeypatch, database, workers
):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    result = project("-n", workers, "--shardlab-junit=audit.xml", "--shardlab-write-allow-file=allowed.txt")
    result.assert_outcomes(passed=3)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        [
            "*aggregate *.users {age: ?}",
            "* at test_accounts.py:19",
            "*find *.users {email: ?}",
            "*; in test_by_email",
            "* at accounts.py:9",
            "* with appName accounts; comment <b>log in</b> 100%",
            "::error file=accounts.py,line=9,title=*::*comment <b>log in</b> 100%25",
        ]
    )
    failed = ElementTree.parse(pytester.path / "audit.xml").findall(".//testcase[failure]")
    assert [(case.get("file"), case.get("line")) for case in failed] == [
        ("test_accounts.py", "19"),
        ("accounts.py", "9"),
    ]
    assert (pytester.path / "summary.md").read_text().count("&lt;b&gt;log in") == 1
    assert (pytester.path / "allowed.txt").read_text().splitlines()[1:3] == [
        f"aggregate {database.name}.users {{age: ?}}",
        f"find {database.name}.users {{email: ?}}",
    ]


@pytest.mark.slow
def test_run_saves_today_s_findings_so_that_only_new_ones_fail(project, pytester, lab):
    def run(*flags):
        gate = ["--attach", lab.name, "--plan", "plan.yaml", "--fail-on-scatter", *flags]
        return shardlab("run", *gate, "--", sys.executable, "-m", "pytest", env={"UNDER_RUN": "1"})

    first = run("--write-allow-file", "allowed.txt")
    assert first.returncode == 3 and "at accounts.py:9" in first.stderr
    assert run("--allow-file", "allowed.txt").returncode == 0
    pytester.makepyfile(test_new="import accounts\ndef test_new(): accounts.users.delete_many({'new': 1})")
    assert run("--allow-file", "allowed.txt", "--junit", "audit.xml").returncode == 3
    (failed,) = ElementTree.parse(pytester.path / "audit.xml").findall(".//testcase[failure]")
    assert failed.get("name").endswith(".users {new: ?}")


@pytest.mark.slow
def test_a_suite_of_which_the_audit_saw_nothing_fails_but_one_test_may_run_alone(project, pytester):
    pytester.makepyfile(test_accounts="def test_nothing(): pass")
    assert project().ret == pytest.ExitCode.TESTS_FAILED
    assert project("-k", "nothing").ret == pytest.ExitCode.OK
    unwatched = pytester.runpytest_subprocess("--shardlab-fail-on-scatter")
    assert unwatched.ret == pytest.ExitCode.TESTS_FAILED
    unwatched.stdout.fnmatch_lines(["*no test used shardlab's cluster*"])
