"""The plugin, through real pytest runs."""

import os
import signal
import sys

import pytest

from leftovers import leftovers
from shardlab.common.folders import cache_folder
from shardlab.common.waiting import wait_until

# Read before pytester moves HOME, and with it the binaries.
CACHE = cache_folder()

SHARDING = """
import pytest
from pymongo.errors import OperationFailure

pytestmark = pytest.mark.sharded("users", "user_id:hashed")

def holders(collection):
    counts = collection.aggregate([{"$collStats": {"count": {}}}])
    return {entry["shard"] for entry in counts if entry["count"]}

def test_hashed(sharded_db, sharded_cluster):
    assert sharded_db.users.count_documents({}) == 0
    sharded_db.users.insert_many({"user_id": number} for number in range(20))
    assert holders(sharded_db.users) == set(sharded_cluster.shard_names) == {"shard1", "shard2"}
    with pytest.raises(OperationFailure):
        sharded_db.users.create_index("email", unique=True)
    sharded_db.client.close()  # The next test must not suffer for it.

@pytest.mark.sharded("users", {"age": 1}, split_at=[50])
def test_the_nearest_marker_wins(sharded_db):
    for age, shards in ((10, 1), (49, 1), (50, 2)):
        sharded_db.users.insert_one({"age": age})
        assert len(holders(sharded_db.users)) == shards

def test_factory(shard_collection):
    orders = shard_collection("orders", "number", unique=True)
    orders.insert_many([{"number": 1}, {"number": 2}])
    assert len(holders(orders)) == 2

def test_factory_after_the_data(sharded_db, shard_collection):
    sharded_db.orders.insert_many({"number": 1000 + number} for number in range(20))
    assert len(holders(shard_collection("orders", "number"))) == 2
"""
QUERIES = """
import os, pathlib, pytest

pytestmark = pytest.mark.sharded("users", "user_id:hashed")

@pytest.fixture(autouse=True)
def note_cluster(sharded_cluster):
    pathlib.Path(f"seen-{os.getpid()}").write_text(sharded_cluster.uri)

def test_targeted(sharded_db):
    sharded_db.users.find_one({"user_id": 1})

@pytest.mark.parametrize("email", "ab")
def test_keyless(sharded_db, email):
    sharded_db.users.find_one({"email": email})

@pytest.mark.allow_scatter
def test_excused(sharded_db):
    sharded_db.users.find_one({"age": 1})
"""


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    monkeypatch.setenv("SHARDLAB_CACHE", str(CACHE))
    monkeypatch.setenv("PYTEST_ADDOPTS", "--strict-markers -p no:hypothesispytest")
    return lambda *words: pytester.runpytest_subprocess(*words, timeout=300)


def test_a_run_that_does_not_use_it_loads_and_makes_nothing(pytester, run_pytest, own_home):
    pytester.makeconftest("""
        import sys
        def pytest_unconfigure():
            heavy = {"pymongo", "docker", "invoke", "msgspec", "psutil", "rich", "shardlab.cluster"}
            print("loaded:", sorted(sys.modules.keys() & {*heavy, "shardlab.pytest_plugin"}))
    """)
    pytester.makepyfile("import pytest\n@pytest.mark.sharded(3)\ndef test_fails(): assert False")
    result = run_pytest("--shardlab-fail-on-scatter", "-p", "no:xdist")
    result.assert_outcomes(failed=1)
    assert "loaded: ['shardlab.pytest_plugin']" in result.outlines
    assert not own_home.exists() and not (pytester.path / "shardlab-logs").exists()


def test_collections_are_spread_and_only_its_own_databases_dropped(pytester, run_pytest, lab, database):
    database.kept.insert_one({})
    before = database.client.list_database_names()
    pytester.makepyfile(SHARDING)
    run_pytest("--shardlab-attach", lab.name).assert_outcomes(passed=4)
    assert database.client.list_database_names() == before
    assert not (pytester.path / "shardlab-logs").exists()


@pytest.mark.parametrize(("options", "databases"), [([], 2), (["--shardlab-new-databases"], 3)])
@pytest.mark.slow
def test_tests_with_the_same_markers_take_turns_with_one_database(
    pytester, run_pytest, lab, options, databases
):
    pytester.makepyfile("""
        import pathlib, pytest

        @pytest.mark.parametrize("key", [
            pytest.param(key, marks=pytest.mark.sharded("users", {key: "hashed"})) for key in "aba"
        ])
        def test_it(sharded_db, key):
            assert f"{key}_hashed" in sharded_db.users.index_information()
            sharded_db.users.insert_one({"_id": 1})
            pathlib.Path(sharded_db.name).touch()
    """)
    run_pytest("--shardlab-attach", lab.name, *options).assert_outcomes(passed=3)
    assert len(list(pytester.path.glob("lab_*"))) == databases


@pytest.mark.slow
def test_options_beat_variables_which_beat_ini_keys(pytester, run_pytest, own_home, monkeypatch):
    pytester.makeini("[pytest]\nshardlab_runtime = native\nshardlab_shards = 4\nshardlab_routers = 4")
    monkeypatch.setenv("SHARDLAB_SHARDS", "3")
    monkeypatch.setenv("SHARDLAB_ROUTERS", "2")
    pytester.makepyfile("""
        def test_shape(sharded_cluster):
            assert sharded_cluster.runtime == "native"
            assert sharded_cluster.node_names == ("config-a", "shard1-a", "mongos1", "mongos2")

        def test_fails(sharded_db):
            assert False
    """)
    result = run_pytest("--shardlab-shards=1")
    result.assert_outcomes(passed=1, failed=1)
    assert f"MongoDB server logs: {pytester.path / 'shardlab-logs'}" in result.outlines
    assert "Waiting for connections" in (pytester.path / "shardlab-logs/mongos2.log").read_text()
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_workers_share_one_secured_cluster_and_one_audit(pytester, run_pytest, own_home):
    pytester.makepyfile(QUERIES)
    secured = ["--shardlab-runtime=native", "--shardlab-auth", "--shardlab-tls"]
    result = run_pytest("-n2", *secured, "--shardlab-fail-on-scatter")
    result.assert_outcomes(passed=4)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert "      2 × find sharded_db.users {email: ?}" in result.outlines
    result.stdout.fnmatch_lines(["*in test_keyless_?, test_keyless_?", "*2 scatter-gather, 1 allowed, 1 t*"])
    first, second = (seen.read_text() for seen in pytester.path.glob("seen-*"))
    assert first == second and "tls=true" in first
    assert leftovers(own_home) == []


def test_the_audit_does_not_judge_a_test_by_a_key_that_an_earlier_one_gave(pytester, run_pytest, lab):
    pytester.makepyfile("""
        import pytest
        pytestmark = pytest.mark.sharded("users", "user_id:hashed")

        def test_shards_more(sharded_db, shard_collection):
            shard_collection("orders", "number:hashed").find_one({"number": 1})
            sharded_db.users.insert_one({"_id": 1, "user_id": 1})

        def test_does_not(sharded_db):
            sharded_db.orders.insert_one({"status": "open"})
            sharded_db.orders.find_one({"status": "open"})
            sharded_db.users.insert_one({"_id": 1, "user_id": 2})
    """)
    assert run_pytest("--shardlab-attach", lab.name, "--shardlab-fail-on-scatter").ret == pytest.ExitCode.OK


def test_an_allow_list_in_the_ini_file_passes_the_audit(pytester, run_pytest, lab):
    pytester.makepyfile(QUERIES)
    pytester.makefile(".txt", allowed="find sharded_db.users {email: ?}  # the login page")
    pytester.makeini("[pytest]\nshardlab_fail_on_scatter = true\nshardlab_allow_file = allowed.txt")
    result = run_pytest("--shardlab-attach", lab.name, "-k", "keyless")
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["Audit passed: 0 scatter-gather, 2 allowed*"])


@pytest.mark.slow
def test_the_cluster_goes_after_a_worker_crashes_in_a_home_that_a_fixture_chose(
    pytester, run_pytest, own_home
):
    moved = own_home / "moved"
    pytester.makepyfile(f"""
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def home():
            os.environ["SHARDLAB_HOME"] = {str(moved)!r}

        def test_crashes(sharded_db):
            os._exit(1)

        def test_carries_on(sharded_db):
            assert sharded_db.things.insert_one({{}}).acknowledged
    """)
    run_pytest("-n1", "--shardlab-runtime=native").assert_outcomes(passed=1, failed=1)
    assert (pytester.path / "shardlab-logs/mongos1.log").exists()
    assert leftovers(moved) == []


@pytest.mark.usefixtures("run_pytest")
@pytest.mark.slow
def test_an_interrupted_run_with_workers_leaves_nothing(pytester, own_home):
    pytester.makepyfile("""
        import pathlib, time
        def test_waits(sharded_db):
            pathlib.Path("started").touch()
            time.sleep(300)
    """)
    words = [sys.executable, "-m", "pytest", "-n1", "--shardlab-runtime=native"]
    with pytester.popen(words, stdout=None, stderr=None, start_new_session=True) as run:
        try:
            wait_until((pytester.path / "started").exists, "the test to start", seconds=240)
        finally:
            os.killpg(run.pid, signal.SIGINT)
        assert run.wait(120) == pytest.ExitCode.INTERRUPTED
    assert leftovers(own_home) == []


def test_a_cluster_known_by_its_uri_and_mistaken_markers(pytester, run_pytest, lab):
    pytester.makeini("[pytest]\nshardlab_attach = overruled")
    pytester.makepyfile("""
        import pytest, shardlab

        @pytest.mark.sharded("users", "user_id:hashed")
        def test_works(sharded_cluster, sharded_db):
            assert sharded_db.command("collStats", "users")["sharded"]
            with pytest.raises(shardlab.ShardlabError, match="only by its connection string"):
                sharded_cluster.destroy()

        @pytest.mark.sharded("users")
        def test_no_key(sharded_db): ...

        @pytest.mark.sharded("users", "user_id:hashed", split_at=[1])
        def test_split_of_a_hash(sharded_db): ...

        @pytest.mark.sharded("users", "user_id:hashed")
        def test_no_database(sharded_cluster): ...
    """)
    result = run_pytest("--shardlab-uri", lab.uri)
    result.assert_outcomes(passed=1, errors=3)
    result.stdout.fnmatch_lines(["Write the marker as*", "shardlab: *Leave out split_at.", "*uses neither*"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--shardlab-shards=many"], "--shardlab-shards must be a whole number"),
        (["--shardlab-attach=absent"], "There is no cluster named 'absent'"),
        (["--shardlab-attach=one", "--shardlab-uri=other"], "--shardlab-attach and --shardlab-uri each name"),
        (["--shardlab-audit", "--shardlab-uri=other"], "The audit needs a cluster of shardlab's own"),
    ],
)
def test_bad_settings_give_one_message(pytester, run_pytest, own_home, words, message):
    pytester.makepyfile("def test_one(sharded_db): ...")
    result = run_pytest(*words)
    result.assert_outcomes(errors=1)
    assert any(line.startswith(f"shardlab: {message}") for line in result.outlines)
    assert leftovers(own_home) == []
