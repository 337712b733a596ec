"""The same `_id` on several shards."""

from collections.abc import Iterator

from shardlab.common.connections import Client, Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import collection_in, script
from shardlab.sharding.duplicate_ids import find_duplicate_ids

_RENUMBER = """
    repeated = [{'$group': {'_id': '$_id', 'n': {'$sum': 1}}}, {'$match': {'n': {'$gt': 1}}}]
    for group in collection.aggregate(repeated, allowDiskUse=True):
        with client.start_session() as session, session.start_transaction():
            for copy in list(collection.find({'_id': {'$eq': group['_id']}}, session=session))[1:]:
                only = {'_id': {'$eq': copy['_id']}, '$expr': {'$eq': ['$$ROOT', {'$literal': copy}]}}
                assert collection.delete_many(only, session=session).deleted_count == 1
                copy |= {'_id': bson.ObjectId(), 'former_id': copy['_id']}
                collection.insert_one(copy, session=session)
"""


def duplicate_faults(client: Client, namespace: Namespace, *, thorough: bool) -> Iterator[Fault]:
    duplicates = find_duplicate_ids(client, namespace, thorough=thorough)
    if duplicates.found:
        yield Fault(
            kind="duplicate-id",
            severity="problem",
            collection=str(namespace),
            evidence=f"Repeated across shards: {counted(duplicates.found, 'value')} of _id"
            f"{'' if duplicates.complete else ' or more'}. {duplicates.certainty}",
            quoted=duplicates.examples,
            cause="Each shard keeps _id unique only among its own documents, and the application wrote one "
            "_id with different shard keys. Reads by _id are ambiguous, and migrations and resharding can "
            "fail.",
            remedy="First mend the application: often an upsert or a retry changes the key. If the copies "
            "are one thing, delete the stale ones. If they are not, this scans the collection and gives all "
            "but one a new _id, with the old in former_id. What refers to them is not changed.",
            commands=[script("import bson", f"collection = {collection_in(namespace)}", _RENUMBER)],
        )
