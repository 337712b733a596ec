"""What `plan` needs, from a running cluster."""

from pathlib import Path
from typing import Annotated

from shardlab.cli.command import command
from shardlab.cli.options import Output, Target
from shardlab.common.wording import counted, size


@command
def capture(
    *,
    out: Annotated[Path, "The file to write"],
    database: Annotated[str | None, "Only this database"] = None,
    seconds: Annotated[int, "How long to watch the operations"] = 300,
    share: Annotated[float, "The part of that time in which every operation is logged"] = 0.03,
    sample: Annotated[int, "Documents to sample in all, but up to 5,000 of each collection"] = 50_000,
    shard_uri: Annotated[
        list[str], "A shard's own connection string, if its listed address fails; repeatable"
    ],
    target: Target,
    output: Output,
) -> None:
    """Take a sample of a running cluster's operations and documents, as one file for plan.

    It needs no access to the servers' files. For short moments it has them log every operation, and it
    puts that setting back. The file holds values from your data.
    """
    from shardlab.capturing import taking

    result = taking.capture(
        target.connection_string(),
        out,
        seconds=seconds,
        share=share,
        sample=sample,
        database=database,
        lab=target.name if target.uri is None else None,
        shard_uris=shard_uri,
        progress=output.progress,
    )
    for sentence in result.lacking:
        output.progress.warn(sentence)
    output.tell(
        result,
        f"Wrote {out} ({size(result.bytes)}): {counted(result.collections, 'collection')}, "
        f"{counted(result.operations, 'operation')} and {counted(result.transactions, 'whole transaction')}. "
        f"The cluster served about {result.operations_per_second:,.0f} operations a second.",
    )
    output.progress.say("The file holds values from your data, so only you may read it. Give it to `plan`.")
