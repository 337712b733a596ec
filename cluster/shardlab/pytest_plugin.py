"""The fixtures `sharded_cluster`, `sharded_db` and `shard_collection`.

This loads in every pytest run of every project that installs shardlab, so it imports its work only when
a test asks for it.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from shardlab.cli.pytest_listening import Listening
from shardlab.cli.pytest_markers import MARKERS, marked_collections, spreading
from shardlab.cli.pytest_options import (
    add_options,
    is_audit_asked_for,
    is_given,
    read_settings,
)
from shardlab.cli.pytest_run import (
    LISTENING,
    RUN,
    PytestRun,
    claim_if_kept,
    close_session,
    conclude,
    session_of,
)
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from pymongo.database import Database

    from shardlab.cluster import Cluster
    from shardlab.common.connections import Document, Documents
    from shardlab.harness.databases import Databases
    from shardlab.harness.session import Session

__all__ = ["ShardCollection"]


class ShardCollection(Protocol):
    """The type of the `shard_collection` fixture."""

    def __call__(
        self,
        collection: str,
        key: str | Mapping[str, object],
        *,
        split_at: Sequence[object] | None = None,
        unique: bool = False,
        timeseries: Mapping[str, object] | None = None,
    ) -> "Documents": ...


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Where the cluster's address is known beforehand, a conftest.py may make a client as it is imported."""
    listening = early_config.stash[LISTENING] = Listening()
    if is_audit_asked_for(early_config) and any(is_given(early_config, flag) for flag in ("attach", "port")):
        listening.start()


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    config.stash[RUN] = PytestRun(*getattr(config, "workerinput", {}).get("shardlab", ()))
    if LISTENING not in config.stash:
        config.stash[LISTENING] = Listening()
    config.pluginmanager.register(config.stash[LISTENING])
    with suppress(ShardlabError):  # The fixtures report bad settings.
        if (
            is_audit_asked_for(config)
            and (settings := read_settings(config)).source.attach
            and settings.auditing.wanted
        ):
            config.pluginmanager.import_plugin("shardlab.cli.pytest_attached")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    run = node.config.stash[RUN]
    # Both must last as long as this process, and a worker may end long before it.
    with suppress(ShardlabError):  # The workers report bad settings.
        settings = read_settings(node.config)
        claim_if_kept(run, settings)
        if settings.auditing.wanted or settings.auditing.record:
            from shardlab.common.changes.records import this_process

            run.maker = this_process()
    node.workerinput["shardlab"] = (run.id, run.owner_pid, run.kept, run.maker)


def pytest_unconfigure(config: pytest.Config) -> None:
    run = config.stash.get(RUN, None)
    if run and run.claim:
        run.claim.release()
    # pytest's own last line counts only the tests, and may say that all passed.
    if run and run.has_failed and (terminal := config.pluginmanager.get_plugin("terminalreporter")):
        terminal.line("shardlab fails this run, for the reason above.", red=True)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    output = getattr(node, "workeroutput", {})
    home = output.get("shardlab")
    node.config.stash[LISTENING].from_workers += filter(None, [output.get("shardlab_call_sites")])
    if home or error:
        node.config.stash[RUN].workers_homes.add(home or "")


def pytest_runtest_setup(item: pytest.Item) -> None:
    """A marker that shards nothing would let a test pass for the wrong reason."""
    fixtures = getattr(item, "fixturenames", ())
    is_marked = any(marker.name == "sharded" for marker in item.own_markers)
    # Without one of these fixtures, the marker may be another plugin's.
    if is_marked and "sharded_cluster" in fixtures and "sharded_db" not in fixtures:
        pytest.fail(
            "The sharded marker shards a collection of sharded_db, but this test uses neither that fixture "
            "nor shard_collection. Add one as an argument.",
            pytrace=False,
        )


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    config, run = session.config, session.config.stash[RUN]
    # Interrupted workers do not get to say what they used.
    if session.exitstatus == pytest.ExitCode.INTERRUPTED and config.pluginmanager.has_plugin("dsession"):
        run.workers_homes.add("")
    for home in sorted(run.workers_homes, reverse=True):
        try:
            shared = session_of(config)
        except ShardlabError:  # With bad settings, no worker has got as far as a cluster.
            return
        with pytest.MonkeyPatch.context() as patch:
            if home:
                patch.setenv("SHARDLAB_HOME", home)
            # A cluster that is only borrowed is still there the second time round.
            if not shared.is_borrowed or not run.outcomes:
                run.outcomes.append(close_session(shared, session))
    if not hasattr(config, "workerinput"):
        conclude(session, run)
    if session.exitstatus == pytest.ExitCode.OK and run.has_failed:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    run = config.stash[RUN]
    for outcome in run.outcomes:
        watched = outcome.watched
        if watched.audit or watched.problem:
            terminalreporter.section("scatter-gather audit", red=run.has_failed)
        if watched.audit:
            from shardlab.reports.audit import audit_text

            terminalreporter.line(audit_text(watched.audit))
        for note in filter(None, (watched.problem, watched.recorded, *outcome.notes)):
            terminalreporter.line(note)
    if not run.outcomes and config.getoption("shardlab_record"):
        terminalreporter.line("No test used shardlab's cluster, so nothing was recorded.")
    for line in run.lines:
        terminalreporter.line(line)


@pytest.fixture(scope="session")
def sharded_cluster(request: pytest.FixtureRequest, _shardlab_session: "Session") -> "Cluster":
    """A running `shardlab.Cluster`: one for the whole run, even under pytest-xdist."""
    from shardlab.common.folders import home_folder

    def close() -> None:
        request.config.stash[RUN].outcomes.append(close_session(_shardlab_session, request.session))

    if (worker_output := getattr(request.config, "workeroutput", None)) is not None:
        worker_output["shardlab"] = str(home_folder())
    else:
        request.addfinalizer(close)
    listening = request.config.stash[LISTENING]
    if _shardlab_session.watch.audit:
        listening.start()
    with _without_traceback():
        cluster = _shardlab_session.open()
    if listening.restorer and _shardlab_session.plan and not _shardlab_session.uri:
        listening.restorer.follow(cluster, _shardlab_session.plan)
    return cluster


@pytest.fixture
def sharded_db(
    request: pytest.FixtureRequest, _shardlab_databases: "Databases", _shardlab_session: "Session"
) -> "Database[Document]":
    """An empty pymongo database for this test alone, sharded as its `sharded` markers and the plan say."""
    from shardlab.audit.tenants import Tenant
    from shardlab.common.waiting import side_by_side

    client, plan = _shardlab_databases.own_client, _shardlab_session.plan
    marked = marked_collections(request.node)

    def with_own_key(database: str) -> list[str]:
        return [f"{database}.{arguments['collection']}" for arguments in marked]

    def prepare(database: str) -> None:
        if plan:
            from shardlab.harness.planned import apply_for_tests

            apply_for_tests(client, plan.in_database(database), but=with_own_key(database))
        side_by_side(lambda arguments: spreading(client, database, **arguments)(), marked)

    tenant = Tenant(
        request.node.name, may_scatter=request.node.get_closest_marker("allow_scatter") is not None
    )
    is_worth_reusing = (marked or plan) and _shardlab_session.reuses_databases
    with _without_traceback():
        database = _shardlab_databases.take(tenant, prepare, repr(marked) if is_worth_reusing else None)
    name = database.name
    request.addfinalizer(lambda: _shardlab_databases.give_back(name))
    if restorer := request.config.stash[LISTENING].restorer:
        request.addfinalizer(lambda: restorer.forget(name))
        if plan:
            restorer.follow(
                request.getfixturevalue("sharded_cluster"), plan.in_database(name), with_own_key(name)
            )
        for arguments in marked:
            restorer.ways[f"{name}.{arguments['collection']}"] = spreading(client, name, **arguments)
    return database


@pytest.fixture
def shard_collection(
    sharded_db: "Database[Document]", _shardlab_databases: "Databases", pytestconfig: pytest.Config
) -> ShardCollection:
    """Takes the `sharded` marker's arguments, and returns the collection, spread over every shard."""
    restorer = pytestconfig.stash[LISTENING].restorer

    def shard(collection: str, key: str | Mapping[str, object], **options: Any) -> "Documents":
        spread = spreading(_shardlab_databases.own_client, sharded_db.name, collection, key, **options)
        spread()
        if restorer:
            restorer.ways[f"{sharded_db.name}.{collection}"] = spread
        return sharded_db[collection]

    return shard


@pytest.fixture(scope="session")
def _shardlab_session(pytestconfig: pytest.Config) -> "Session":
    with _without_traceback():
        return session_of(pytestconfig)


@pytest.fixture(scope="session")
def _shardlab_databases(sharded_cluster: "Cluster", _shardlab_session: "Session") -> Iterator["Databases"]:
    from shardlab.harness.databases import Databases

    databases = Databases(sharded_cluster, is_borrowed=_shardlab_session.is_borrowed)
    yield databases
    databases.close()


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except ShardlabError as error:
        if os.environ.get("SHARDLAB_DEBUG") == "1":
            raise
        from shardlab.common.passwords import without_passwords

        raise pytest.fail.Exception(f"shardlab: {without_passwords(str(error))}", pytrace=False) from None
