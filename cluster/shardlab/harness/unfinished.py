"""Work that a test may have left running on the shards, which would reach into the next test."""

from typing import NamedTuple

from pymongo.errors import PyMongoError

from shardlab.common.connections import Client
from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError

# Long enough for a transaction of another xdist worker to end, and shorter than sharding a new database.
_SECONDS = 0.2


class Unfinished(NamedTuple):
    """An open transaction, or an operation that is running."""

    identity: str
    database: str | None  # None for a transaction, since the server does not tell what it has touched.
    worked: int  # A transaction's active time, which grows with each statement.


def unfinished_work(client: Client) -> frozenset[Unfinished] | None:
    """None if the servers will not tell."""
    wanted = {"$or": [{"transaction": {"$exists": True}}, {"active": True, "ns": {"$regex": "^lab_"}}]}
    try:
        found = list(client.admin.aggregate([{"$currentOp": {"allUsers": True}}, {"$match": wanted}]))
    except PyMongoError:
        return None
    work = set()
    for entry in found:
        if transaction := entry.get("transaction"):
            identity = repr((entry.get("shard"), entry.get("lsid"), transaction["parameters"]["txnNumber"]))
            work.add(Unfinished(identity, None, transaction.get("timeActiveMicros", 0)))
        else:
            # A change of the catalog, such as a drop, runs in the background and has no opid.
            identity = repr((entry.get("opid"), entry.get("desc"), entry["ns"]))
            work.add(Unfinished(identity, entry["ns"].partition(".")[0], 0))
    return frozenset(work)


def has_ended(client: Client, database: str, new_work: frozenset[Unfinished]) -> bool:
    """Whether all of `new_work` that may concern the database ends in a moment."""
    suspects = {work.identity for work in new_work if work.database in (None, database)}

    def are_gone() -> bool:
        now = unfinished_work(client)
        return now is not None and suspects.isdisjoint(work.identity for work in now)

    try:
        return not suspects or wait_until(are_gone, "a test's work to end", seconds=_SECONDS, interval=0.01)
    except DeadlineError:
        return False
