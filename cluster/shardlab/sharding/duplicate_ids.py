"""Looking for an `_id` that is on several shards. Each shard keeps only its own documents' unique."""

import msgspec
import pymongo
from bson import UuidRepresentation
from pymongo import ReadPreference
from pymongo.read_concern import ReadConcern

from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.extended_json import spell
from shardlab.common.wording import counted
from shardlab.keys.order import sort_key
from shardlab.sharding.sampling import sampled, with_any_date

SAMPLE = 1000
# Up to this many documents the server answers $sample by reading them all, so a sample would save nothing.
READ_WHOLE = 20 * SAMPLE
SAMPLE_SECONDS, SCAN_SECONDS = 20, 3600
_EXAMPLES = 5
_REPEATED: list[Document] = [
    {"$group": {"_id": "$_id", "copies": {"$sum": 1}}},
    {"$match": {"copies": {"$gt": 1}}},
]


class DuplicateIds(msgspec.Struct, frozen=True):
    """`found` values of `_id` repeat, among the `examined` of a collection's `documents`."""

    found: int
    examined: int
    documents: int
    complete: bool  # Whether every document was examined.
    examples: list[str]  # As Extended JSON. They are the user's data.

    @property
    def certainty(self) -> str:
        """A sentence without values."""
        if self.complete:
            return f"All {counted(self.documents, 'document')} were examined."
        return (
            f"{self.examined:,} of {counted(self.documents, 'document')} were examined, which finds "
            f"duplicates 19 times in 20 if {detectable_share(SAMPLE):.1%} of the documents have one."
        )


def detectable_share(sample: int) -> float:
    """The share of documents of which a random sample holds at least one, 19 times in 20."""
    return float(1 - 0.05 ** (1 / sample))


def find_duplicate_ids(
    client: Client, namespace: Namespace, *, thorough: bool = False, seconds: float | None = None
) -> DuplicateIds:
    """Needs only the `read` role. Not for a time series, or a key of `_id` alone, which cannot have any.

    A refusal, or running out of `seconds`, raises PyMongo's error: then nothing is known.
    """
    documents = owned_documents(client, namespace)
    with pymongo.timeout(seconds or (SCAN_SECONDS if thorough else SAMPLE_SECONDS)):
        total = documents.estimated_document_count()
        complete = thorough or total <= READ_WHOLE
        chosen = [] if complete else _some_ids(documents)
        found, suspects = _repeated(documents, None if complete else chosen)
        # A document whose shard key changes during the read can be seen on both of its shards.
        examples = _repeated(documents, suspects)[1] if suspects else []
    examined = total if complete else len(chosen)
    return DuplicateIds(found if examples else 0, examined, total, complete, [*map(spell, examples)])


def owned_documents(client: Client, namespace: Namespace) -> Documents:
    """Whatever the connection string says: under the read concern `available`, orphans would be read too."""
    documents = with_any_date(namespace.on(client))
    return documents.with_options(
        codec_options=documents.codec_options.with_options(
            uuid_representation=UuidRepresentation.UNSPECIFIED
        ),
        read_preference=ReadPreference.PRIMARY,
        read_concern=ReadConcern("local"),
    )


def _some_ids(documents: Documents) -> list[object]:
    """Random ones, and both ends: counters that collide start alike, and a new fault is in the newest."""
    rows = sampled(documents, [{"$sample": {"size": SAMPLE}}, {"$project": {"_id": 1}}])
    for direction in (1, -1):
        rows += documents.find({}, {"_id": 1}).sort("_id", direction).limit(SAMPLE // 10)
    return list({sort_key(row["_id"]): row["_id"] for row in rows}.values())


def _repeated(documents: Documents, among: list[object] | None) -> tuple[int, list[object]]:
    """How many repeat, and a few of them. They are compared under the collection's own collation."""
    match = [] if among is None else [{"$match": {"_id": {"$in": among}}}]
    summary = {"_id": None, "found": {"$sum": 1}, "some": {"$firstN": {"input": "$_id", "n": _EXAMPLES}}}
    row = next(documents.aggregate([*match, *_REPEATED, {"$group": summary}], allowDiskUse=True), None)
    return (row["found"], row["some"]) if row else (0, [])
