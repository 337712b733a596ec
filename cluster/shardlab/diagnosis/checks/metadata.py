"""What the server's own checkMetadataConsistency reports."""

from collections.abc import Iterator

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.extended_json import spell
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import NEEDS_SHARD_URI, collection_in, connect_to_shard, script

# Both are a collection that was made on a shard, behind the cluster's back.
_MADE_ON_A_SHARD = ("MisplacedCollection", "CollectionUUIDMismatch")


def metadata_faults(client: Client, database: str, lab: str | None) -> Iterator[Fault]:
    """One database at a time, since the server holds up that database's schema changes meanwhile."""
    for reported in client[database].cursor_command("checkMetadataConsistency"):
        yield _fault(reported, lab)


def _fault(reported: Document, lab: str | None) -> Fault:
    kind, details = reported["type"], reported.get("details", {})
    name = details.get("namespace") or details.get("ns") or details.get("nss")
    shard = details.get("shard") or details.get("shardId")
    cause = "The config servers and a shard disagree, as after a restore of one of them or a change by hand."
    remedy = f"Look up {kind} under Inconsistency Types in MongoDB's manual, and back up before any repair."
    commands = []
    if name and shard and kind in _MADE_ON_A_SHARD:
        namespace = Namespace(*name.split(".", 1))
        kept = namespace._replace(collection=f"{namespace.collection}_from_{shard}")
        cause = f"The collection was made straight on {shard}, where mongos does not expect it."
        remedy = (
            f"Point every client at mongos. Copy the documents to {kept}, and drop the shard's collection."
        )
        remedy += "" if lab else NEEDS_SHARD_URI
        rescue = f"""
            stray = {collection_in(namespace, "shard")}
            entry = client.config.collections.find_one({{'_id': stray.full_name}}) or {{}}
            owned = client.config.chunks.find_one({{'uuid': entry.get('uuid'), 'shard': {shard!r}}})
            assert not owned, 'This shard owns a part of the collection, so it must not be dropped there'
            for document in stray.find():
                {collection_in(kept)}.replace_one({{'_id': document['_id']}}, document, upsert=True)
            stray.drop()
        """
        commands = [script(connect_to_shard(shard, lab), rescue)]
    elif name and kind == "MissingShardKeyIndex":
        cause = "A shard has no index on the shard key, so it can neither split nor move its chunks."
        remedy = "Build the index."
        build = f"""
            key = client.config.collections.find_one({{'_id': {name!r}}})['key']
            collection = {collection_in(Namespace(*name.split(".", 1)))}
            collection.create_index(list(key.items()), collation={{'locale': 'simple'}})
        """
        commands = [script(build)]
    return Fault(
        kind="metadata",
        severity="problem",
        collection=name,
        shard=shard,
        evidence=f"checkMetadataConsistency reports {kind}.",
        quoted=[reported.get("description", ""), spell(details)],
        cause=cause,
        remedy=remedy,
        commands=commands,
    )
