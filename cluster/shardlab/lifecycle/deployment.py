"""From stored state to the means of acting on it: a runtime, and access to the nodes."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from shardlab.lifecycle.credentials import PASSWORD_FILE, read_secret, secret_path, user_name
from shardlab.lifecycle.state import State
from shardlab.progress import Progress
from shardlab.runtimes.base import Deployment, Runtime
from shardlab.runtimes.choice import runtime_named
from shardlab.runtimes.complaints import complaints_of
from shardlab.topology.command_lines import AUTHORITY_FILE, KEY_FILE
from shardlab.topology.options import with_options

if TYPE_CHECKING:
    from shardlab.lifecycle.access import Access


def runtime_of(state: State) -> Runtime:
    deployment = Deployment(
        name=state.name,
        id=state.id,
        folder=state.folder,
        topology=state.topology,
        endpoint=state.endpoint,
        software=state.software,
        auth=state.auth,
        tls=state.tls,
        bind=state.bind,
        generation=state.generation,
    )
    return runtime_named(state.runtime)(deployment)


def configured(state: State) -> State:
    """With each node's share of the cluster's options."""
    complaints = complaints_of(runtime_of(state).output_of)
    return replace(state, topology=with_options(state.topology, state.options, complaints))


def ensure_software(state: State, progress: Progress) -> None:
    for software in {node.software or state.software for node in state.topology.nodes}:
        runtime_of(state).ensure_software(software, progress)


def access_to(state: State) -> "Access":
    from shardlab.lifecycle.access import Access, Login

    return Access(
        endpoints={node.name: (state.host, node.published) for node in state.topology.nodes},
        internal=Login("__system", read_secret(state, KEY_FILE)) if state.auth else None,
        administrator=Login(user_name(state), read_secret(state, PASSWORD_FILE)) if state.auth else None,
        authority_file=str(secret_path(state, AUTHORITY_FILE)) if state.tls else None,
    )
