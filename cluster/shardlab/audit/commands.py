"""The faults of commands that are no queries, such as createIndexes and renameCollection. Pure."""

from collections.abc import Iterator

from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.findings import AuditFault
from shardlab.audit.tenants import shared_name
from shardlab.common.connections import Document
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey

_ABOUT_A_DATABASE = ("profile", "setParameter", "getParameter")


def collection_of(command: Document) -> str:
    """DATABASE.COLLECTION, or else DATABASE."""
    name, target = next(iter(command.items()))
    if name in ("renameCollection", "dataSize"):
        return str(target)
    target = command.get("collection") if name == "getMore" else target
    is_collection = isinstance(target, str) and name not in _ABOUT_A_DATABASE
    return f"{command.get('$db')}.{target}" if is_collection else str(command.get("$db"))


def faults_of(
    command: Document, catalog: WatchedCatalog, refusal: str | None, *, has_failed: bool
) -> list[AuditFault]:
    """`catalog` is as it was before the command, and `refusal` the server's, if it is due to sharding."""
    name, collection = next(iter(command)), collection_of(command)
    key = catalog.keys.get(collection)
    # The rule names the index, and knows of it also while the collection is dropped and refuses nothing.
    indexes = command["indexes"] if name == "createIndexes" and (refusal or not has_failed) else []
    if key and (faults := list(_of_indexes(indexes, collection, key, catalog))):
        return faults
    if refusal:
        return [AuditFault("command", collection, f"{{{name}: ?}}", "refused", key, refusal)]
    if has_failed:
        return []
    if name == "renameCollection":
        return list(_of_rename(collection, command["to"], catalog))
    if key and name in ("dropIndexes", "deleteIndexes"):
        return list(_of_dropped_indexes(command["index"], collection, key))
    if key and name in ("create", "convertToCapped") and collection in catalog.lost:
        options = command | ({"capped": True} if name == "convertToCapped" else {})
        return [
            AuditFault("command", collection, f"{{{name}: ?}}", "unsharded", key, obstacle.reason.rstrip("."))
            for obstacle in CollectionSchema(options=options).obstacles(key, name="it")[:1]
        ]
    return []


def _of_indexes(
    indexes: list[Document], collection: str, key: ShardKey, catalog: WatchedCatalog
) -> Iterator[AuditFault]:
    default = catalog.schemas[collection].collation if collection in catalog.schemas else None
    for index in indexes:
        schema = CollectionSchema(indexes=[({"collation": default} if default else {}) | index])
        if any(obstacle.kind == "unique-index" for obstacle in schema.obstacles(key)):
            shape = "{" + ", ".join(f"{field}: ?" for field in index["key"]) + "}"
            reason = "a unique index must start with the shard key, and have no collation"
            yield AuditFault("createIndexes", collection, shape, "refused", key, reason)


def _of_rename(source: str, target: str, catalog: WatchedCatalog) -> Iterator[AuditFault]:
    key = catalog.keys.get(source)
    if target in catalog.planned and key != catalog.keys[target]:
        result = f"sharded on {key}" if key else "unsharded"
        reason = f"renames {shared_name(source)} over it, which leaves it {result}; use $merge to fill it"
        yield AuditFault("renameCollection", target, "{}", "unsharded", catalog.keys[target], reason)


def _of_dropped_indexes(chosen: object, collection: str, key: ShardKey) -> Iterator[AuditFault]:
    """The server keeps a ranged key's index, but lets go of a hashed key's."""
    name = Index(key.parts).name
    choices = chosen if isinstance(chosen, list) else [chosen]
    if key.hashed_field and any(choice in ("*", name, key.document()) for choice in choices):
        reason = "drops the index of the shard key, without which the balancer stops for this collection"
        fix = f"Drop the other indexes by their names, and keep {name}."
        yield AuditFault("command", collection, "{dropIndexes: ?}", "unsharded", key, reason, fix=fix)
