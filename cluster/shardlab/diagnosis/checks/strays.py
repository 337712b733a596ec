"""Unsharded collections that were made on a shard where mongos does not look for them."""

from collections.abc import Iterator

from shardlab.common.connections import Client, Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.counters import Census
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import NEEDS_SHARD_URI, collection_in, connect_to_shard, script


def stray_faults(client: Client, catalog: ClusterCatalog, census: Census, lab: str | None) -> Iterator[Fault]:
    sharded = {each.stored_as for each in catalog.sharded}
    for name, shards in sorted(census.items()):
        if name in sharded or name.collection.startswith("system."):
            continue
        home = catalog.primaries.get(name.database)
        elsewhere = [shard for shard, held in shards.items() if held.owned_documents and shard != home]
        for shard in sorted(set(elsewhere) - _owners(client, name) if elsewhere else ()):
            remedy, commands = rescue(name, shard, lab)
            yield Fault(
                kind="misplaced-documents",
                severity="problem",
                collection=str(name),
                shard=shard,
                evidence=f"{shard} has {counted(shards[shard].owned_documents, 'document')} "
                "of it, and mongos " + (f"looks for it on {home}." if home else "knows no such database."),
                cause="They were written straight to the shard, not through mongos, so no query finds them.",
                remedy=remedy,
                commands=commands,
            )


def _owners(client: Client, name: Namespace) -> set[str]:
    """Read again, since the collection may have been made, moved or sharded meanwhile."""
    config = client.config
    moves = {"ns": name.database, "what": {"$regex": r"^movePrimary\."}}
    if (
        (config.changelog.find_one(moves, sort=[("$natural", -1)]) or {})
        .get("what", "")
        .endswith((".start", ".commit"))
    ):
        raise CannotCheck(f"The database {name.database} is being moved.")
    if entry := config.collections.find_one({"_id": str(name)}):
        return set(config.chunks.distinct("shard", {"uuid": entry["uuid"]}))
    return set(config.databases.distinct("primary", {"_id": name.database}))


def rescue(name: Namespace, shard: str, lab: str | None) -> tuple[str, list[str]]:
    """The copies may be old ones, so they are kept apart for a person to judge."""
    kept = name._replace(collection=f"{name.collection}_from_{shard}")
    lines = f"""
        stray = {collection_in(name, "shard")}
        entry = client.config.collections.find_one({{'_id': stray.full_name}})
        owners = (client.config.chunks.distinct('shard', {{'uuid': entry['uuid']}}) if entry
                  else client.config.databases.distinct('primary', {{'_id': stray.database.name}}))
        assert {shard!r} not in owners, 'This shard owns the collection, so it must not be dropped there'
        for document in stray.find():
            {collection_in(kept)}.replace_one({{'_id': document['_id']}}, document, upsert=True)
        stray.drop()
    """
    remedy = f"Point every client at mongos. Copy the documents to {kept}, and drop the shard's collection."
    return remedy + ("" if lab else NEEDS_SHARD_URI), [script(connect_to_shard(shard, lab), lines)]
