"""The faults of commands that are no queries, such as createIndexes and renameCollection. Pure."""

from collections.abc import Iterator

from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.findings import AuditFault
from shardlab.audit.history import LoggedCommand
from shardlab.audit.tenants import shared_name
from shardlab.common.connections import Document
from shardlab.keys.schema import CollectionSchema
from shardlab.workload.commands import OPERATION_COMMANDS, operations_in
from shardlab.workload.shapes import shape_of

UNSEEN_SHAPE = "{not logged}"
_ABOUT_A_DATABASE = ("profile", "setParameter", "getParameter")


def collection_of(command: Document) -> str:
    """DATABASE.COLLECTION, or else DATABASE."""
    name, target = next(iter(command.items()))
    if name in ("renameCollection", "dataSize"):
        return str(target)
    target = command.get("collection") if name == "getMore" else target
    is_collection = isinstance(target, str) and name not in _ABOUT_A_DATABASE
    return f"{command.get('$db')}.{target}" if is_collection else str(command.get("$db"))


def faults_of(command: LoggedCommand, catalog: WatchedCatalog) -> Iterator[AuditFault]:
    """`catalog` is as it was before the command."""
    document = command.document
    name, collection = next(iter(document)), collection_of(document)
    key = catalog.keys.get(collection)
    if command.refusal:
        yield AuditFault(*_named(document, collection), "refused", key, command.refusal)
    elif name == "renameCollection":
        target = document["to"]
        if target in catalog.planned and key != catalog.keys[target]:
            result = f"sharded on {key}" if key else "unsharded"
            reason = (
                f"renames {shared_name(collection)} over it, which leaves it {result}; use $merge to fill it"
            )
            yield AuditFault(name, target, "{}", "unsharded", catalog.keys[target], reason)
    elif key and name == "createIndexes":
        # No router logs that the shards refused it, and a collection that was dropped refuses nothing.
        default = catalog.schemas[collection].collation if collection in catalog.schemas else None
        for index in document["indexes"]:
            schema = CollectionSchema(indexes=[({"collation": default} if default else {}) | index])
            if any(obstacle.kind == "unique-index" for obstacle in schema.obstacles(key)):
                shape = "{" + ", ".join(f"{field}: ?" for field in index["key"]) + "}"
                reason = "a unique index must start with the shard key, and have no collation"
                yield AuditFault(name, collection, shape, "refused", key, reason)
    elif key and name in ("create", "convertToCapped") and collection in catalog.lost:
        options = document | ({"capped": True} if name == "convertToCapped" else {})
        for obstacle in CollectionSchema(options=options).obstacles(key, name="it")[:1]:
            yield AuditFault(
                "command", collection, f"{{{name}: ?}}", "unsharded", key, obstacle.reason.rstrip(".")
            )


def _named(command: Document, collection: str) -> tuple[str, str, str]:
    """Its verb, collection and shape."""
    name = next(iter(command))
    if name not in OPERATION_COMMANDS:
        return "command", collection, f"{{{name}: ?}}"
    operations = operations_in(command, "")
    if len(operations) != 1:
        return name, collection, UNSEEN_SHAPE
    return operations[0].via or operations[0].kind, collection, shape_of(operations[0].filter)
