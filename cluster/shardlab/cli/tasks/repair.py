"""Curing what `diagnose` has found."""

from typing import Annotated

from shardlab.cli.command import Exit, command
from shardlab.cli.options import Output, Target, check_seconds
from shardlab.diagnosis.kinds import RepairKind

NOT_FINISHED = 3


@command
def repair(
    kind: Annotated[RepairKind, "The kind of finding, as `diagnose` names it"],
    /,
    *,
    collection: Annotated[str | None, "The collection, as DATABASE.COLLECTION"] = None,
    shard: Annotated[str | None, "The shard that the finding names"] = None,
    shard_uri: Annotated[
        list[str], "A shard's own connection string, or env:VARIABLE; repeatable; else as in config.shards"
    ],
    choice: Annotated[
        str | None, "One of the finding's choices, where the fault has several readings"
    ] = None,
    dry_run: Annotated[bool, "Only look, and list the steps or the choices"] = False,
    index: Annotated[str | None, "For index-differs: only the index of this name"] = None,
    database: Annotated[str | None, "For primary-shard: the database to move"] = None,
    to: Annotated[str | None, "For primary-shard: its new primary shard"] = None,
    seconds: Annotated[int, "For draining-stuck and orphans: how long to wait for the server"] = 300,
    target: Target,
    output: Output,
) -> None:
    """Cure a fault that `diagnose` has found, without losing data.

    Looks again, checks the servers and the privileges, and copies aside whatever it deletes.
    If it is killed, run it again. Exits 3 if some of the fault is left.
    """
    from shardlab.common.connections import Namespace
    from shardlab.diagnosis.repairs import repairing
    from shardlab.diagnosis.repairs.job import RepairRequest
    from shardlab.reports.diagnosis import print_repair

    check_seconds(seconds)
    namespace = None if collection is None else Namespace.parse(collection)
    result = repairing.repair(
        RepairRequest(kind, namespace, shard, choice, index, database, to, seconds),
        target.connection_string(),
        lab=target.name if target.uri is None else None,
        shard_uris=shard_uri,
        dry_run=dry_run,
        progress=output.progress,
    )
    if output.json:
        output.show(result, str)
    else:
        print_repair(result)
    if result.left:
        raise Exit(code=NOT_FINISHED)
