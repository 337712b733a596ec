"""A collection's own rules, as listCollections and listIndexes or a dump's metadata give them, and the
shard keys that they forbid."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.keys.fields import overlap
from shardlab.keys.indexes import SIMPLE_COLLATION, Index
from shardlab.keys.shard_key import ShardKey

ObstacleKind = Literal[
    "view",
    "admin",
    "capped",
    "time-series",
    "encrypted",
    "collation",
    "unique-index",
    "unique-key",
    "hidden-index",
]


class Obstacle(Struct, frozen=True):
    """`reason` and `remedy` are whole sentences."""

    kind: ObstacleKind
    reason: str
    remedy: str
    index: str | None = None  # The name of the index in the way.

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}"


class CollectionSchema(Struct, frozen=True, kw_only=True):
    options: Document = {}  # Such as collation, timeseries, capped, clusteredIndex, validator or viewOn.
    indexes: list[Document] = []  # Whole specifications: key, name and every option.
    unseen: list[str] = []  # Sentences on what the user was not allowed to read.

    @property
    def collation(self) -> Document | None:
        """The default for operations that name none."""
        collation: Document = self.options.get("collation") or SIMPLE_COLLATION
        return None if collation["locale"] == "simple" else collation

    @property
    def time_field(self) -> str | None:
        """Set for a time series, and only for one."""
        return self.options.get("timeseries", {}).get("timeField")  # type: ignore[no-any-return]

    @property
    def is_view(self) -> bool:
        return "viewOn" in self.options and not self.time_field

    @property
    def meta_field(self) -> str | None:
        return self.options.get("timeseries", {}).get("metaField")  # type: ignore[no-any-return]

    @property
    def series_to_create(self) -> Document:
        """A time series' options, without those that a server adds and may refuse to take back."""
        series = self.options.get("timeseries", {})
        added = ["fixedBucketing"]  # From 9.0 on.
        if "granularity" in series:
            added += ["bucketMaxSpanSeconds", "bucketRoundingSeconds"]
        return {name: value for name, value in series.items() if name not in added}

    @property
    def all_indexes(self) -> list[Index]:
        return [Index.from_spec(spec) for spec in self.indexes]

    @property
    def index_count(self) -> int:
        """With the index on _id, which a server lists and a scenario does not."""
        return 1 + sum(not index.is_id for index in self.all_indexes)

    @property
    def binding_indexes(self) -> list[Index]:
        """The unique indexes, each of which must start with the shard key's fields, and have no collation."""
        unique = (index for index in self.all_indexes if index.unique or index.options.get("prepareUnique"))
        return [index for index in unique if index.fields[0] != "_id"]

    def obstacles(
        self, key: ShardKey | None, *, unique: bool = False, name: str = "The collection"
    ) -> list[Obstacle]:
        """Why MongoDB would refuse the key, or with no key, any key. Only the data can show arrays."""
        if self.is_view:
            return [
                Obstacle(
                    "view", f"{name} is a view.", f"Shard the collection under it, {self.options['viewOn']}."
                )
            ]
        if self.options.get("capped"):
            reason = f"{name} is capped, and so cannot be sharded."
            return [Obstacle("capped", reason, "Copy it to an ordinary collection.")]
        if name.startswith("admin."):
            reason = f"{name} is in the database admin, whose collections cannot be sharded."
            return [Obstacle("admin", reason, "Move it to a database of your own.")]
        if key is None:
            return []
        found = [*self._of_time_series(key, unique, name), *self._of_fields(key, name)]
        return [*uniqueness_obstacles(key, unique=unique), *found, *self._of_indexes(key, unique, name)]

    def index_to_build(self, key: ShardKey, *, unique: bool = False) -> Index | None:
        """The index that a collection with data needs before it is sharded, unless one serves already."""
        indexes = self.all_indexes
        if key.parts == (("_id", 1),) or any(index.supports(key, unique=unique) for index in indexes):
            return None
        name = Index(key.parts).name
        name += "_shard_key" if any(index.name == name for index in indexes) else ""
        return Index(key.parts, unique, {"collation": SIMPLE_COLLATION} if self.collation else {}, name)

    def index_to_add(self, wanted: Index) -> Index | None:
        """`wanted` under a name that is free, or None if the collection has it.

        A partial, sparse or hidden index with the same fields does not count. A new index inherits the
        collection's collation, so the one that is there must have that too.
        """
        for index in self.all_indexes:
            is_enough = index.unique or not wanted.unique
            if self._is_whole_twin(index, wanted) and is_enough and not index.options.get("hidden"):
                return None
        name, taken = wanted.name, {index.name for index in self.all_indexes}
        while name in taken:
            name += "_unique" if wanted.unique else "_full"
        return Index(wanted.parts, wanted.unique, wanted.options, name)

    def hidden_twin(self, wanted: Index) -> Index | None:
        """The index that is `wanted` but for being hidden. MongoDB builds no second one beside it."""
        twins = (index for index in self.all_indexes if self._is_whole_twin(index, wanted))
        return next(
            (index for index in twins if index.options.get("hidden") and index.unique == wanted.unique), None
        )

    def _is_whole_twin(self, index: Index, wanted: Index) -> bool:
        is_whole = not (index.options.get("sparse") or index.options.get("partialFilterExpression"))
        return is_whole and index.parts == wanted.parts and index.options.get("collation") == self.collation

    def reorderings(self, key: ShardKey) -> dict[str, Index]:
        """The unique indexes that forbid the key only by their fields' order, each in an order that fits.

        They are by name. A unique index on `seq,queue` forbids the key `queue`. One on `queue,seq` allows it,
        and keeps the same documents out.
        """
        found = {}
        for index in () if self.collation else self.binding_indexes:  # A new index would inherit a collation.
            is_in_the_way = index.fields[: len(key.fields)] != key.fields
            # Made plain beside a plain twin, it would be a duplicate, with which no data can be moved.
            has_twin = sum(other.parts == index.parts and other.is_plain for other in self.all_indexes) > 1
            is_ordinary = index.unique and not any(index.options.values()) and not has_twin
            if is_in_the_way and is_ordinary and set(key.fields) <= set(index.fields):
                others = (part for part in index.parts if part[0] not in key.fields)
                found[index.name] = Index((*((field, 1) for field in key.fields), *others), unique=True)
        return found

    def reordered_for(self, key: ShardKey) -> "CollectionSchema":
        """With its `reorderings` built. The indexes that they replace stay, and are no longer unique."""
        if not (new := self.reorderings(key)):
            return self
        schema = self.with_plain(new)
        for index in new.values():
            if added := schema.index_to_add(index):
                schema = replace(schema, indexes=[*schema.indexes, added.spec()])
        return schema

    def with_plain(self, names: Collection[str]) -> "CollectionSchema":
        """With the indexes of these names no longer unique."""
        indexes = [
            {option: value for option, value in spec.items() if option != "unique"}
            if Index.from_spec(spec).name in names
            else spec
            for spec in self.indexes
        ]
        return replace(self, indexes=indexes)

    def covers(self, fields: Sequence[str], key: ShardKey) -> bool:
        """Whether shards can answer a filter on these fields from one index, which must hold the key too."""
        return any(
            index.fields[0] in fields
            and set(key.fields) <= set(index.fields)
            and set(fields) <= {name for name, kind in index.parts if kind in (1, -1)}
            for index in (Index(key.parts), *self.all_indexes)
        )

    def unenforced(self, key: ShardKey) -> list[Index]:
        """The unique indexes that MongoDB allows, but can then enforce only within each shard."""
        indexes = self.all_indexes
        if not self.time_field and not any(index.is_id for index in indexes):
            indexes.insert(0, Index((("_id", 1),), True, given_name="_id_"))
        return [
            index
            for index in indexes
            if index.unique and (index.collated or not set(key.fields) <= set(index.fields))
        ]

    def _of_time_series(self, key: ShardKey, unique: bool, name: str) -> Iterator[Obstacle]:
        time, meta = self.time_field, self.meta_field
        if time is None:
            return
        remedy = (
            f"Shard on {meta} or on fields inside it."
            if meta
            else "Copy it to a time series that has a metaField, and shard on that."
        )
        if others := [field for field in key.fields if field != time and field.partition(".")[0] != meta]:
            reason = (
                f"{name} is a time series, whose key takes only its meta and time fields, not {others[0]}."
            )
            yield Obstacle("time-series", reason, remedy)
        elif time in key.fields and key.parts[-1] != (time, 1):
            reason = f"{name} is a time series, so {time} can only come last in its key, and not hashed."
            yield Obstacle("time-series", reason, remedy)
        if unique:
            yield Obstacle(
                "time-series", f"{name} is a time series, which has no unique key.", "Leave out --unique."
            )

    def _of_fields(self, key: ShardKey, name: str) -> Iterator[Obstacle]:
        for path in (entry["path"] for entry in self.options.get("encryptedFields", {}).get("fields", [])):
            if any(overlap(field, path) for field in key.fields):
                yield Obstacle(
                    "encrypted", f"{path} is encrypted in {name}.", "Shard on fields that are not."
                )
        if self.collation and key.parts == (("_id", 1),):
            yield Obstacle(
                "collation",
                f"{name} has a default collation, so its index on _id cannot serve a shard key.",
                "Shard on _id:hashed, or copy the data to a collection with no collation.",
            )

    def _of_indexes(self, key: ShardKey, unique: bool, name: str) -> Iterator[Obstacle]:
        for index in self.binding_indexes:
            if index.collated:
                yield Obstacle(
                    "unique-index",
                    f"{name} has a unique index, {index.name}, with a collation. Values equal under it "
                    "could lie on different shards, so MongoDB allows no shard key at all.",
                    f"Store a normalised copy of {index.fields[0]}, say in lower case, and replace the index "
                    'with a unique one on that copy, with the collation {"locale": "simple"}.',
                    index.name,
                )
            elif index.fields[: len(key.fields)] != key.fields:
                wider = ",".join(f"{field}:1" for field in dict.fromkeys((*key.fields, *index.fields)))
                weaker = (
                    f" If values need be unique only for each {' and '.join(key.fields)}, replace it with "
                    f"a unique index on {wider}."
                )
                yield Obstacle(
                    "unique-index",
                    f"{name} has a unique index, {index.name}, that does not start with the key {key}. "
                    "Each shard can check only its own documents, so every unique index must.",
                    f"Shard on {index.fields[0]}, or drop that index and lose its guarantee."
                    + weaker * ("_id" not in key.fields),  # With _id in it, an index forbids nothing.
                    index.name,
                )
        if self.index_to_build(key, unique=unique) is None:
            return
        for index in self.all_indexes:
            if index.parts != key.parts or not index.is_plain:
                continue
            if index.options.get("hidden") and index.unique == unique:
                reason = f"The index {index.name} is hidden, so it cannot serve the shard key."
                yield Obstacle("hidden-index", reason, "Unhide it first.", index.name)
            elif unique and not index.unique:
                reason = (
                    f"--unique needs a unique index, but {index.name} is there already and is not unique."
                )
                yield Obstacle("unique-key", reason, "Drop that index, or leave out --unique.", index.name)


def uniqueness_obstacles(key: ShardKey, *, unique: bool) -> Iterator[Obstacle]:
    if unique and key.hashed_field:
        yield Obstacle(
            "unique-key",
            f"A hashed key cannot be unique, since different values of {key.hashed_field} may share a hash.",
            f"Leave out --unique, and create a unique ranged index on {', '.join(key.fields)} as well.",
        )
