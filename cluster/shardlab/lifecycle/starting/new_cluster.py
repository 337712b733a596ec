"""Turning a spec into a new cluster's state, or holding it against a stored one."""

import uuid

from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.lifecycle.credentials import PASSWORD_FILE, read_secret, user_name
from shardlab.lifecycle.state import Owner, State
from shardlab.progress import Progress
from shardlab.runtimes.choice import choose_runtime, runtime_named
from shardlab.topology.nodes import CONFIG_SET, LOOPBACK, Software
from shardlab.topology.spec import DEFAULT_VERSION, Spec, flag, is_loopback, series


def plan_cluster(name: str, spec: Spec, owner: Owner | None, progress: Progress) -> State:
    """Decide everything but the ports. The software is fetched here, so that a failure stores nothing."""
    bind = spec.bind or LOOPBACK
    if not is_loopback(bind) and not spec.auth:
        raise ShardlabError(f"--bind {bind} opens the cluster to other machines, so it needs --auth as well.")
    topology = spec.topology()
    spec.check_runs_on(spec.version or DEFAULT_VERSION)
    discovered = topology.kind == "replica-set" and len(topology.nodes) > 1
    runtime = choose_runtime(spec.required_runtime, bind, progress, to_reach_members=discovered)
    endpoint, host = runtime_named(runtime).locate()
    wanted = Software(spec.version or ("" if spec.bin_dir else DEFAULT_VERSION), spec.image, spec.bin_dir)
    software = runtime_named(runtime).choose_software(wanted, progress, endpoint)
    spec.check_runs_on(software.version)
    return State(
        name=name,
        id=uuid.uuid4().hex,
        runtime=runtime,
        endpoint=endpoint,
        topology=topology,
        options=spec.options(),
        mongo_version=software.version,
        image=software.image,
        bin_dir=software.bin_dir,
        chunk_size=spec.chunk_size,
        auth=bool(spec.auth),
        tls=bool(spec.tls),
        bind=bind,
        host=host,
        owner=owner,
    )


def refuse_differences(state: State, spec: Spec) -> None:
    """A stored cluster is never reshaped, or its data opened by another version, as a side effect of `up`."""
    topology = state.topology
    if topology.kind == "replica-set" and spec.kind != "sharded":
        spec.check_fits_replica_set()
    spec.options().check_scopes(topology)
    stored: dict[str, object] = {
        "topology": topology.kind,
        "arbiters": topology.arbiters,
        "config_shard": topology.config_shard,
        "shards": len(topology.shards),
        "members": topology.members,
        "config_members": topology.config_members,
        "routers": topology.routers,
        "runtime": state.runtime,
        "mongo_version": state.mongo_version,
        "port": (topology.router_nodes or topology.nodes)[0].published,
        **{setting: getattr(state, setting) for setting in ("image", "bin_dir", "auth", "tls", "bind")},
    }
    if state.auth and state.phase != "new":
        stored["username"] = user_name(state)
    asked = {setting: getattr(spec, setting) for setting in stored} | spec.asked_shape()
    asked["topology"] = spec.kind
    asked["runtime"] = spec.required_runtime
    asked["mongo_version"] = None if spec.version == series(state.mongo_version) else spec.version
    if "replica-set" in (topology.kind, spec.kind):
        asked |= dict.fromkeys(("shards", "config_members", "routers"))
    elif topology.replica_sets == (CONFIG_SET,):
        asked["members"] = None  # Its only shard is the config servers.
    differences = {setting: value for setting, value in asked.items() if value not in (None, stored[setting])}
    if "username" in stored and spec.password and spec.password != read_secret(state, PASSWORD_FILE):
        stored["password"], differences["password"] = "one password", "another"
    if not differences:
        return
    lines = [f"The cluster {state.name!r} exists already, and differs from what you asked for:"]
    for setting, value in differences.items():
        lines.append(
            f"  {flag(setting)}: it has {_spelled(stored[setting])}, you asked for {_spelled(value)}"
        )
    if differences.keys() == {"mongo_version"}:
        advice = hint("upgrade", state.name, mongo_version=spec.version)
        lines.append(f"To go to a later version and keep the data: {advice}")
    if differences.keys() == {"shards"}:
        task = "add-shard" if differences["shards"] > len(topology.shards) else "remove-shard SHARD"
        lines.append(f"To change that and keep the data: {hint(task, state.name)}")
    if differences.get("topology") == "sharded":
        lines.append(f"To change that and keep the data: {hint('convert', state.name)}")
    lines.append(
        "Nothing was changed. Leave out those settings to start it as it is, start another with --name, "
        f"or remove it and its data with: {hint('destroy', state.name)}"
    )
    raise ShardlabError("\n".join(lines))


def _spelled(value: object) -> str:
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else str(value or "none")
