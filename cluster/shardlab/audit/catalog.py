"""Each collection's key and options at one moment. By the end of a run, its tests have dropped most."""

from dataclasses import dataclass, field

from shardlab.audit.tenants import tenant_of
from shardlab.common.connections import Client, Document
from shardlab.common.extended_json import parse_document, spell
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import users_sharded

_SHARDING = ("shardCollection", "shardcollection")
_KEYING = (*_SHARDING, "reshardCollection", "refineCollectionShardKey")
CHANGING_COMMANDS = frozenset(
    {*_KEYING, "unshardCollection", "renameCollection", "create", "collMod", "drop", "dropDatabase"}
)
# Those that bear on routing.
_OPTIONS = ("viewOn", "pipeline", "collation")


@dataclass
class WatchedCatalog:
    """By DATABASE.COLLECTION. `keys` are those to judge by, which the servers may no longer have."""

    keys: dict[str, ShardKey] = field(default_factory=dict)
    schemas: dict[str, CollectionSchema] = field(default_factory=dict)
    # At least so many shards hold its chunks.
    holders: dict[str, int] = field(default_factory=dict)
    # Sharded before the run, or by shardlab. Production has these keys, whatever the tests drop.
    planned: set[str] = field(default_factory=set)
    # Those that are not sharded on their key now, each with a phrase such as "was dropped".
    lost: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, client: Client) -> "WatchedCatalog":
        catalog = cls()
        for sharded in users_sharded(client):
            name = str(sharded.namespace)
            catalog.keys[name] = sharded.key
            catalog.holders[name] = len(client.config.chunks.distinct("shard", {"uuid": sharded.uuid}))
            catalog.planned.add(name)
        matters = {"$or": [{"type": "view"}, {"options.collation": {"$exists": True}}]}
        for database in set(client.list_database_names()) - {"admin", "config", "local"}:
            for found in client[database].list_collections(filter=matters):
                catalog._set_options(f"{database}.{found['name']}", found["options"])
        return catalog

    @classmethod
    def decode(cls, text: str) -> "WatchedCatalog":
        stored = parse_document(text, "The audit's notes")
        return cls(
            {name: ShardKey.parse(key) for name, key, _ in stored["keys"]},
            {name: CollectionSchema(options=options) for name, options in stored["options"]},
            {name: holders for name, _, holders in stored["keys"]},
            {name for name, _, _ in stored["keys"]},
        )

    def encode(self) -> str:
        """As `read` gave it."""
        keys = [(name, key.document(), self.holders[name]) for name, key in self.keys.items()]
        return spell({"keys": keys, "options": [(name, one.options) for name, one in self.schemas.items()]})

    def note_reach(self, collection: str, shards: int | None) -> None:
        if collection in self.keys and (shards or 0) > self.holders.get(collection, 0):
            self.holders[collection] = shards or 0

    def follow(self, command: Document, *, by_shardlab: bool = False) -> None:
        """One of CHANGING_COMMANDS, which has succeeded."""
        name, target = next(iter(command.items()))
        database = command.get("$db", "")
        if name in _KEYING:
            key = ShardKey.parse(command["key"])
            if name in _SHARDING and not by_shardlab and target in self.planned and key != self.keys[target]:
                self.lost[target] = f"was sharded on {key} instead"
            else:
                self.keys[target] = key
                self.lost.pop(target, None)
                self.planned |= {target} if by_shardlab else set()
        elif name == "unshardCollection":
            if target in self.planned and not by_shardlab:
                self.lost[target] = "was unsharded"
            else:
                self._forget_key(target)
        elif name in ("create", "collMod"):
            self._set_options(f"{database}.{target}", command)
        elif name == "renameCollection":
            self._rename(target, command["to"])
        elif name == "drop":
            self._drop(f"{database}.{target}", "was dropped")
        else:
            for collection in {
                each for each in (*self.keys, *self.schemas) if each.startswith(f"{database}.")
            }:
                if by_shardlab and tenant_of(database):
                    self._forget_key(collection)
                self._drop(collection, "was dropped with its database")

    def _set_options(self, collection: str, given: Document) -> None:
        options = self.schemas[collection].options if collection in self.schemas else {}
        if changed := {name: given[name] for name in _OPTIONS if name in given}:
            self.schemas[collection] = CollectionSchema(options=options | changed)

    def _rename(self, source: str, target: str) -> None:
        key, schema, loss = self.keys.get(source), self.schemas.get(source), self.lost.get(source)
        holders = self.holders.get(source, 0)
        self._drop(source, "was renamed")
        self._drop(target, "was replaced by a rename")
        self.schemas |= {target: schema} if schema else {}
        if key and self.keys.setdefault(target, key) == key:
            self.holders[target] = holders
            self.lost.pop(target, None)
            self.lost |= {target: loss} if loss else {}

    def _drop(self, collection: str, how: str) -> None:
        if collection in self.planned:
            self.lost[collection] = how
            self.holders.pop(collection, None)
        else:
            self._forget_key(collection)
            self.schemas.pop(collection, None)

    def _forget_key(self, collection: str) -> None:
        self.planned.discard(collection)
        for known in (self.keys, self.holders, self.lost):
            known.pop(collection, None)
