"""Documents of an unsharded collection on a shard where mongos does not look for them."""

from collections.abc import Iterator, Mapping

from shardlab.common.connections import Namespace
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.checks.hidden import hidden_faults
from shardlab.diagnosis.reading.catalog import ClusterCatalog, is_primary_moving
from shardlab.diagnosis.reading.counters import Census, Counters
from shardlab.diagnosis.reading.direct import ShardAccess
from shardlab.diagnosis.reading.records import is_servers_own, users_name
from shardlab.diagnosis.results import Fault
from shardlab.sharding.catalog import BUCKETS, find_tracked
from shardlab.sharding.chunks import holders


def stray_suspects(catalog: ClusterCatalog, census: Census) -> list[Namespace]:
    """Those on a shard besides the primary, as a moved one always is, or with the name of a time series."""
    sharded = {collection.stored_as for collection in catalog.sharded}
    return [
        name
        for name, counters in sorted(census.items())
        if name not in sharded
        and not is_servers_own(name)
        and (
            counters.keys() != {catalog.primaries.get(name.database)}
            or Namespace(name.database, BUCKETS + name.collection) in census
        )
    ]


def stray_faults(shards: ShardAccess, stored: Namespace, counters: Mapping[str, Counters]) -> Iterator[Fault]:
    name = users_name(stored)
    if is_primary_moving(shards.router, name.database):
        raise CannotCheck(f"The database {name.database} is being moved.")
    # Read again, since the collection may have been made, moved or sharded meanwhile.
    homes, tracked = holders(shards.router, name), find_tracked(shards.router, name)
    where = (
        f"where mongos does not look: it uses {' and '.join(homes)}" if homes else "in an unknown database"
    )
    for shard, held in sorted(counters.items()):
        is_namesake = tracked is not None and tracked.stored_as != stored
        if held.owned_documents and (shard not in homes or is_namesake):
            yield from hidden_faults(shards, name, shard, held.owned_documents, where, is_fast_count=True)
