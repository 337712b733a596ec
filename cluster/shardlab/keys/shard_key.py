"""Shard keys, as users write them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shardlab.common.connections import Document
from shardlab.common.extended_json import parse_document
from shardlab.errors import ShardlabError

KeyKind = Literal[1, "hashed"]
KeyDocument = dict[str, int | str]

MAX_FIELDS = 32  # The server's limit for a compound index.
_EXAMPLE = "Write a key as user_id:hashed or deviceId:1,timestamp:1."


@dataclass(frozen=True)
class ShardKey:
    parts: tuple[tuple[str, KeyKind], ...]

    @classmethod
    def parse(cls, key: "str | Mapping[str, object] | ShardKey") -> "ShardKey":
        """Take `a:1,b:hashed`, a bare field (ranged), JSON text or a mapping."""
        if isinstance(key, ShardKey):
            return key
        parts = parse_parts(key, "shard key", (1, "hashed"), _EXAMPLE)
        return cls(tuple((field, "hashed" if kind == "hashed" else 1) for field, kind in parts))

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return tuple(field for field, _ in self.parts)

    @cached_property
    def hashed_field(self) -> str | None:
        return next((field for field, kind in self.parts if kind == "hashed"), None)

    @property
    def starts_hashed(self) -> bool:
        return self.parts[0][1] == "hashed"

    def extends(self, other: "ShardKey") -> bool:
        """Whether this is `other` with more fields after it."""
        return self != other and self.parts[: len(other.parts)] == other.parts

    def document(self) -> KeyDocument:
        return dict(self.parts)

    def spelled(self) -> str:
        """As --key takes it: JSON, where the short form would be read as another key or hide a character."""
        with suppress(ShardlabError):
            if str(self).isprintable() and ShardKey.parse(str(self)) == self:
                return str(self)
        return json.dumps(self.document())

    def __str__(self) -> str:
        return ",".join(f"{field}:{kind}" for field, kind in self.parts)


def key_expression(key: ShardKey | Iterable[tuple[str, object]]) -> list[Document]:
    """Aggregation expressions for a document's place in the order of a key or an index, one for each part."""
    parts = key.parts if isinstance(key, ShardKey) else key
    places: list[tuple[Document, object]] = [
        ({"$ifNull": [f"${field}", None]}, kind) for field, kind in parts
    ]
    return [{"$toHashedIndexKey": value} if kind == "hashed" else value for value, kind in places]


def parse_parts(
    given: str | Mapping[str, object], what: str, kinds: Sequence[int | str], example: str
) -> tuple[tuple[str, int | str], ...]:
    """The fields of a key or an index, each with one of `kinds`."""
    spellings = {spelled: kind for kind in kinds for spelled in (str(kind), f"{kind}.0")}
    parts: dict[str, int | str] = {}
    for field, kind in _pairs(given, what):
        if "\0" in field or any(not step or step.startswith("$") for step in field.split(".")):
            raise ShardlabError(
                f"{field!r} cannot be {'an' if what == 'index' else 'a'} {what} field: "
                f"no part of it may be empty or start with $. {example}"
            )
        if (spelled := str(kind).strip().lower()) not in spellings:
            allowed = " or ".join("1 (ranged)" if known == 1 else str(known) for known in kinds)
            raise ShardlabError(
                f"{field}:{kind} is not a kind of {what} field: it must be {allowed}. {example}"
            )
        if field in parts:
            raise ShardlabError(f"The {what} names {field!r} twice. Name each field once.")
        parts[field] = spellings[spelled]
    if not 1 <= len(parts) <= MAX_FIELDS:
        raise ShardlabError(f"The {what} must have from 1 to {MAX_FIELDS} fields. {example}")
    if list(parts.values()).count("hashed") > 1:
        raise ShardlabError(f"The {what} can hash only one field. Make the others ranged (:1).")
    return tuple(parts.items())


def _pairs(given: str | Mapping[str, object], what: str) -> list[tuple[str, object]]:
    if not isinstance(given, str):
        return list(given.items())
    if given.lstrip().startswith("{"):
        return list(parse_document(given, f"The {what}").items())
    pieces = (piece.rpartition(":") if ":" in piece else (piece, ":", "1") for piece in given.split(","))
    return [(field.strip(), kind) for field, _, kind in pieces]
