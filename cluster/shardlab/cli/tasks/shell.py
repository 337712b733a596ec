"""A prompt on the cluster."""

import os
import shutil
from typing import Annotated

from shardlab.cli.command import command
from shardlab.cli.options import Target
from shardlab.errors import ShardlabError

# Other users can read a command line, but not a process's variables.
_VARIABLE = "SHARDLAB_SHELL_URI"
_DATABASE_VARIABLE = "SHARDLAB_SHELL_DATABASE"
_CONNECT = f"db = connect(process.env.{_VARIABLE}).getSiblingDB(process.env.{_DATABASE_VARIABLE})"


@command
def shell(
    *,
    database: Annotated[str, "The database that `db` names"] = "lab",
    python: Annotated[bool, "Open the Python prompt even if there is a mongosh"] = False,
    target: Target,
) -> None:
    """Open mongosh, from the PATH or the cluster's image, or else a Python prompt with `db` and `sh`."""
    from shardlab.cli.prompt import python_prompt
    from shardlab.common.connections import Namespace

    if Namespace.parse(f"{database}.any").database != database:
        raise ShardlabError(f"{database!r} cannot name a database: it has a dot.")
    with target.client() as client:
        client.admin.command("ping")
        if not python and (mongosh := _mongosh(target)):
            words, uri = mongosh
            variables = os.environ | {_VARIABLE: uri, _DATABASE_VARIABLE: database}
            os.execvpe(words[0], [*words, "--nodb", "--shell", "--eval", _CONNECT], variables)
        python_prompt(client, database)


def _mongosh(target: Target) -> tuple[list[str], str] | None:
    """The words that start it, and the connection string as seen from where it runs."""
    from shardlab.lifecycle.credentials import connection_string
    from shardlab.lifecycle.deployment import runtime_of

    if shutil.which("mongosh"):
        return ["mongosh"], target.connection_string()
    if target.uri is not None:
        return None
    state = target.running_cluster().state
    node = state.served.entrances[0]
    words = runtime_of(state).command_inside(node, "mongosh", _VARIABLE, _DATABASE_VARIABLE)
    return (words, connection_string(state, inside=True)) if words else None
