"""The markers of the pytest plugin, and what they do. Like the plugin, it imports its work late."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from shardlab.common.connections import Client

MARKERS = (
    "sharded(collection, key, split_at=None, unique=False, timeseries=None): spread a sharded_db collection "
    "over the shards",
    "allow_scatter: the scatter-gather audit accepts whatever this test does in sharded_db",
)


def spreading(
    client: "Client",
    database: str,
    collection: str,
    key: str | Mapping[str, object],
    *,
    split_at: Sequence[object] | None = None,
    unique: bool = False,
    timeseries: Mapping[str, object] | None = None,
) -> Callable[[], None]:
    """What shards a collection as a marker's arguments say."""
    from shardlab.common.connections import Namespace
    from shardlab.harness.spreading import shard_and_spread
    from shardlab.keys.shard_key import ShardKey

    return partial(
        shard_and_spread,
        client,
        Namespace.parse(f"{database}.{collection}"),
        ShardKey.parse(key),
        split_at=split_at,
        unique=unique,
        timeseries=None if timeseries is None else dict(timeseries),
    )


def marked_collections(test: pytest.Item) -> list[dict[str, Any]]:
    """Each `sharded` marker's arguments. For one collection, a test's wins over its class's or module's."""
    by_collection: dict[str, dict[str, Any]] = {}
    for marker in test.iter_markers("sharded"):
        arguments = dict(zip(("collection", "key"), marker.args, strict=False)) | dict(marker.kwargs)
        if len(marker.args) > 2 or arguments.keys() - {"split_at", "unique", "timeseries"} != {
            "collection",
            "key",
        }:
            pytest.fail(
                'Write the marker as @pytest.mark.sharded("users", "user_id:hashed"), once for each '
                "collection. It also takes split_at=[...], unique=True and timeseries={...}.",
                pytrace=False,
            )
        by_collection.setdefault(arguments["collection"], arguments)
    return list(by_collection.values())
