"""Starting, stopping and removing a cluster."""

from shardlab.cli.command import command
from shardlab.cli.launch import Launch
from shardlab.cli.options import Lab, Output, ShowCommandsFlag
from shardlab.common.hints import hint


@command
def up(*, lab: Lab, launch: Launch, show_commands: ShowCommandsFlag = False, output: Output) -> None:
    """Start a cluster, or resume or repair the stored one, and print its connection string."""
    import time

    from shardlab.cluster import Cluster
    from shardlab.lifecycle.credentials import TRUST_STORE_FILE, TRUST_STORE_PASSWORD, secret_path
    from shardlab.lifecycle.observing.summary import summarise

    began = time.monotonic()
    state = Cluster.up(lab.name, progress=output.progress, **launch.settings()).state
    summary = summarise(state, "running")
    output.progress.say(f"Up in {time.monotonic() - began:.1f} s: {summary.description}")
    if state.auth:
        output.progress.say(f"For the connection string with its password: {hint('uri', lab.name)}")
    if state.tls:
        store = secret_path(state, TRUST_STORE_FILE)
        output.progress.say(f"Trust store for Java, with the password {TRUST_STORE_PASSWORD}: {store}")
    if show_commands:
        from shardlab.lifecycle.starting.by_hand import commands_by_hand

        output.show_commands(commands_by_hand(state))
    output.tell(summary, summary.uri)


@command
def down(*, lab: Lab, output: Output) -> None:
    """Stop a cluster and keep its data."""
    from shardlab.lifecycle import shutdown

    shutdown.down(lab.name, output.progress)
    message = f"Stopped {lab.name!r} and kept its data. To bring it back: {hint('up', lab.name)}"
    output.tell({"name": lab.name, "condition": "stopped"}, message)


@command
def destroy(*, lab: Lab, output: Output) -> None:
    """Remove a cluster with its data and snapshots."""
    from shardlab.lifecycle import shutdown

    existed = shutdown.destroy(lab.name, output.progress)
    message = (
        f"Destroyed {lab.name!r}."
        if existed
        else f"There is no cluster named {lab.name!r}; nothing to remove."
    )
    output.tell({"name": lab.name, "destroyed": existed}, message)


@command
def uri(*, lab: Lab, output: Output) -> None:
    """Print the connection string, with its password if it has one, and nothing else."""
    connection_string = lab.cluster().uri
    output.tell({"uri": connection_string}, connection_string)
