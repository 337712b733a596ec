"""The lines of a server's log that tell of a command which failed because the deployment is sharded.

The workload's reader passes over these, since they are no work. They are told by the server's own words, so
that a refusal which no rule foresees is still reported.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from shardlab.common.connections import APPLICATION_NAME, Client, Document
from shardlab.errors import ShardlabError
from shardlab.workload.commands import OPERATION_COMMANDS
from shardlab.workload.logs.entries import MALFORMED, RETRIED_ERRORS, Entry
from shardlab.workload.logs.formats.server_log import LogTime

# Names an entry whose envelope is the failed command, and whose command is {"milliseconds": its duration}.
FAILURE = "failure"
# Names an entry for a bulkWrite on a shard of which a statement may have failed. No log tells which, or why.
DOUBTFUL = "doubtful bulkWrite"

_OPERATION = 51803
_ABOUT_SHARDING = re.compile(
    r"\bshard key\b|\bsharded (?:collection|cluster|environment|findAndModify|by)|\b(?:is|be) sharded\b"
    r"|\b(?:through|on|via) mongos\b|\bmove shards\b|\b(?:same|different) shard\b|\bdistributed transaction"
    r"|\bthe field '.*' was found to be an array",
    re.IGNORECASE,
)
# A duplicate key, a failed validation and a script's own error, whose messages quote the user's text.
_QUOTING_ERRORS = (11000, 121, 139)
# A router tries the whole key first, and gets over its absence.
_CAUGHT = "Query does not contain the shard key"
_UNKNOWN_COMMAND = re.compile(r"no such cmd: (\w+)")
# A router reports no error for these, so the one shard that coordinates them must tell.
_TOLD_BY_A_SHARD = {
    "_shardsvrCollMod": "collMod",
    "_shardsvrDropIndexes": "dropIndexes",
    "coordinateCommitTransaction": "commitTransaction",
}
_STATUS = "replSetGetStatus"  # A router knows it, only to refuse it with no error code.
_ASK_A_SHARD = "send it to a member of each shard, which listShards names"
_ROUTER_OR_NOT = f"is not served by mongos: use hello, whose msg is isdbgrid on mongos, or {_ASK_A_SHARD}"
_LOCAL = "is in the database local, which mongos does not serve: "
# They ask on every connection, and expect no answer from a router.
_SHELLS = ("mongosh", "MongoDB Compass")
_SETTINGS_CHANGED = '"msg":"Profiler settings changed'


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


class _FailureLine(msgspec.Struct):
    t: LogTime
    id: int
    ctx: str
    attr: Document = {}


def sharding_reason(code: int | None, message: str) -> str | None:
    """The cause in a server's error, if it is about sharding. Some go on to quote the request."""
    cause = re.split(r"\. |, but | request: ", message.rpartition("caused by :: ")[2])[0].rstrip(". ")
    if code in RETRIED_ERRORS or code in _QUOTING_ERRORS or not _ABOUT_SHARDING.search(cause):
        return None
    return f'the server says "{cause[:200]}"'


class Failures:
    """Of one server."""

    def __init__(self, node: str, known: ReplicaSetNames, *, is_router: bool) -> None:
        self._node = node
        self._known = known
        self._is_router = is_router
        # The command that fails here with no error code.
        self._told_of = _STATUS if is_router else '"command":{"bulkWrite"'
        self._asserted: dict[str, str] = {}  # By connection, until it reports its command.
        self._found: list[Entry] = []

    def watching(self, lines: Iterable[str]) -> Iterator[str]:
        """Hands the lines on, for the reader whose entries go to `among`."""
        for line in lines:
            yield line
            if self._asserted or '"errCode"' in line or '"ASSERT"' in line[:80] or self._told_of in line:
                self._take(line)
            elif _SETTINGS_CHANGED in line[:200] or '{"setParameter"' in line:
                self._check_logging(line)

    def among(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """A failure follows the entries of its own line."""
        for entry in entries:
            if self._found:
                yield from self._found
                self._found.clear()
            yield entry
        yield from self._found

    def _take(self, text: str) -> None:
        try:
            line = msgspec.json.decode(text, type=_FailureLine)
            if not line.ctx.startswith("conn"):
                return
            if line.id == _OPERATION:
                self._take_command(line)
            elif self._is_router and (error := line.attr.get("error")):
                message = error["errmsg"] if isinstance(error, dict) else error.partition(": ")[2]
                if _UNKNOWN_COMMAND.match(message) or (
                    _CAUGHT not in message and sharding_reason(None, message)
                ):
                    self._asserted[line.ctx] = message
        except MALFORMED:
            return  # The reader counts it.
        self._check_logging(text)

    def _take_command(self, line: _FailureLine) -> None:
        report, command = line.attr, line.attr.get("command") or {}
        name, application = next(iter(command), ""), report.get("appName", "")
        if self._is_router and ("stmtIds" in command or "stmtId" in command or name.startswith("_")):
            return  # A step of the client's command, which is still to come.
        asserted = self._asserted.pop(line.ctx, "")
        if unknown := _UNKNOWN_COMMAND.match(asserted):
            name, command = unknown[1], {unknown[1]: 1, "$db": "admin"}
        if not self._is_router:
            if name == "bulkWrite" and report.get("nreturned") and application != APPLICATION_NAME:
                self._found.append(Entry(line.t.date, "", DOUBTFUL, {}, command, application))
            name = _TOLD_BY_A_SHARD.get(name, "")
        if application == APPLICATION_NAME or name not in self._known.commands:
            return
        code, message = report.get("errCode"), report.get("errMsg", "")
        if name in OPERATION_COMMANDS and not code:  # A write's error is only in its reply.
            message = asserted
        if unknown or name == _STATUS:
            is_about_members = name.startswith("replSet")
            reason: str | None = (
                _ROUTER_OR_NOT if is_about_members else f"is not served by mongos: {_ASK_A_SHARD}"
            )
        else:
            reason = self._reason(name, command, code, message, application)
        if reason:
            envelope = {name: None} | command | {name: next(iter(command.values()))}
            duration = {"milliseconds": report.get("durationMillis", 0)}
            self._found.append(
                Entry(line.t.date, "", FAILURE, duration, envelope, application, error_message=reason)
            )

    def _reason(
        self, name: str, command: Document, code: int | None, message: str, sender: str
    ) -> str | None:
        if code and command.get("$db") == "local":
            is_oplog = command[name] == "oplog.rs"
            return _LOCAL + ("use a change stream, as in watch()" if is_oplog else "use another database")
        if code and name in ("getParameter", "setParameter"):
            is_unknown = "no option found" in message or "unrecognized parameter" in message
            is_routine = name == "getParameter" and sender.startswith(_SHELLS)
            if is_unknown and not is_routine and not self._known.parameters.isdisjoint(command):
                return f"names a parameter that mongos lacks: {_ASK_A_SHARD}"
        if name == "renameCollection" and f"database {command['to'].partition('.')[0]} not found" in message:
            return "names a new database, which mongos does not make for a rename"
        return sharding_reason(code, message)

    def _check_logging(self, text: str) -> None:
        """Logging may be turned down and up again, which the check at the end would not see."""
        if _SETTINGS_CHANGED in text[:200]:
            now = msgspec.json.decode(text, type=_FailureLine).attr.get("to", {})
            is_changed = now.get("slowms", -1) >= 0 or now.get("sampleRate", 1) != 1 or now.get("filter")
        else:
            is_changed = self._is_router and re.search(r'"command":\{"setParameter".*"assert":', text)
        if is_changed:
            raise ShardlabError(
                f"The audit is incomplete: {self._node} stopped logging every operation for a while, because "
                "a client changed its logging. Try a run that does not."
            )
