"""The same `_id` on several shards."""

from collections.abc import Iterator, Sequence

from bson import DatetimeConversion, json_util

from shardlab.common.connections import Client, Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.reading.catalog import ChunkMap
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.remedies import repair_choice
from shardlab.diagnosis.results import Fault, FaultChoice
from shardlab.sharding.duplicate_ids import find_duplicate_ids

RENUMBER = "renumber"
_ANY_DATE = json_util.JSONOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)


def duplicate_faults(
    client: Client, namespace: Namespace, chunks: ChunkMap | None, *, thorough: bool
) -> Iterator[Fault]:
    """`chunks` is None for a user who may not read the config database."""
    duplicates = find_duplicate_ids(client, namespace, thorough=thorough)
    if not duplicates.found:
        return
    values = counted(duplicates.found, "value") + " of _id" + ("" if duplicates.complete else " or more")
    shards = _shards_with(client, chunks, duplicates.examples) if chunks else []
    yield Fault(
        kind="duplicate-id",
        severity="problem",
        collection=str(namespace),
        evidence=f"Repeated across shards: {values}. {duplicates.certainty}",
        quoted=duplicates.examples,
        cause="Each shard keeps _id unique only among its own documents, and the application wrote one "
        "_id with different shard keys. Reads by _id are ambiguous, and migrations and resharding can fail.",
        remedy="First mend the application: often an upsert or a retry changes the key. Then decide whether "
        "the copies are different things, or one thing of which some copies are stale.",
        choices=duplicate_choices(namespace, values, shards),
    )


def duplicate_choices(namespace: Namespace, values: str, shards: Sequence[str]) -> list[FaultChoice]:
    """`values` counts the repeated values in words, and `shards` are those that hold some copies."""
    effects = {
        RENUMBER: f"If they are different things: for {values}, all copies but one get a new _id, with the "
        "old one in former_id. What refers to them is not changed."
    }
    for shard in shards:
        effects[f"keep-{shard}"] = (
            f"If the copies on {shard} are the right ones: wherever it has one of the {values}, the other "
            "copies are set aside and deleted."
        )
    return [
        repair_choice("duplicate-id", name, effect, collection=namespace) for name, effect in effects.items()
    ]


def _shards_with(client: Client, chunks: ChunkMap, examples: Sequence[str]) -> list[str]:
    ids = [json_util.loads(example, json_options=_ANY_DATE) for example in examples]
    fields = dict.fromkeys(chunks.sharded.key.fields, 1)
    copies = Records.of(client, chunks.sharded).find(filter={"_id": {"$in": ids}}, projection=fields)
    return sorted({chunks.owner_of(copy) for copy in copies})
