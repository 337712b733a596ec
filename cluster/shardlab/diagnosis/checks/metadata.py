"""What the server's own checkMetadataConsistency reports."""

from collections.abc import Iterator

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.extended_json import spell
from shardlab.diagnosis.checks.strays import rescue
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import collection_in, script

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
    commands: list[str] = []
    if name and shard and kind in _MADE_ON_A_SHARD:
        cause = f"The collection was made straight on {shard}, where mongos does not expect it."
        remedy, commands = rescue(Namespace(*name.split(".", 1)), shard, lab)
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
