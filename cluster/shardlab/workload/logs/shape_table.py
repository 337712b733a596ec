"""The shapes of a workload so far. Those that differ only in a map's key, or in their tenant, are merged."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from shardlab.errors import ShardlabError
from shardlab.workload.field_paths import MapKeys, Mask, Use, stem_of
from shardlab.workload.logs.counts import Count
from shardlab.workload.logs.entries import Entry, Notes
from shardlab.workload.logs.examples import Examples, packed, unpacked_size
from shardlab.workload.operation import OTHER_DATABASES, Operation, Shape
from shardlab.workload.shapes import detail_of, shape_for, shape_of

MAX_SHAPES = 10_000

_FIRST_LOOK = 500  # The number of shapes at which maps are first looked for.
# Each shape holds at least two examples, so large ones fill the table sooner.
_MAX_BYTES = 24 * 2**20
_FEW_DATABASES = 10
_SHARE_KEPT_APART = 0.125
_NEARLY_FULL = 0.95  # With less room, merging again and again would take quadratic time.
_NUMBER = re.compile(r"(?=[a-f-]*\d)[\da-f-]{8,}|\d+")


class ShapeTable:
    def __init__(self, examples: Examples, notes: Notes) -> None:
        self._examples = examples
        self._notes = notes
        self._counts: dict[Hashable, Count] = {}
        self._next_look = _FIRST_LOOK
        self._bytes_since_look = 0
        # By collection, without its database, since each tenant's is like the others'.
        self.map_keys: dict[str, MapKeys] = {}
        self.kept_apart: set[str] | None = None  # Once there are too many databases, those that stay.

    def __iter__(self) -> Iterator[Count]:
        return iter(self._counts.values())

    @property
    def is_crowded(self) -> bool:
        return len(self._counts) > min(self._next_look, MAX_SHAPES) or self._bytes_since_look > _MAX_BYTES / 4

    def count_for(self, operation: Operation, entry: Entry) -> Count:
        shape = shape_for(operation, mask=self.mask(operation.collection))
        if (found := self._counts.get(identity := _identity(shape))) is None:
            shape.has_values = entry.has_values
            self._bytes_since_look += (size := unpacked_size(packed(entry)))
            found = self._counts[identity] = Count(shape, self._examples.sample(), size)
        return found

    def mask(self, collection: str) -> Mask:
        return self.map_keys.get(collection.partition(".")[2], MapKeys()).masked

    def name_for(self, collection: str) -> str:
        database, _, name = collection.partition(".")
        if self.kept_apart is None or database in self.kept_apart:
            return collection
        return f"{OTHER_DATABASES}.{_NUMBER.sub('*', name)}"

    def make_room(self) -> None:
        """Counts that were handed out before may no longer be in the table."""
        self.find_maps()
        has_tenants = len({found.shape.examples[0].database for found in self}) > _FEW_DATABASES
        is_heavy = has_tenants and sum(found.size for found in self) > _MAX_BYTES
        if is_heavy or len(self._counts) > MAX_SHAPES * _NEARLY_FULL:
            self.merge_databases()
        if len(self._counts) > MAX_SHAPES * _NEARLY_FULL:
            raise ShardlabError(
                f"The workload is at the limit of {MAX_SHAPES:,} shapes. Choose one database with "
                "--database, or give a shorter log."
            )
        self._next_look = 2 * len(self._counts) + _FIRST_LOOK
        self._bytes_since_look = 0

    def find_maps(self) -> None:
        by_name = defaultdict(list)
        for found in self:
            by_name[found.shape.collection.partition(".")[2]].append(found)
        changed = set()
        for name, counts in by_name.items():
            keys = self.map_keys.get(name) or MapKeys()
            # One map may hold another, which shows only once the first one's keys are masked.
            while keys.learn(_uses(counts, keys, stem_of)) or keys.learn(
                _uses(counts, keys, lambda path: "?"), on_top=True
            ):
                self.map_keys[name] = keys
                changed.update(counts)
        self._file_again(changed)

    def merge_databases(self) -> None:
        """The busiest stay apart, as many as leave room for the rest."""
        operations, shares = Counter[str](), defaultdict[str, float](float)
        for found in self:
            database = found.shape.collection.partition(".")[0]
            operations[database] += found.count
            shares[database] += max(1 / MAX_SHAPES, found.size / _MAX_BYTES)
        self.kept_apart, room = set(), _SHARE_KEPT_APART
        for database, _ in operations.most_common():
            if database != OTHER_DATABASES and (room := room - shares[database]) >= 0:
                self.kept_apart.add(database)
        self._file_again(set(self))
        self._notes.is_partial = True
        self._notes.warn(
            "There are too many databases or collections to list each. All but the busiest are counted "
            f"together, as {OTHER_DATABASES}.COLLECTION. To read one database whole, give --database."
        )

    def _file_again(self, changed: set[Count]) -> None:
        counts, self._counts = self._counts.values(), {}
        for found in counts:
            if found in changed:
                first = found.shape.examples[0]
                first = replace(first, collection=self.name_for(first.collection))
                anew = shape_for(first, mask=self.mask(first.collection))
                found.shape = replace(anew, effort=found.shape.effort, has_values=found.shape.has_values)
            if (kept := self._counts.setdefault(_identity(found.shape), found)) is not found:
                kept.merge(found)
                self._examples.merge(kept.sample, found.sample)


def _identity(shape: Shape) -> Hashable:
    return shape.collection, shape.kind, shape.shape, shape.detail


def _uses(counts: list[Count], keys: MapKeys, blur: Mask) -> Iterator[Use]:
    alike = defaultdict(list)  # In each tenant's database.
    for found in counts:
        alike[found.shape.kind, found.shape.shape, found.shape.detail].append(found)
    for same in alike.values():
        first, paths = same[0].shape.examples[0], set[str]()

        def noted(path: str, paths: set[str] = paths) -> str:
            paths.add(masked := keys.masked(path))
            return blur(masked)

        setting = (first.kind, shape_of(first.filter, noted), detail_of(first, noted))
        yield Use(setting, paths, sum(found.operations for found in same))
