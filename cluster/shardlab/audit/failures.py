"""Which of a server's errors a replica set would not have given. Pure.

They are told by the server's own words, so that a refusal which no rule foresees is still reported.
"""

import re
from dataclasses import dataclass

from shardlab.audit.traffic import Exchange
from shardlab.common.connections import Client, Document
from shardlab.workload.logs.entries import RETRIED_ERRORS

_ABOUT_SHARDING = re.compile(
    r"\bshard key\b|\bsharded (?:collection|cluster|environment|findAndModify|by)|\b(?:is|be) sharded\b"
    r"|\b(?:through|on|via) mongos\b|\bmove shards\b|\b(?:same|different) shard\b|\bdistributed transaction"
    r"|\bthe field '.*' was found to be an array",
    re.IGNORECASE,
)
# A duplicate key, a failed validation and a script's own error, whose messages quote the user's text.
_QUOTING_ERRORS = (11000, 121, 139)
_COMMAND_NOT_FOUND = 59
_ASK_A_SHARD = "send it to a member of each shard, which listShards names"
_ROUTER_OR_NOT = f"is not served by mongos: use hello, whose msg is isdbgrid on mongos, or {_ASK_A_SHARD}"
_LOCAL = "is in the database local, which mongos does not serve: "
# They ask on every connection, and expect no answer from a router.
_SHELLS = ("mongosh", "MongoDB Compass")


@dataclass(frozen=True)
class ReplicaSetNames:
    """What a replica set knows. Any other command or parameter would have failed there too."""

    commands: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()

    @classmethod
    def read(cls, member: Client) -> "ReplicaSetNames":
        commands = member.admin.command("listCommands")["commands"]
        parameters = member.admin.command("getParameter", "*").keys() - member.admin.command("ping").keys()
        return cls(frozenset(commands), frozenset(parameters))


def sharding_reason(error: Document) -> str | None:
    """The cause in a server's error, if it is about sharding. Some go on to quote the request."""
    message = str(error.get("errmsg", "")).rpartition("caused by :: ")[2]
    cause = re.split(r"\. |, but | request: | in \{|: \{", message)[0].rstrip(". ")
    if error.get("code") in (*RETRIED_ERRORS, *_QUOTING_ERRORS) or not _ABOUT_SHARDING.search(cause):
        return None
    return f'the server says "{cause[:200]}"'


def command_reason(exchange: Exchange, known: ReplicaSetNames) -> str | None:
    """Why a command that is no query or write failed, if it would have worked on a replica set."""
    name, command, error = exchange.name, exchange.command, exchange.error
    if error is None or name not in known.commands:
        return None
    message = str(error.get("errmsg", ""))
    if name.startswith("replSet"):
        return _ROUTER_OR_NOT
    if error.get("code") == _COMMAND_NOT_FOUND:
        return f"is not served by mongos: {_ASK_A_SHARD}"
    if name in ("getParameter", "setParameter"):
        is_unknown = "no option found" in message or "unrecognized parameter" in message
        is_routine = name == "getParameter" and exchange.sender.application.startswith(_SHELLS)
        if is_unknown and not is_routine and not known.parameters.isdisjoint(command):
            return f"names a parameter that mongos lacks: {_ASK_A_SHARD}"
    if name == "renameCollection" and f"database {command['to'].partition('.')[0]} not found" in message:
        return "names a new database, which mongos does not make for a rename"
    return local_reason(f"{command.get('$db')}.{command[name]}") or sharding_reason(error)


def local_reason(collection: str) -> str | None:
    """For a command on DATABASE.COLLECTION that failed."""
    if not collection.startswith("local."):
        return None
    is_oplog = collection == "local.oplog.rs"
    return _LOCAL + ("use a change stream, as in watch()" if is_oplog else "use another database")
