"""The oldest MongoDB that each task works on. A task refuses an older one before it starts.

A lab is always new enough, so this matters only for a cluster that is given by its connection string.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.common.connections import Client

Version = tuple[int, ...]

# These tasks only read and write documents, or read the catalog, which has had its present form since 5.0.
# `apply` builds indexes on any server, and on a cluster needs the same as `shard`.
_ANY_DATA = ("load", "export", "partition", "plan", "compare", "capture", "shell", "apply")
_READING_THE_CATALOG = ("explain", "balancer", "zone")
# These move ranges with moveRange, or count with $shardedDataDistribution, which came in 6.0.3.
_PLACING_DATA = (
    "status",
    "shard",
    "refine",
    "reshard",
    "chunks",
    "split",
    "move",
    "rules",
    "diagnose",
    "repair",
)

OLDEST: dict[str, Version] = {
    **dict.fromkeys(_ANY_DATA, (4, 4)),
    **dict.fromkeys(_READING_THE_CATALOG, (5, 0)),
    **dict.fromkeys(_PLACING_DATA, (6, 0, 3)),
    "unshard": (8, 0),
}
_UNAUTHORIZED = 13


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


def require_version(client: "Client", task: str, what: str | None = None) -> None:
    """`what` names a part of another task that needs the same as `task`."""
    require_at_least(client, OLDEST[task], what or task)


def require_at_least(client: "Client", oldest: Version, what: str) -> None:
    from pymongo.errors import OperationFailure

    try:
        version = tuple(client.server_info()["versionArray"][:3])
    except OperationFailure as error:
        if error.code == _UNAUTHORIZED:  # Only servers after 8.0 keep their version from a stranger.
            return
        raise
    needs = f"{what} needs MongoDB {spelled(oldest)} or later"
    if version < oldest:
        raise ShardlabError(
            f"{needs}, and this is {spelled(version)}. Nothing was changed. Upgrade it first."
        )
    # An upgrade passes through each major version, so only this one can still behave as an older one.
    if version[0] == oldest[0] and oldest > (5, 0):
        with suppress(OperationFailure):
            entry = client.admin["system.version"].find_one({"_id": "featureCompatibilityVersion"})
            if entry and tuple(map(int, entry["version"].split("."))) < oldest[:2]:
                raise ShardlabError(
                    f"{needs}, and the feature compatibility version here is still {entry['version']}. "
                    "Nothing was changed. Finish the upgrade first."
                )
