"""The commands that failed, from a router's log. Pure.

Newer servers leave a command that fails as a whole out of their recording, so the log must tell of those.
"""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from shardlab.audit.traffic import UNREADABLE, Exchange, Sender
from shardlab.common.connections import Client, Document
from shardlab.data.readers.json_values import unwrap_fields

_OPERATION, _HANDSHAKE = 51803, 51800
_COMMAND_NOT_FOUND = 59
# The router logs a command that it does not know without its name, which only an assertion tells.
_UNKNOWN_COMMAND = re.compile(r"no such cmd: (\w+)")
_OF_INTEREST = re.compile(r'"errCode"|no such cmd: |"client metadata"')
# The log's times are cut to milliseconds, and a failure must not come before what preceded it.
_LATER_SECONDS = 0.001


def _logging(slow_milliseconds: int, share: float, entry_kilobytes: int, assertions: int) -> list[Document]:
    detail = {"assert": {"verbosity": assertions}}
    return [
        {"setParameter": 1, "maxLogSizeKB": entry_kilobytes, "logComponentVerbosity": detail},
        {"profile": 0, "slowms": slow_milliseconds, "sampleRate": share},
    ]


# The commands that make a router log every command whole.
LOG_EVERYTHING = _logging(-1, 1, 2048, 3)


def present_logging(router: Client) -> list[Document]:
    """The commands that set it as it is now."""
    now = router.admin.command("getParameter", maxLogSizeKB=1, logComponentVerbosity=1)
    now |= router.admin.command("profile", -1)
    assertions = now["logComponentVerbosity"]["assert"]["verbosity"]
    return _logging(now["slowms"], now["sampleRate"], now["maxLogSizeKB"], assertions)


def changes_logging(exchange: Exchange) -> bool:
    command = exchange.command
    if exchange.error:
        return False
    if exchange.name == "profile":
        return bool(
            command.get("slowms", -1) >= 0 or command.get("sampleRate", 1) != 1 or "filter" in command
        )
    return exchange.name == "setParameter" and "assert" in command.get("logComponentVerbosity", ())


def failures_in(lines: Iterable[str]) -> Iterator[Exchange]:
    drivers: dict[str, str] = {}  # By connection.
    unknown: dict[str, str] = {}
    for text in lines:
        if not (unknown or _OF_INTEREST.search(text)):
            continue
        try:
            line = json.loads(text)
            connection, report = line["ctx"], line.get("attr", {})
            if line["id"] == _HANDSHAKE:
                drivers[connection] = Sender.of(report["doc"]).driver
            elif line["id"] != _OPERATION:
                if line["c"] == "ASSERT" and (named := _UNKNOWN_COMMAND.search(text)):
                    unknown[connection] = named[1]
            elif failure := _failure(line, unknown.pop(connection, None)):
                sender = Sender(report.get("appName", ""), drivers.get(connection, ""))
                time = datetime.fromisoformat(line["t"]["$date"]).timestamp() + _LATER_SECONDS
                yield Exchange(*failure, sender, time)
        except UNREADABLE:
            yield Exchange({}, {})


def _failure(line: Document, unknown_name: str | None) -> tuple[Document, Document] | None:
    """The command, and the reply that it got."""
    report = line["attr"]
    if unknown_name:
        return {unknown_name: 1, "$db": "admin"}, {"ok": 0, "code": _COMMAND_NOT_FOUND}
    command = report.get("command")
    if "errCode" not in report or not isinstance(command, dict) or not line["ctx"].startswith("conn"):
        return None
    # The router logs the steps of its own work too, before the client's command that they belong to.
    if command.keys() & {"stmtId", "stmtIds"} or next(iter(command)).startswith("_"):
        return None
    # A write is logged with the number of its statements in place of them. One stands in for them all.
    stand_ins = {"documents": [{}], "updates": [{"q": {}}], "deletes": [{"q": {}, "limit": 1}]}
    command |= {name: value for name, value in stand_ins.items() if isinstance(command.get(name), int)}
    reply = {"ok": 0, "code": report["errCode"], "errmsg": report.get("errMsg", "")}
    return {**unwrap_fields(command), "$db": command.get("$db") or report["ns"].partition(".")[0]}, reply
