"""Noting the file and line from which each command is sent, by PyMongo's command monitoring."""

import contextlib
import inspect
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import bson
import pymongo
from pymongo import monitoring

import shardlab
from shardlab.audit.call_sites import Call, CallSite, Sighting
from shardlab.audit.commands import collection_of
from shardlab.audit.statements import is_batch
from shardlab.common.connections import Document
from shardlab.workload.commands import OPERATION_COMMANDS, operations_in
from shardlab.workload.joins import joins_of
from shardlab.workload.logs.entries import MALFORMED

# Where code is not the application's: Python's own, installed packages such as an ODM, and the driver.
_LIBRARIES = tuple(
    f"{folder}/"
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *(Path(str(package.__file__)).parent for package in (bson, pymongo, shardlab)),
    )
)


class CallRecorder(monitoring.CommandListener):
    """Once registered, it hears from every client that is made later, whoever makes it."""

    def __init__(self) -> None:
        self.test = ""
        # For a command that is sent from another thread or task than the application's, as with Motor.
        self.test_site: CallSite | None = None
        self._sightings: dict[Sighting, None] = {}
        self._running: dict[tuple[int, object], list[Sighting]] = {}

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._sightings)

    def started(self, event: monitoring.CommandStartedEvent) -> None:
        site, package = _application_site()
        if event.command and (place := site or self.test_site):
            # The server will turn such a command down, and the application must not hear of it from here.
            with contextlib.suppress(*MALFORMED):
                calls = set(_calls({**event.command, "$db": event.database_name}))
                seen = [Sighting(call, place, self.test, False, package) for call in calls]
                self._running[event.request_id, event.connection_id] = seen

    def succeeded(self, event: monitoring.CommandSucceededEvent) -> None:
        self._end(event, has_failed=bool(event.reply.get("writeErrors") or event.reply.get("nErrors")))

    def failed(self, event: monitoring.CommandFailedEvent) -> None:
        self._end(event, has_failed=True)

    def _end(
        self, event: monitoring.CommandSucceededEvent | monitoring.CommandFailedEvent, *, has_failed: bool
    ) -> None:
        for seen in self._running.pop((event.request_id, event.connection_id), ()):
            self._sightings[seen._replace(has_failed=has_failed)] = None


def _application_site() -> tuple[CallSite | None, str]:
    """And the package that the application called there."""
    frame, package = inspect.currentframe(), ""
    while frame:
        file = frame.f_code.co_filename
        is_installed = file.startswith(_LIBRARIES) or "/site-packages/" in file
        if not is_installed and not file.startswith("<"):
            return CallSite(file, frame.f_lineno), package
        if "/site-packages/" in file:
            package = file.rpartition("/site-packages/")[2].partition("/")[0]
        # Above an event loop is only the line that started it.
        if file.endswith("/asyncio/events.py"):
            break
        frame = frame.f_back
    return None, package


def _calls(command: Document) -> Iterator[Call]:
    name = next(iter(command))
    if name not in OPERATION_COMMANDS or command["$db"] == "local":
        yield Call(name, collection_of(command))
        return
    if name == "insert":
        outlines = {tuple(document) for document in command["documents"]}
        command = command | {"documents": [dict.fromkeys(names) for names in outlines]}
    transaction = "some" if "autocommit" in command else None
    for operation in operations_in(
        command, command["$db"], transaction=transaction, batched=is_batch(command)
    ):
        yield Call.of(operation)
        yield from (Call("lookup", join.collection) for join in joins_of(operation))
    if name in ("bulkWrite", "mapReduce"):
        yield Call(name, collection_of(command))
