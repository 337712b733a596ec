"""Indexes, as users write them and as the server lists them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardlab.common.connections import Document
from shardlab.keys.shard_key import ShardKey, parse_parts

# A shard key compares bytes, whatever the collection's own collation is.
SIMPLE_COLLATION = {"locale": "simple"}
_KINDS = (1, -1, "hashed")
_SWITCHES = ("sparse", "hidden", "prepareUnique", "clustered")
_OPTIONS = (
    *_SWITCHES,
    *("partialFilterExpression", "collation", "expireAfterSeconds", "storageEngine", "wildcardProjection"),
    *("weights", "default_language", "language_override", "textIndexVersion"),
    *("2dsphereIndexVersion", "bits", "min", "max", "coarsestIndexedLevel", "finestIndexedLevel"),
)
# These are no options, or change nothing in an index that is built today.
_UNSAID = ("key", "name", "unique", "v", "ns", "background", "dropDups")


@dataclass(frozen=True)
class Index:
    parts: tuple[tuple[str, int | str], ...]
    unique: bool = False
    options: Document = field(default_factory=dict, hash=False)  # Such as sparse or collation.
    given_name: str | None = field(default=None, compare=False)

    @classmethod
    def parse(cls, text: str | Mapping[str, object], *, unique: bool = False) -> "Index":
        """Like a shard key, except that a field may descend: `a:1,b:-1`."""
        example = "Write an index as tenant:1,created:-1."
        return cls(parse_parts(text, "index", _KINDS, example), unique)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Index":
        """One entry of listIndexes, or of a dump's metadata."""
        parts = tuple((name, _kind(kind)) for name, kind in spec["key"].items())
        unknown = (*_UNSAID, *unknown_options(spec))
        options = {name: value for name, value in spec.items() if name not in unknown and value is not None}
        options |= {name: bool(options[name]) for name in _SWITCHES if name in options}
        if options.get("collation") == SIMPLE_COLLATION:  # Only 9.0 and later list it.
            del options["collation"]
        return cls(parts, bool(spec.get("unique")) or parts == (("_id", 1),), options, spec.get("name"))

    @property
    def name(self) -> str:
        return self.given_name or "_".join(f"{name}_{kind}" for name, kind in self.parts)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.parts)

    @property
    def is_id(self) -> bool:
        return self.parts == (("_id", 1),)

    @property
    def collated(self) -> bool:
        return bool(self.options.get("collation", SIMPLE_COLLATION)["locale"] != "simple")

    @property
    def is_plain(self) -> bool:
        """Whether it covers every document and compares bytes."""
        return not (self.collated or self.options.get("sparse") or "partialFilterExpression" in self.options)

    def supports(self, key: ShardKey, *, unique: bool = False) -> bool:
        """Whether a collection can be sharded on `key` with this index."""
        if not self.is_plain or self.options.get("hidden"):
            return False
        return (
            self.parts == key.parts and self.unique if unique else self.parts[: len(key.parts)] == key.parts
        )

    def spec(self) -> Document:
        """As createIndexes takes it."""
        unique = {"unique": True} if self.unique and not self.is_id else {}
        return {"key": dict(self.parts), "name": self.name, **unique, **self.options}

    def __str__(self) -> str:
        return ",".join(f"{name}:{kind}" for name, kind in self.parts)


def unknown_options(spec: Mapping[str, Any]) -> list[str]:
    """Old servers stored whatever a driver sent, such as `safe: true`, and ignored it. Today's refuse it."""
    unknown = [name for name in spec if name not in (*_OPTIONS, *_UNSAID)]
    if "weights" in spec and "text" not in spec["key"].values():
        unknown.append("weights")
    seconds = spec.get("expireAfterSeconds", 0)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        unknown.append("expireAfterSeconds")
    return unknown


def _kind(given: object) -> int | str:
    """Old servers took any value for a direction: only its sign counts."""
    if isinstance(given, str) and given.strip("-1"):
        return given
    return -1 if str(given).startswith("-") else 1
