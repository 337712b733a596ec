"""The steps of a migration: from a replica set to shards, to a newer MongoDB, and back to one shard."""

from pathlib import Path
from typing import Annotated

from shardlab.cli.command import command
from shardlab.cli.options import DEFAULT_COLLECTION, CollectionFlag, Lab, Output, Target, check_seconds


@command
def convert(
    *,
    config_members: Annotated[int | None, "Members of configRS; 3, or 1 beside a set of fewer"] = None,
    routers: Annotated[int, "mongos routers"] = 1,
    lab: Lab,
    output: Output,
) -> None:
    """Turn a replica set into the first shard of a cluster, keeping its data and users.

    The connection string changes. If it is interrupted, run it again.
    """
    from shardlab.reports.migration import conversion_view

    result = lab.cluster().convert(config_members=config_members, routers=routers, progress=output.progress)
    output.show(result, conversion_view)


@command
def upgrade(
    *,
    mongo_version: Annotated[str, "The version to go to, such as 8.0"],
    image: Annotated[str | None, "Docker image that holds it"] = None,
    bin_dir: Annotated[Path | None, "Folder that holds its mongod and mongos"] = None,
    hold_fcv: Annotated[bool, "Leave the feature compatibility version as it is, for a later run"] = False,
    lab: Lab,
    output: Output,
) -> None:
    """Restart every node in turn on a newer MongoDB, then raise the feature compatibility version.

    If it is interrupted, run it again.
    """
    from shardlab.reports.migration import upgrade_view

    result = lab.cluster().upgrade(
        mongo_version, image=image, bin_dir=bin_dir, hold_fcv=hold_fcv, progress=output.progress
    )
    output.show(result, upgrade_view)


@command
def unshard(
    *,
    collection: CollectionFlag = DEFAULT_COLLECTION,
    shard: Annotated[str | None, "The shard to hold it; its database's primary shard if not given"] = None,
    seconds: Annotated[
        int | None, "Abort, keeping it sharded, if it takes longer; no limit if not given"
    ] = None,
    target: Target,
    output: Output,
) -> None:
    """Move a sharded collection onto one shard and drop its key, while it stays in use.

    On a lab cluster the server's five-minute minimum is lifted meanwhile; with --uri it is not.
    """
    from shardlab.common.connections import Namespace
    from shardlab.reports.migration import unsharding_view
    from shardlab.sharding.rekeying import unsharding

    namespace = Namespace.parse(collection)
    if seconds is not None:
        check_seconds(seconds)
    with target.client() as client:
        result = unsharding.unshard(
            client,
            namespace,
            shard,
            connect=target.shard_connector(),
            seconds=seconds,
            progress=output.progress,
        )
    output.show(result, unsharding_view)
