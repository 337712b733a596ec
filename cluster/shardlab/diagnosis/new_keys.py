"""Turning the advisor's new key for a collection into a finding's remedy."""

from msgspec.structs import replace

from shardlab.advisor.new_key import NewKey
from shardlab.common.hints import hint
from shardlab.diagnosis.reading.catalog import ChunkMap
from shardlab.diagnosis.remedies import NEW_KEY
from shardlab.diagnosis.results import Fault, FaultChoice


def with_new_key(fault: Fault, advice: NewKey | None, chunks: ChunkMap | None, *, is_small: bool) -> Fault:
    """`advice` is None if the advisor could not be asked, and `chunks` if the collection is not sharded."""
    if advice is None:
        return replace(fault, remedy=f"{NEW_KEY} `plan` with your workload finds one.")
    if advice.key is None:
        return replace(fault, remedy=advice.why)
    key, name = advice.key.spelled(), fault.collection
    wait = hint("balancer wait", collection=name)
    if chunks is None:
        task, does = "shard", f"Shard it on {key}. A query without the key then goes to every shard."
        shard = hint(task, collection=name, key=key, **({"presplit": True} if is_small else {}))
        commands = [shard] if is_small else [shard, wait]
    elif advice.action == "refine":
        task, does = "refine", f"Refine the key to {key}, which builds an index and moves no data."
        commands = [hint(task, collection=name, key=key), wait]
    elif chunks.pinned:
        remedy = (
            f"{advice.why} But a reshard would take the data out of its zones: draw them for that key first."
        )
        return replace(fault, remedy=remedy)
    else:
        task, does = "reshard", f"Reshard to {key}, which copies the collection."
        commands = [hint(task, collection=name, key=key)]
    if not advice.refused:
        return replace(fault, remedy=f"{advice.why} {does}", commands=commands)
    return replace(
        fault,
        remedy=f"{advice.why} First make sure that the application sends none of the writes that it forbids.",
        choices=[
            FaultChoice(
                task,
                f"{does} MongoDB then refuses these kinds of write: {' '.join(advice.refused)}",
                commands,
            )
        ],
    )
