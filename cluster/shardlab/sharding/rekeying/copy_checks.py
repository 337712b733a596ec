"""What is checked before a collection is copied by reshard or unshard, which may take days."""

from collections.abc import Iterator, Mapping
from math import ceil

from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client, Namespace
from shardlab.common.hints import hint
from shardlab.common.waiting import brief
from shardlab.common.wording import size
from shardlab.keys.bounds import refusal
from shardlab.progress import Progress
from shardlab.sharding.catalog import COPY_UNDER_WAY, find_sharded
from shardlab.sharding.duplicate_ids import find_duplicate_ids
from shardlab.sharding.rekeying.disk_space import resharding_bytes_per_shard
from shardlab.sharding.zones import has_zones

_SEARCH_INDEXES = "Search indexes are not copied. If {} has any, rebuild them afterwards."


def check_can_copy(
    client: Client, namespace: Namespace, shares: Mapping[str, float], progress: Progress
) -> list[str]:
    """`shares` is the part of the data that each shard may receive. The notes name any check not made."""
    if has_zones(client, namespace):
        raise refusal(
            f"{namespace} has zones, whose ranges are written in the old key. Unpin them first: see "
            f"`{hint('zone list')}`."
        )
    if other := client.config.reshardingOperations.find_one(COPY_UNDER_WAY):
        raise refusal(f"{other['ns']} is being resharded, and a cluster does one at a time. Try again later.")
    notes = [
        *check_disk(client, namespace, shares),
        *_check_ids(client, namespace),
        _SEARCH_INDEXES.format(namespace),
    ]
    for note in notes:
        progress.warn(note)
    return notes


def free_disk(client: Client) -> dict[str, int]:
    """Bytes on each shard's primary. A shard tells only for a database that it has, and each has admin."""
    answers = client.admin.command("dbStats")["raw"]
    return {
        shard["_id"]: int(stats["fsTotalSize"] - stats["fsUsedSize"])
        for shard in client.admin.command("listShards")["shards"]
        for address, stats in answers.items()
        if address.partition("/")[0] == shard["host"].partition("/")[0] and stats.get("fsTotalSize")
    }


def check_disk(client: Client, namespace: Namespace, shares: Mapping[str, float]) -> Iterator[str]:
    try:
        free = free_disk(client)
        rows = namespace.on(client).aggregate([{"$collStats": {"storageStats": {}}}])
        stored = [row["storageStats"] for row in rows]
    except OperationFailure as error:
        yield f"Free disk was not checked: {brief(error)}"
        return
    # Fresh writes reach the files only at the next checkpoint, so this can be a minute behind.
    data, indexes = (sum(stats[name] for stats in stored) for name in ("storageSize", "totalIndexSize"))
    for shard, share in shares.items():
        needed = ceil(share * resharding_bytes_per_shard(data, indexes, 1))
        if shard not in free:
            yield f"Free disk was not checked on {shard}, which does not tell it. It needs {size(needed)}."
        elif free[shard] < needed:
            raise refusal(
                f"{shard} has {size(free[shard])} of free disk, and copying {namespace} needs {size(needed)} "
                f"there: twice the {share:.0%} of the collection and its indexes that it would receive."
            )


def _check_ids(client: Client, namespace: Namespace) -> Iterator[str]:
    sharded = find_sharded(client, namespace)
    if sharded is None or sharded.time_series or sharded.key.fields == ("_id",):
        return
    try:
        duplicates = find_duplicate_ids(client, namespace, thorough=True)
    except PyMongoError as error:
        yield f"It was not checked whether an _id is on several shards, which spoils a copy: {brief(error)}"
        return
    if duplicates.found:
        raise refusal(
            f"In {namespace}, the same _id is on several shards ({duplicates.found:,} in all, such as "
            f"{duplicates.examples[0]}), and MongoDB copies a collection by its _id. For the cure, run "
            f"`{hint('diagnose', database=namespace.database)}`."
        )
