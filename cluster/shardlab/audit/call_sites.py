"""Where in an application's code each kind of command was sent from. Pure.

No server knows, so the client's process notes it. The two accounts are joined by the command's outline.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from bson import Regex

from shardlab.workload.operation import Operation


class CallSite(msgspec.Struct, frozen=True):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Call(NamedTuple):
    """Each part narrows the one before it. An empty part is not known."""

    command: str
    collection: str = ""
    fields: str = ""
    outline: str = ""

    @classmethod
    def of(cls, operation: Operation) -> "Call":
        named = operation.filter if operation.document is None else operation.document
        fields = " ".join(sorted(named.keys() - {"$comment"}))
        written = operation.update if isinstance(operation.update, Mapping) else {}
        # These tell apart the calls with one filter of which only some answer differently.
        ways = (operation.sort, operation.limit, operation.options.get("skip"), operation.transaction)
        flags = (operation.multi, operation.upsert, operation.batched, *map(bool, ways))
        parts = (operation.filter, operation.pipeline, written, *flags)
        outline = _outline(parts, is_ordered=True) + ("collated" if operation.collation else "")
        return cls(operation.kind, operation.collection, f"{{{fields}}}", outline)


class Sighting(NamedTuple):
    call: Call
    site: CallSite
    test: str
    has_failed: bool
    package: str = ""  # The installed package that the application called, such as its object mapper.


def encode(sightings: list[Sighting]) -> bytes:
    """For another process. Unlike msgspec's, this JSON can hold any name of a file."""
    return json.dumps(msgspec.to_builtins(sightings)).encode()


class CallSites:
    def __init__(self, sightings: Iterable[Sighting] = ()) -> None:
        self._by_command: dict[str, dict[str, list[Sighting]]] = {}
        for sighting in sightings:
            by_collection = self._by_command.setdefault(sighting.call.command, {})
            by_collection.setdefault(sighting.call.collection, []).append(sighting)

    @classmethod
    def decode(cls, encoded: Iterable[bytes], folder: Path) -> "CallSites":
        """A file inside `folder` is named from there."""
        sightings = (seen for one in encoded for seen in msgspec.convert(json.loads(one), list[Sighting]))
        return cls(
            seen._replace(site=CallSite(seen.site.file.removeprefix(f"{folder}/"), seen.site.line))
            for seen in sightings
        )

    def __bool__(self) -> bool:
        return bool(self._by_command)

    def of(self, call: Call, *, has_failed: bool) -> list[Sighting]:
        by_collection = self._by_command.get(call.command, {})
        found = by_collection.get(call.collection, [])
        if not call.collection:
            found = [seen for listed in by_collection.values() for seen in listed]
        if call.fields:
            found = [seen for seen in found if seen.call.fields == call.fields]
        # Encoding may change a value's outline, as for a compiled pattern, and then the fields must do.
        found = [seen for seen in found if seen.call == call] or found
        failed = [seen for seen in found if seen.has_failed]
        return failed if has_failed and failed else found


def _outline(value: Any, *, is_ordered: bool = False) -> str:
    """Without its values, except for the one thing that makes a pattern targeted."""
    if isinstance(value, Mapping):
        parts = {
            name: Regex(one) if name == "$regex" and type(one) is str else one for name, one in value.items()
        }
        return (
            "{"
            + ",".join(f"{name}:{_outline(parts[name])}" for name in sorted(parts) if name != "$comment")
            + "}"
        )
    if isinstance(value, list | tuple):
        members = [str(part) if isinstance(part, bool) and is_ordered else _outline(part) for part in value]
        return "[" + ",".join(members if is_ordered else sorted(set(members))) + "]"
    if isinstance(value, Regex | re.Pattern):
        return "/^/" if value.pattern[:1] == "^" else "//"
    return value if isinstance(value, str) and re.match(r"\$\D", value) else "?"
