"""Each collection's key and options at one moment. By the end of a run, its tests have dropped most."""

from dataclasses import dataclass, field

from shardlab.audit.tenants import tenant_of
from shardlab.common.connections import Client, Document
from shardlab.common.extended_json import parse_document, spell
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import users_sharded
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from shardlab.sharding.zones import list_zones

_SHARDING = ("shardCollection", "shardcollection")
_KEYING = (*_SHARDING, "reshardCollection", "refineCollectionShardKey")
CHANGING_COMMANDS = frozenset(
    {*_KEYING, "unshardCollection", "renameCollection", "drop", "dropDatabase"}
    | {"create", "collMod", "createIndexes"}
)
# Those that bear on routing, or on what is unique.
_OPTIONS = ("viewOn", "pipeline", "collation", "timeseries")


@dataclass
class WatchedCatalog:
    """By DATABASE.COLLECTION. `keys` are those to judge by, which the servers may no longer have."""

    keys: dict[str, ShardKey] = field(default_factory=dict)
    schemas: dict[str, CollectionSchema] = field(default_factory=dict)
    existing: set[str] = field(default_factory=set)
    # A name for the group of each collection that zones keep together with others.
    groups: dict[str, str] = field(default_factory=dict)
    # Sharded before the run, or by shardlab. Production has these keys, whatever the tests drop.
    planned: set[str] = field(default_factory=set)
    # Those that are not sharded on their key now, each with a phrase such as "was dropped".
    lost: dict[str, str] = field(default_factory=dict)
    # The collections with which each reused test database began.
    _when_new: dict[str, set[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, client: Client) -> "WatchedCatalog":
        catalog = cls()
        for sharded in users_sharded(client):
            name = str(sharded.namespace)
            catalog.keys[name] = sharded.key
            catalog.planned.add(name)
        catalog.groups = _groups_by_zones(client)
        for database in set(client.list_database_names()) - {"admin", "config", "local"}:
            for found in client[database].list_collections():
                catalog._create(f"{database}.{found['name']}", found["options"])
        return catalog

    @classmethod
    def decode(cls, text: str) -> "WatchedCatalog":
        stored = parse_document(text, "The audit's notes")
        return cls(
            keys={name: ShardKey.parse(key) for name, key in stored["keys"]},
            schemas={name: CollectionSchema(options=options) for name, options in stored["options"]},
            existing=set(stored["existing"]),
            groups=dict(stored["groups"]),
            planned={name for name, _ in stored["keys"]},
        )

    def encode(self) -> str:
        """As `read` gave it."""
        stored = {
            "keys": [(name, key.document()) for name, key in self.keys.items()],
            "options": [(name, schema.options) for name, schema in self.schemas.items()],
            "existing": sorted(self.existing),
            "groups": list(self.groups.items()),
        }
        return spell(stored)

    def follow(self, command: Document, *, by_shardlab: bool = False) -> None:
        """One of CHANGING_COMMANDS, which has succeeded."""
        name, target = next(iter(command.items()))
        database = command.get("$db", "")
        if name in _KEYING:
            key = ShardKey.parse(command["key"])
            self._create(target, {"timeseries": command["timeseries"]} if "timeseries" in command else {})
            if name in _SHARDING and not by_shardlab and target in self.planned and key != self.keys[target]:
                self.lost[target] = f"was sharded on {key} instead"
            else:
                self.keys[target] = key
                self.lost.pop(target, None)
                if by_shardlab:
                    self.planned.add(target)
        elif name == "unshardCollection":
            if target in self.planned and not by_shardlab:
                self.lost[target] = "was unsharded"
            else:
                self._forget_key(target)
        elif name in ("create", "collMod", "createIndexes"):
            self._create(f"{database}.{target}", command)
        elif name == "renameCollection":
            self._rename(target, command["to"])
        elif name == "drop":
            self._drop(f"{database}.{target}", "was dropped")
        else:
            known = {*self.keys, *self.existing}
            for collection in [name for name in known if name.startswith(f"{database}.")]:
                if by_shardlab and tenant_of(database):
                    self._forget_key(collection)
                self._drop(collection, "was dropped with its database")

    def hand_on(self, database: str) -> None:
        """A test takes over a database. What earlier tests added to it is gone, and so are those keys."""
        known = {name for name in (*self.keys, *self.existing) if name.startswith(f"{database}.")}
        for collection in known - self._when_new.setdefault(database, known):
            self._forget_key(collection)
            self._drop(collection, "was dropped")

    def _create(self, collection: str, given: Document) -> None:
        self.existing.add(collection)
        options = self.schemas[collection].options if collection in self.schemas else {}
        if changed := {name: given[name] for name in _OPTIONS if name in given}:
            self.schemas[collection] = CollectionSchema(options=options | changed)

    def _rename(self, source: str, target: str) -> None:
        key, schema, loss = self.keys.get(source), self.schemas.get(source), self.lost.get(source)
        self._drop(source, "was renamed")
        self._drop(target, "was replaced by a rename")
        self.existing.add(target)
        if schema:
            self.schemas[target] = schema
        if key and self.keys.setdefault(target, key) == key:
            self.lost.pop(target, None)
            if loss:
                self.lost[target] = loss

    def _drop(self, collection: str, how: str) -> None:
        self.existing.discard(collection)
        if collection in self.planned:
            self.lost[collection] = how
        else:
            self._forget_key(collection)
            self.schemas.pop(collection, None)

    def _forget_key(self, collection: str) -> None:
        self.planned.discard(collection)
        for known in (self.keys, self.groups, self.lost):
            known.pop(collection, None)


def _groups_by_zones(client: Client) -> dict[str, str]:
    """`apply` keeps collections together by giving them zones with the same bounds in their first field."""
    bounds: dict[str, list[object]] = {}
    for zone in list_zones(client):
        for pinned in zone.ranges if zone.name.startswith(ZONE_PREFIX) else ():
            bounds.setdefault(pinned.collection, []).append([zone.name, next(iter(pinned.min.values()))])
    return {collection: spell(starts) for collection, starts in bounds.items()}
