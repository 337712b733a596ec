"""Disk that data does not explain: files that did not shrink, and the second copy during a resharding."""

from collections import Counter
from collections.abc import Iterator

from shardlab.common.connections import Client
from shardlab.common.wording import size
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.counters import read_file_sizes
from shardlab.diagnosis.reading.records import is_servers_own, users_name
from shardlab.diagnosis.remedies import repair_command
from shardlab.diagnosis.results import Fault
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import MB

_NOTICEABLE_BYTES = 16 * MB
_MOST_COMMANDS = 5


def unused_disk_faults(client: Client, catalog: ClusterCatalog, database: str | None) -> Iterator[Fault]:
    sizes = read_file_sizes(client, database)
    for shard in catalog.receiving:
        held = {name: on[shard] for name, on in sizes.items() if shard in on and not is_servers_own(name)}
        files = sum(file.bytes for file in held.values())
        free = Counter({users_name(name): file.free_bytes for name, file in held.items()})
        if free.total() < max(_NOTICEABLE_BYTES, files / 2):
            continue
        worst = [name for name, amount in free.most_common(_MOST_COMMANDS) if amount >= free.total() / 10]
        yield Fault(
            kind="unused-disk",
            severity="warning" if free.total() >= catalog.threshold_bytes else "note",
            collection=str(free.most_common(1)[0][0]),
            shard=shard,
            evidence=f"The collections' files on {shard} take {size(files)}, of which {size(free.total())} "
            "is free inside them.",
            cause="Files do not shrink when documents are deleted or move away. Only new documents of the "
            "same collection use that room.",
            remedy="If the disk is needed, compact the collection on each member. That loads the disk, and "
            "reads and writes go on.",
            commands=[
                repair_command("unused-disk", collection=name, shard=shard)
                for name in worst or [free.most_common(1)[0][0]]
            ],
        )


def resharding_faults(catalog: ClusterCatalog) -> Iterator[Fault]:
    for name, copy in catalog.copies.items():
        is_reshard = copy.get("provenance", "reshardCollection") == "reshardCollection"
        goal = f"resharded to {ShardKey.parse(copy['reshardingKey'])}" if is_reshard else "moved to one shard"
        yield Fault(
            kind="resharding",
            severity="warning",
            collection=str(name),
            evidence=f"It is being {goal}, and the server is in the state {copy['state']!r}.",
            cause="The server fills a second copy of the collection, which takes disk and work. Until that "
            "ends, no chunk of it moves, and its shards' sizes say little.",
            remedy="Wait for it. $currentOp shows how far it is, and abortReshardCollection gives it up.",
        )
