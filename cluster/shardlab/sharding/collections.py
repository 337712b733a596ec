"""Sharding a collection."""

import msgspec

from shardlab.connections import Client, Namespace
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import find_sharded
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.keys import KeyDocument, ShardKey


class ShardResult(msgspec.Struct, frozen=True):
    collection: str
    key: KeyDocument
    unique: bool
    changed: bool
    index_built: bool
    warnings: list[str]
    notes: list[str]
    distribution: Distribution


def current_key(client: Client, namespace: Namespace) -> ShardKey | None:
    """The collection's shard key, or None if it is not sharded."""
    found = find_sharded(client, namespace)
    return found.key if found else None


def shard_collection(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    unique: bool = False,
    presplit: bool = False,
    progress: Progress = SILENT,
) -> ShardResult:
    """Shard the collection, building the key's index if it has data. The same key twice changes nothing."""
    existing = current_key(client, namespace)
    if existing not in (None, key):
        raise ShardlabError(f"{namespace} is already sharded on {existing}.")
    build = existing is None and namespace.on(client).find_one() is not None
    if existing is None:
        client.admin.command("enableSharding", namespace.database)
        if build:
            namespace.on(client).create_index(list(key.parts), unique=unique)
        client.admin.command("shardCollection", str(namespace), key=key.document(), unique=unique)
    spread = distribution(client, namespace)
    return ShardResult(str(namespace), key.document(), unique, existing is None, build, [], [], spread)
