"""A sharded cluster that shardlab did not start, behind the same handle as one that it did."""

from pymongo.errors import PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.changes.undoing import undo_left_changes
from shardlab.common.versions import require_version
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.sharding.catalog import shard_names

_CONNECT_MILLISECONDS = 5000


class ExternalCluster(Cluster):
    """Has `uri`, `client`, `shard` and `shard_names`. Whatever needs the nodes is refused."""

    def __init__(self, uri: str) -> None:
        super().__init__("(external)")
        self._lab_name = None
        self._uri = uri
        try:
            with self.client(serverSelectionTimeoutMS=_CONNECT_MILLISECONDS) as client:
                require_version(client, "shard", "--shardlab-uri")
                undo_left_changes(client)
                self._shards = tuple(shard_names(client))
        except PyMongoError as error:
            raise ShardlabError(f"Cannot use the cluster at --shardlab-uri: {brief(error)}") from None

    @property
    def uri(self) -> str:
        return self._uri

    @property
    def shard_names(self) -> tuple[str, ...]:
        return self._shards
