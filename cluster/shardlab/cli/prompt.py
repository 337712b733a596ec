"""The Python prompt of `shell`, with what a learner knows from mongosh."""

import inspect
import json
import sys
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from bson import Decimal128, Int64, MaxKey, MinKey, ObjectId, json_util

from shardlab.common.connections import Client, Document, Namespace
from shardlab.errors import ShardlabError
from shardlab.sharding.balancer import set_collection_balancing


class ShardingHelpers:
    """mongosh's `sh`, under the same names. Each helper sends MongoDB's command and returns its answer."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def help(self) -> None:
        for name, helper in inspect.getmembers(self, inspect.ismethod):
            if not name.startswith("_"):
                print(f"sh.{name}({', '.join(inspect.signature(helper).parameters)})")

    def status(self) -> None:
        from shardlab.reports.cluster import overview_view
        from shardlab.reports.terminal import console
        from shardlab.status import foreign_overview

        console().print(overview_view(foreign_overview(self._client)))

    def listShards(self) -> list[Document]:
        return list(self._send("listShards")["shards"])

    def addShard(self, address: str) -> Document:
        return self._send("addShard", address)

    def enableSharding(self, database: str, primaryShard: str | None = None) -> Document:
        return self._send(
            "enableSharding", database, **{"primaryShard": primaryShard} if primaryShard else {}
        )

    def shardCollection(
        self, namespace: str, key: Document, unique: bool | Document = False, options: Document | None = None
    ) -> Document:
        return self._send("shardCollection", namespace, key=key, **_key_options(unique, options))

    def reshardCollection(
        self, namespace: str, key: Document, unique: bool | Document = False, options: Document | None = None
    ) -> Document:
        return self._send("reshardCollection", namespace, key=key, **_key_options(unique, options))

    def getShardedDataDistribution(self) -> list[Document]:
        return list(self._client.admin.aggregate([{"$shardedDataDistribution": {}}]))

    def splitAt(self, namespace: str, middle: Document) -> Document:
        return self._send("split", namespace, middle=middle)

    def splitFind(self, namespace: str, query: Document) -> Document:
        return self._send("split", namespace, find=query)

    def moveChunk(self, namespace: str, query: Document, shard: str) -> Document:
        return self._send("moveChunk", namespace, find=query, to=shard)

    def moveRange(
        self, namespace: str, shard: str, lower: Document | None = None, upper: Document | None = None
    ) -> Document:
        bounds = {name: bound for name, bound in {"min": lower, "max": upper}.items() if bound}
        return self._send("moveRange", namespace, toShard=shard, **bounds)

    def addShardToZone(self, shard: str, zone: str) -> Document:
        return self._send("addShardToZone", shard, zone=zone)

    def removeShardFromZone(self, shard: str, zone: str) -> Document:
        return self._send("removeShardFromZone", shard, zone=zone)

    def updateZoneKeyRange(
        self, namespace: str, lower: Document, upper: Document, zone: str | None
    ) -> Document:
        return self._send("updateZoneKeyRange", namespace, min=lower, max=upper, zone=zone)

    def removeRangeFromZone(self, namespace: str, lower: Document, upper: Document) -> Document:
        return self.updateZoneKeyRange(namespace, lower, upper, None)

    # Zones were once called tags, and older courses use these names.
    addShardTag, removeShardTag = addShardToZone, removeShardFromZone
    addTagRange, removeTagRange = updateZoneKeyRange, removeRangeFromZone

    def startBalancer(self) -> Document:
        return self._send("balancerStart")

    def stopBalancer(self) -> Document:
        return self._send("balancerStop")

    def setBalancerState(self, on: bool) -> Document:
        return self.startBalancer() if on else self.stopBalancer()

    def getBalancerState(self) -> bool:
        return bool(self._send("balancerStatus")["mode"] != "off")

    def isBalancerRunning(self) -> Document:
        return self._send("balancerStatus")

    def balancerCollectionStatus(self, namespace: str) -> Document:
        return self._send("balancerCollectionStatus", namespace)

    def enableBalancing(self, namespace: str) -> None:
        set_collection_balancing(self._client, Namespace.parse(namespace), enabled=True)

    def disableBalancing(self, namespace: str) -> None:
        set_collection_balancing(self._client, Namespace.parse(namespace), enabled=False)

    def _send(self, command: str, value: object = 1, /, **fields: Any) -> Document:
        answer = self._client.admin.command({command: value, **fields})
        return {
            name: value for name, value in answer.items() if name not in ("$clusterTime", "operationTime")
        }


def _key_options(unique: bool | Document, options: Document | None) -> Document:
    """As in mongosh, the options may take the place of `unique`."""
    return unique if isinstance(unique, dict) else ({"unique": True} if unique else {}) | (options or {})


# mongosh takes both MinKey and MinKey().
class _Lowest(MinKey):
    def __call__(self) -> MinKey:
        return self


class _Highest(MaxKey):
    def __call__(self) -> MaxKey:
        return self


_MONGOSH_WORDS = {
    "true": True,
    "false": False,
    "null": None,
    "MinKey": _Lowest(),
    "MaxKey": _Highest(),
    "ObjectId": ObjectId,
    "ISODate": datetime.fromisoformat,
    "NumberLong": Int64,
    "NumberDecimal": Decimal128,
    "EJSON": SimpleNamespace(deserialize=lambda value, options=None: json_util.loads(json.dumps(value))),
}


def python_prompt(client: Client, database: str) -> None:
    names = {"client": client, "db": client[database], "sh": ShardingHelpers(client), **_MONGOSH_WORDS}
    if not sys.stdin.isatty():  # A piped script runs whole, and its failure is the task's.
        try:
            exec(compile(sys.stdin.read(), "<stdin>", "exec"), names)
        except Exception as error:
            raise ShardlabError(f"The script failed with {type(error).__name__}: {error}") from error
        return
    import code
    import readline
    import rlcompleter

    readline.set_completer(rlcompleter.Completer(names).complete)
    readline.parse_and_bind("tab: complete")
    banner = (
        f"Python with PyMongo: `client` is the cluster, and `db` its database {database}. Ctrl-D leaves.\n"
        'sh.help() lists the helpers of mongosh. Put field names in quotes, as in {"user": 1}.'
    )
    code.interact(banner, local=names, exitmsg="")
