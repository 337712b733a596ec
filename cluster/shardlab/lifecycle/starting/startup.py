"""`up`: from whatever is stored and running to a ready cluster."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from shardlab.common.hints import hint
from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError, ShardlabError
from shardlab.lifecycle.belongings import in_the_way
from shardlab.lifecycle.credentials import choose_login, ensure_secrets
from shardlab.lifecycle.data_copies import import_members, sync_members
from shardlab.lifecycle.deployment import access_to, ensure_software, runtime_of
from shardlab.lifecycle.shutdown import destroy, keep_log
from shardlab.lifecycle.starting import initial_data
from shardlab.lifecycle.starting.launcher import Launcher, NodeDiedError
from shardlab.lifecycle.starting.new_cluster import plan_cluster, refuse_differences
from shardlab.lifecycle.starting.ports import busy_nodes, save_with_ports
from shardlab.lifecycle.state import (
    Owner,
    State,
    cluster_folder,
    locked,
    read_state,
    save_state,
)
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.base import Runtime
from shardlab.runtimes.choice import runtime_named
from shardlab.topology.nodes import CONFIG_SET, Node
from shardlab.topology.spec import Spec, series

_PORT_RELEASE_SECONDS = 2


def up(name: str, spec: Spec, progress: Progress = SILENT, owner: Owner | None = None) -> State:
    with locked(name, progress):
        state = read_state(cluster_folder(name))
        if state is None:
            if taken := in_the_way(cluster_folder(name)):
                raise ShardlabError(
                    f"{taken[0]} exists, but there is no cluster named {name!r}. Nothing was changed. Choose "
                    f"another --name. If a cluster has lost its state, run: {hint('destroy', name)}"
                )
            state = _create(plan_cluster(name, spec, owner, progress), spec, progress)
        else:
            refuse_differences(state, spec)
            choose_login(state, spec)
            if (options := spec.options(state.options)) != state.options:
                from shardlab.lifecycle.starting.reconfiguring import change_options

                state = change_options(
                    state, options, lambda changed: make_ready(changed, progress), progress
                )
            state = make_ready(state, progress, chunk_size=spec.chunk_size)
        if spec.version and series(spec.version) != series(state.mongo_version):
            progress.warn(f"{state.image} holds MongoDB {state.mongo_version}, not {spec.version}.")
        return state


def make_ready(state: State, progress: Progress = SILENT, *, chunk_size: int | None = None) -> State:
    """Start, resume and reconnect whatever needs it, and wait for readiness. The caller holds the lock."""
    ensure_secrets(state)
    # Format 1 did not name the engine. If the cluster starts on the present one, that is it.
    state = replace(state, endpoint=state.endpoint or runtime_named(state.runtime).locate()[0])
    # The stored size is applied once: after that, the user may have set another by hand.
    size = chunk_size or (None if state.phase == "ready" else state.chunk_size)
    version = _start_new(state, progress, size) if state.phase == "new" else _resume(state, progress, size)
    ready = replace(state, phase="ready", joining=(), chunk_size=chunk_size or state.chunk_size)
    is_upgrading = any(node.software for node in state.topology.nodes)
    if state.image and not is_upgrading and series(version) != series(state.mongo_version):
        ready = replace(ready, mongo_version=series(version))
    return save_state(ready)


def _create(planned: State, spec: Spec, progress: Progress) -> State:
    """One that dies at its first start is not kept if it is a throw-away one, or has options to blame."""
    state = save_with_ports(planned, spec.port)
    choose_login(state, spec)
    try:
        return make_ready(state, progress)
    except NodeDiedError as error:
        if not (state.owner or state.options.server_options()):
            raise
        log = keep_log(state, error.node)
        destroy(state.name)
        raise ShardlabError(f"{error.cause}\nFull log: {log}") from None


def _start_new(state: State, progress: Progress, chunk_size: int | None) -> str:
    runtime_of(state).destroy()  # No router has run, so this is only what an interrupted run had begun.
    _prepare(state, state.topology.nodes, progress)
    entry = initial_data.cache_entry(state)
    if entry and initial_data.is_usable(state, entry):
        try:
            return _bootstrap(state, Launcher(state), progress, chunk_size, entry)
        except ShardlabError:
            initial_data.discard(entry)  # In case it is to blame.
            raise
    if not entry:
        return _bootstrap(state, Launcher(state), progress, chunk_size)
    version = _bootstrap(state, Launcher(state), progress, None)  # The copy is for any chunk size.
    from shardlab.lifecycle.starting.initial_capture import capture

    capture(state, entry, progress)
    if chunk_size:
        _bootstrap(replace(state, phase="starting"), Launcher(state), SILENT, chunk_size)
    return version


def _resume(state: State, progress: Progress, chunk_size: int | None) -> str:
    runtime, nodes = runtime_of(state), state.topology.nodes
    runtime.prune()
    stopped = _revive(runtime, nodes)
    if stopped:
        _prepare(state, stopped, progress)
    running = [node for node in nodes if node not in stopped]
    launcher = Launcher(state, running, lambda ended: _prepare(state, ended, SILENT))
    if state.phase == "ready":
        return _bootstrap(state, launcher, progress if stopped else SILENT, chunk_size)
    from shardlab.lifecycle.starting.initial_capture import drop_rehearsal, release_locks

    release_locks(state, running)
    version = _bootstrap(state, launcher, progress, chunk_size)
    drop_rehearsal(state)
    return version


def _prepare(state: State, stopped: Sequence[Node], progress: Progress) -> None:
    ensure_software(state, progress)
    _await_free_ports(state, stopped)
    progress.say(f"Starting {len(stopped)} of {len(state.topology.nodes)} nodes")
    runtime_of(state).prepare(stopped)


def _bootstrap(
    state: State, launcher: Launcher, progress: Progress, chunk_size: int | None, data: Path | None = None
) -> str:
    # Everything else waits for the config servers, so they get the processor first.
    if data:
        import_members(state, data, state.topology.members_of(CONFIG_SET))
    if CONFIG_SET in state.topology.replica_sets:
        launcher.start_members(CONFIG_SET)
    # All of it before a router runs: from then on, a run that is killed is resumed and not begun again.
    if data:
        import_members(state, data, [node for node in state.topology.nodes if node.role == "shard"])
    syncing = ThreadPoolExecutor(max_workers=1).submit(sync_members, state) if data else None
    # The driver takes a quarter of a second to import, which the servers can use to start.
    from shardlab.runtimes.bootstrap import Bootstrap, BootstrapError

    def start_routers() -> None:
        if syncing:
            syncing.result()
        if state.phase == "new":
            save_state(replace(state, phase="starting"))
        launcher.start_routers()

    topology, access = state.topology, access_to(state)
    login = access.administrator
    bootstrap = Bootstrap(
        topology.plan(state.leaving) | {"chunk_size": chunk_size},
        lambda name: access.async_client(topology.node(name)),
        access.endpoints,
        progress.say,
        launcher.check_alive,
        launcher.start_members,
        start_routers,
        established=set(topology.replica_sets) - set(state.joining) if state.phase == "ready" else (),
        administrator=(login.user, login.password) if login else None,
    )
    try:
        return bootstrap.run()
    except BootstrapError as error:
        raise ShardlabError(str(error)) from None
    except TimeoutError as error:
        raise DeadlineError(str(error)) from None


def _revive(runtime: Runtime, nodes: Sequence[Node]) -> list[Node]:
    """Undo pauses and network cuts, and return the nodes that are not running."""
    states = runtime.states()
    for node in nodes:
        if states[node.name].condition in ("paused", "isolated"):
            runtime.resume(node)
            runtime.rejoin(node)
    return [node for node in nodes if states[node.name].condition == "stopped"]


def _await_free_ports(state: State, stopped: Sequence[Node]) -> None:
    """A server just killed still holds its port, and one launched by a killed run may just be appearing."""

    def blocked() -> list[Node]:
        busy = busy_nodes(state, stopped)
        states = runtime_of(state).states() if busy else {}
        return [node for node in busy if states[node.name].condition == "stopped"]

    try:
        wait_until(lambda: not blocked(), "ports", seconds=_PORT_RELEASE_SECONDS)
    except DeadlineError:
        if busy := blocked():
            raise ShardlabError(
                f"Port {busy[0].published}, which belongs to {busy[0].name}, is in use by "
                f"another program. Free it, then run: {hint('up', state.name)}"
            ) from None
