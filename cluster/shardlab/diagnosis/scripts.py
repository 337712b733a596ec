"""Remedies for which shardlab has no task, as Python scripts that a user can read, change and paste.

A script holds names, each written with repr, but never a value from the data: it looks those up itself.
"""

from textwrap import dedent

from shardlab.common.connections import Namespace
from shardlab.common.hints import hint

NEEDS_SHARD_URI = " For SHARD_URI put the shard's own connection string, with a user who may write there."


def script(*parts: str) -> str:
    """In the parts, `client` is a client on mongos."""
    body = "\n".join(dedent(part).strip() for part in parts)
    return f"{hint('shell', python=True)} <<'END'\n{body}\nEND"


def collection_in(namespace: Namespace, client: str = "client") -> str:
    return f"{client}[{namespace.database!r}][{namespace.collection!r}]"


def connect_to_shard(shard: str, lab: str | None) -> str:
    """Lines that make `shard` a client which bypasses mongos."""
    if lab is None:
        return "import pymongo\nshard = pymongo.MongoClient('SHARD_URI')"
    return f"import shardlab\nshard = shardlab.Cluster.attach({lab!r}).shard_client({shard!r})"
