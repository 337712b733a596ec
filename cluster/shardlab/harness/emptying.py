"""Emptying a database and keeping its sharded collections, which take a hundred times longer to make.

Nothing is taken on trust: afterwards the servers must describe the database exactly as when it was new.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
import pymongo
from pymongo import DeleteMany
from pymongo.database import Database
from pymongo.errors import PyMongoError
from pymongo.write_concern import WriteConcern

from shardlab.common.connections import Client, Document
from shardlab.common.waiting import side_by_side
from shardlab.sharding.catalog import placement_entries

_SECONDS = 10
# Beyond these, dropping the database and making it again is quicker.
_MOST_DOCUMENTS = 10_000
_MOST_DROPS_FOR_EACH_KEPT = 3


class Setup(msgspec.Struct, frozen=True):
    """How a database is set up."""

    indexes: dict[str, list[str]]  # Their names, for every collection that holds documents.
    digest: str  # Of everything that the servers say about the database.


def users_databases(client: Client) -> set[str]:
    return set(client.list_database_names()) - {"admin", "config", "local"}


def read_setup(database: Database[Document]) -> Setup | None:
    """None if the servers will not tell, as for a login with few rights."""
    try:
        with pymongo.timeout(_SECONDS):
            return _setup(database)
    except PyMongoError:
        return None


def empty(database: Database[Document], when_new: Setup) -> bool:
    """Remove the documents, and the collections and indexes that were added. Is it then as it was when new?

    No transaction may be open on the database.
    """
    try:
        with pymongo.timeout(_SECONDS):
            if not _remove_content(database, when_new):
                return False
            if (now := _setup(database)) == when_new:
                return True
            for collection, indexes in when_new.indexes.items():
                if added := sorted(set(now.indexes.get(collection, ())) - set(indexes)):
                    database.command("dropIndexes", collection, index=added)
            return _setup(database) == when_new
    except PyMongoError:
        return False


def _remove_content(database: Database[Document], when_new: Setup) -> bool:
    """False, and nothing is removed, if that would be in vain or slow."""
    found = set(_own_collections(database.list_collections(nameOnly=True)))
    added = found - when_new.indexes.keys()
    if (
        not found >= when_new.indexes.keys()
        or len(added) > _MOST_DROPS_FOR_EACH_KEPT * len(when_new.indexes)
        or database.command("dbStats")["objects"] > _MOST_DOCUMENTS
    ):
        return False
    side_by_side(database.drop_collection, added)
    _delete_documents(database.with_options(write_concern=WriteConcern(1)), when_new.indexes)
    _await_every_member(database.client)
    return True


def _delete_documents(database: Database[Document], collections: Collection[str]) -> None:
    deletes = [DeleteMany({}, namespace=f"{database.name}.{collection}") for collection in collections]
    try:
        database.client.bulk_write(deletes, ordered=False, write_concern=database.write_concern)
    except PyMongoError:  # One request for several collections needs MongoDB 8.0.
        for collection in collections:
            database[collection].delete_many({})


def _await_every_member(client: Client) -> None:
    """So that no read from a snapshot or a secondary finds an old document. One wait does for all."""
    sizes = {shard["host"].count(",") + 1 for shard in client.config.shards.find()}
    concern = {"w": max(sizes), "j": True} if len(sizes) == 1 and max(sizes) > 1 else {"w": "majority"}
    client.admin.command("appendOplogNote", data={"shardlab": "emptied"}, writeConcern=concern)


def _setup(database: Database[Document]) -> Setup:
    collections = sorted(database.list_collections(), key=lambda collection: collection["name"])
    indexes = {
        name: sorted(database[name].list_indexes(), key=lambda index: index["name"])
        for name in _own_collections(collections)
    }
    # The lists above come from one shard. These counts cover all, so they also show an index that a failed
    # build left on another shard, and documents on a shard that does not own them.
    counts = database.command("dbStats")
    facts = [
        collections,
        indexes,
        [counts[name] for name in ("objects", "collections", "indexes")],
        placement_entries(database.client, database.name),
        database.command("usersInfo")["users"],
        database.command("rolesInfo")["roles"],
    ]
    names = {name: [index["name"] for index in found] for name, found in indexes.items()}
    return Setup(names, hashlib.sha256(repr(facts).encode()).hexdigest())


def _own_collections(listed: Iterable[Mapping[str, Any]]) -> list[str]:
    return [
        collection["name"]
        for collection in listed
        if collection["type"] != "view" and not collection["name"].startswith("system.")
    ]
