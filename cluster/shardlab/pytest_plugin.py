"""The fixtures `sharded_cluster`, `sharded_db` and `shard_collection`.

This loads in every pytest run of every project that installs shardlab, so it imports its work only when
a test asks for it.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from shardlab.cli.pytest_listening import Listening
from shardlab.cli.pytest_options import (
    DEFAULT_LOGS,
    PytestSettings,
    add_options,
    is_audit_asked_for,
    is_given,
    picks_some_tests,
    read_settings,
)
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from pymongo.database import Database

    from shardlab.cluster import Cluster
    from shardlab.common.connections import Client, Document, Documents
    from shardlab.harness.databases import Databases
    from shardlab.harness.kept import Claim
    from shardlab.harness.session import Session, SessionOutcome

__all__ = ["ShardCollection"]

_MARKERS = (
    "sharded(collection, key, split_at=None, unique=False, timeseries=None): spread a sharded_db collection "
    "over the shards",
    "allow_scatter: the scatter-gather audit accepts whatever this test does in sharded_db",
)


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


@dataclass
class _Run:
    """What all of a run's processes agree on, and what its first process learns."""

    id: str = field(default_factory=lambda: os.urandom(4).hex())
    owner_pid: int = field(default_factory=os.getpid)
    kept: str | None = None  # The name of the kept cluster.
    maker: str | None = None  # The first process, as the one to undo the run's temporary changes.
    claim: "Claim | None" = None
    # Each SHARDLAB_HOME in which a worker may have left a cluster. A fixture can move it; "" is unmoved.
    workers_homes: set[str] = field(default_factory=set)
    outcomes: list["SessionOutcome"] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # For the end of the summary.
    has_failed: bool = False


_RUN = pytest.StashKey[_Run]()
_LISTENING = pytest.StashKey[Listening]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Where the cluster's address is known beforehand, a conftest.py may make a client as it is imported."""
    listening = early_config.stash[_LISTENING] = Listening()
    if is_audit_asked_for(early_config) and any(is_given(early_config, flag) for flag in ("attach", "port")):
        listening.start()


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    config.stash[_RUN] = _Run(*getattr(config, "workerinput", {}).get("shardlab", ()))
    if _LISTENING not in config.stash:
        config.stash[_LISTENING] = Listening()
    config.pluginmanager.register(config.stash[_LISTENING])
    with suppress(ShardlabError):  # The fixtures report bad settings.
        if (
            is_audit_asked_for(config)
            and (settings := read_settings(config)).source.attach
            and settings.auditing.wanted
        ):
            config.pluginmanager.import_plugin("shardlab.cli.pytest_attached")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    run = node.config.stash[_RUN]
    # Both must last as long as this process, and a worker may end long before it.
    with suppress(ShardlabError):  # The workers report bad settings.
        settings = read_settings(node.config)
        _claim_if_kept(run, settings)
        if settings.auditing.wanted or settings.auditing.record:
            from shardlab.common.changes.records import this_process

            run.maker = this_process()
    node.workerinput["shardlab"] = (run.id, run.owner_pid, run.kept, run.maker)


def pytest_unconfigure(config: pytest.Config) -> None:
    if (run := config.stash.get(_RUN, None)) and run.claim:
        run.claim.release()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    output = getattr(node, "workeroutput", {})
    home = output.get("shardlab")
    node.config.stash[_LISTENING].from_workers += filter(None, [output.get("shardlab_call_sites")])
    if home or error:
        node.config.stash[_RUN].workers_homes.add(home or "")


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
    config, run = session.config, session.config.stash[_RUN]
    # Interrupted workers do not get to say what they used.
    if session.exitstatus == pytest.ExitCode.INTERRUPTED and config.pluginmanager.has_plugin("dsession"):
        run.workers_homes.add("")
    for home in sorted(run.workers_homes, reverse=True):
        try:
            shared = _session(config)
        except ShardlabError:  # With bad settings, no worker has got as far as a cluster.
            return
        with pytest.MonkeyPatch.context() as patch:
            if home:
                patch.setenv("SHARDLAB_HOME", home)
            # A cluster that is only borrowed is still there the second time round.
            if not shared.is_borrowed or not run.outcomes:
                run.outcomes.append(_close(shared, session))
    if not hasattr(config, "workerinput"):
        _conclude(session, run)
    if session.exitstatus == pytest.ExitCode.OK and run.has_failed:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    run = config.stash[_RUN]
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
        request.config.stash[_RUN].outcomes.append(_close(_shardlab_session, request.session))

    if (worker_output := getattr(request.config, "workeroutput", None)) is not None:
        worker_output["shardlab"] = str(home_folder())
    else:
        request.addfinalizer(close)
    listening = request.config.stash[_LISTENING]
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
    marked = _marked_collections(request.node)

    def with_own_key(database: str) -> list[str]:
        return [f"{database}.{arguments['collection']}" for arguments in marked]

    def prepare(database: str) -> None:
        if plan:
            from shardlab.harness.planned import apply_for_tests

            apply_for_tests(client, plan.in_database(database), but=with_own_key(database))
        side_by_side(lambda arguments: _spreading(client, database, **arguments)(), marked)

    tenant = Tenant(
        request.node.name, may_scatter=request.node.get_closest_marker("allow_scatter") is not None
    )
    is_worth_reusing = (marked or plan) and _shardlab_session.reuses_databases
    with _without_traceback():
        database = _shardlab_databases.take(tenant, prepare, repr(marked) if is_worth_reusing else None)
    name = database.name
    request.addfinalizer(lambda: _shardlab_databases.give_back(name))
    if restorer := request.config.stash[_LISTENING].restorer:
        request.addfinalizer(lambda: restorer.forget(name))
        if plan:
            restorer.follow(
                request.getfixturevalue("sharded_cluster"), plan.in_database(name), with_own_key(name)
            )
        for arguments in marked:
            restorer.ways[f"{name}.{arguments['collection']}"] = _spreading(client, name, **arguments)
    return database


@pytest.fixture
def shard_collection(
    sharded_db: "Database[Document]", _shardlab_databases: "Databases", pytestconfig: pytest.Config
) -> ShardCollection:
    """Takes the `sharded` marker's arguments, and returns the collection, spread over every shard."""
    restorer = pytestconfig.stash[_LISTENING].restorer

    def shard(collection: str, key: str | Mapping[str, object], **options: Any) -> "Documents":
        spread = _spreading(_shardlab_databases.own_client, sharded_db.name, collection, key, **options)
        spread()
        if restorer:
            restorer.ways[f"{sharded_db.name}.{collection}"] = spread
        return sharded_db[collection]

    return shard


@pytest.fixture(scope="session")
def _shardlab_session(pytestconfig: pytest.Config) -> "Session":
    with _without_traceback():
        return _session(pytestconfig)


@pytest.fixture(scope="session")
def _shardlab_databases(sharded_cluster: "Cluster", _shardlab_session: "Session") -> Iterator["Databases"]:
    from shardlab.harness.databases import Databases

    databases = Databases(sharded_cluster, is_borrowed=_shardlab_session.is_borrowed)
    yield databases
    databases.close()


def _session(config: pytest.Config) -> "Session":
    from shardlab.harness.session import Session

    run, settings = config.stash[_RUN], read_settings(config)
    _claim_if_kept(run, settings)
    return Session(
        run=run.id,
        owner_pid=run.owner_pid,
        settings=settings.launch.settings(),
        attach=settings.source.attach,
        uri=settings.source.uri,
        kept=run.kept,
        reuses_databases=not settings.source.new_databases,
        plan=settings.testing.plan_file(),
        watch=settings.auditing.watch(run.id, run.maker, "--shardlab-"),
        logs=settings.source.logs or config.rootpath / DEFAULT_LOGS,
    )


def _claim_if_kept(run: _Run, settings: PytestSettings) -> None:
    if settings.testing.keep and not (run.kept or settings.source.attach or settings.source.uri):
        from shardlab.harness.kept import Claim

        run.claim = Claim.take(settings.launch.settings())
        run.kept = run.claim.name


def _close(shared: "Session", session: pytest.Session) -> "SessionOutcome":
    config = session.config
    sites = config.stash[_LISTENING].call_sites(config.invocation_params.dir) if shared.watch.audit else None
    return shared.close(tests_failed=session.testsfailed > 0, sites=sites)


def _conclude(session: pytest.Session, run: _Run) -> None:
    """Writes the audit's files, and decides whether the run fails."""
    config = session.config
    if not (run.outcomes or is_audit_asked_for(config)) or config.getoption("collectonly"):
        return
    try:
        auditing = read_settings(config).auditing
    except ShardlabError as error:
        run.lines.append(f"shardlab: {error}")
        run.has_failed = True
        return
    # Having nothing to judge is no failure where someone runs a few tests.
    is_excused = picks_some_tests(config)
    seen = [outcome.watched for outcome in run.outcomes if outcome.watched.audit or outcome.watched.problem]
    for watched in seen:
        is_passed = watched.passes or (is_excused and watched.had_nothing_to_judge)
        run.has_failed |= auditing.fail_on_scatter and not is_passed
        run.has_failed |= bool(auditing.record and watched.problem)
    if not seen:
        if not auditing.wanted or is_excused or session.exitstatus != pytest.ExitCode.OK:
            return
        from shardlab.harness.watching import Watched

        problem = "The audit did not pass: no test used shardlab's cluster, so it watched nothing."
        seen, run.has_failed = [Watched(problem=problem)], auditing.fail_on_scatter
        run.lines.append(problem)
    try:
        run.lines += auditing.publish(seen[0])
    except ShardlabError as error:
        run.lines.append(f"shardlab: {error}")
        run.has_failed = True


def _spreading(
    client: "Client",
    database: str,
    collection: str,
    key: str | Mapping[str, object],
    *,
    split_at: Sequence[object] | None = None,
    unique: bool = False,
    timeseries: Mapping[str, object] | None = None,
) -> Callable[[], None]:
    """What shards a collection as a marker's arguments say."""
    from shardlab.common.connections import Namespace
    from shardlab.harness.spreading import shard_and_spread
    from shardlab.keys.shard_key import ShardKey

    return partial(
        shard_and_spread,
        client,
        Namespace.parse(f"{database}.{collection}"),
        ShardKey.parse(key),
        split_at=split_at,
        unique=unique,
        timeseries=None if timeseries is None else dict(timeseries),
    )


def _marked_collections(test: pytest.Item) -> list[dict[str, Any]]:
    """Each `sharded` marker's arguments. For one collection, a test's wins over its class's or module's."""
    by_collection: dict[str, dict[str, Any]] = {}
    for marker in test.iter_markers("sharded"):
        arguments = dict(zip(("collection", "key"), marker.args, strict=False)) | dict(marker.kwargs)
        if len(marker.args) > 2 or arguments.keys() - {"split_at", "unique", "timeseries"} != {
            "collection",
            "key",
        }:
            pytest.fail(
                'Write the marker as @pytest.mark.sharded("users", "user_id:hashed"), once for each '
                "collection. It also takes split_at=[...], unique=True and timeseries={...}.",
                pytrace=False,
            )
        by_collection.setdefault(arguments["collection"], arguments)
    return list(by_collection.values())


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except ShardlabError as error:
        if os.environ.get("SHARDLAB_DEBUG") == "1":
            raise
        from shardlab.common.passwords import without_passwords

        raise pytest.fail.Exception(f"shardlab: {without_passwords(str(error))}", pytrace=False) from None
