"""Telling an application's operations from those of the tools and drivers around it."""

from functools import lru_cache

from shardlab.common.connections import APPLICATION_NAME, Document
from shardlab.workload.logs.entries import Entry

GRIDFS_SUFFIXES = (".files", ".chunks")
# By the name under which they connect: MongoDB's tools, and Atlas's and Ops Manager's agents.
_TOOLS = (
    "mongodump",
    "mongorestore",
    "mongoexport",
    "mongoimport",
    "mongosync",
    "mongomirror",
    "mongot",
    "MongoDB Automation Agent",
    "MongoDB Backup Module",
    "MongoDB CPS Module",
    "MongoDB Internal Client",
    "MongoDB Monitoring Module",
)


@lru_cache(maxsize=1000)
def is_tool(application: str) -> bool:
    return application == APPLICATION_NAME or application.partition(" v")[0].split(":")[0].strip() in _TOOLS


def is_drivers_own(entry: Entry) -> bool:
    return entry.name == "find" and is_gridfs_check(entry.collection, entry.command)


def is_gridfs_check(collection: str, find: Document) -> bool:
    """Before its first upload, GridFS asks whether the bucket is empty."""
    if not collection.endswith(GRIDFS_SUFFIXES) or find.get("filter"):
        return False
    return bool(find.get("limit")) and list(find.get("projection", ())) == ["_id"]
