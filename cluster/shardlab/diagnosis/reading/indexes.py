"""A collection's indexes on each shard that owns chunks, and how they differ."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from bson import MaxKey, MinKey

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.extended_json import spell
from shardlab.keys.indexes import SIMPLE_COLLATION, Index
from shardlab.keys.shard_key import ShardKey

# `repair` builds an index whose name ends so, to do another one's job while that is rebuilt.
STAND_IN = "_shardlab_stand_in"
# One shard cannot have two indexes that differ only in these.
_INCIDENTAL = ("name", "hidden", "expireAfterSeconds", "prepareUnique")


@dataclass(frozen=True)
class IndexForm:
    spec: Document
    shards: list[str]

    @property
    def index(self) -> Index:
        return Index.from_spec(self.spec)

    def differences(self, other: "IndexForm") -> set[str]:
        options = self.spec.keys() | other.spec.keys()
        return {option for option in options if spell(self.spec.get(option)) != spell(other.spec.get(option))}


@dataclass(frozen=True)
class SpreadIndex:
    """One index, which may have another name or other options on some shards."""

    name: str
    forms: list[IndexForm]
    lacking: list[str]
    is_building: bool

    @property
    def names(self) -> set[str]:
        return {form.index.name for form in self.forms}

    @property
    def is_even(self) -> bool:
        return len(self.forms) == 1 and not self.lacking

    @property
    def has_one_reading(self) -> bool:
        """Whether building it where it is missing can neither delete a document nor refuse a write."""
        binding = {"unique", "prepareUnique", "expireAfterSeconds"}
        return len(self.forms) == 1 and not binding & self.forms[0].spec.keys()


def read_indexes(client: Client, namespace: Namespace, owners: Set[str]) -> list[SpreadIndex]:
    """A shard that is still building an index counts as lacking it."""
    rows = [row for row in namespace.on(client).aggregate([{"$indexStats": {}}]) if row["shard"] in owners]
    building = {row["name"] for row in rows if row.get("building")}
    names: dict[str, str] = {}
    indexes: dict[str, dict[str, Document]] = {}
    for row in sorted(rows, key=lambda row: (row["name"], row["shard"])):
        if not row.get("building"):
            spec = _compared(row["spec"])
            signature = spell({option: spec[option] for option in sorted(spec) if option not in _INCIDENTAL})
            name = names.setdefault(signature, row["name"])  # One index under two names counts as one.
            name = row["name"] if row["shard"] in indexes.get(name, {}) else name
            indexes.setdefault(name, {})[row["shard"]] = spec
    return [
        SpreadIndex(name, _forms(specs), sorted(owners - specs.keys()), name in building)
        for name, specs in indexes.items()
    ]


def _forms(specs: dict[str, Document]) -> list[IndexForm]:
    forms: dict[str, IndexForm] = {}
    for shard, spec in sorted(specs.items()):
        forms.setdefault(spell(sorted(spec.items())), IndexForm(spec, [])).shards.append(shard)
    return list(forms.values())


def _compared(spec: Document) -> Document:
    """Without what old drivers and versions wrote differently, to no effect."""
    index = Index.from_spec(spec)
    options = {name: value for name, value in index.spec().items() if value is not False}
    if isinstance(seconds := options.get("expireAfterSeconds"), float) and seconds.is_integer():
        options["expireAfterSeconds"] = int(seconds)
    # In the listed order: for a time series, the server takes another order for another index.
    return {name: options[name] for name in (*spec, *options) if name in options}


def as_listed(spec: Document, *, is_series: bool) -> Document:
    """For createIndexes. One listed with no collation has none, but would inherit the collection's."""
    takes_none = is_series and "partialFilterExpression" in spec
    return spec if "collation" in spec or takes_none else spec | {"collation": SIMPLE_COLLATION}


def lacks_key_index(indexes: Iterable[SpreadIndex], key: ShardKey) -> bool:
    """Whether no shard has an index on the shard key. Only a hashed key's can be dropped through mongos."""
    specs = [form.spec for index in indexes for form in index.forms]
    return key.parts != (("_id", 1),) and key_index_among(specs, key) is None


def key_index_among(specs: Iterable[Document], key: ShardKey) -> Index | None:
    """It may have more fields than the key."""
    supporting = (index for index in map(Index.from_spec, specs) if index.supports(key))
    return min(supporting, key=lambda index: len(index.parts), default=None)


def key_range(index: Index, lower: Document, upper: Document) -> Document:
    """The fields of a `find` that reads the shard key's index from one chunk bound up to another."""
    first = {name: MaxKey() if kind == -1 else MinKey() for name, kind in index.parts}
    return {"hint": index.name, "min": first | lower, "max": first | upper, "collation": SIMPLE_COLLATION}
