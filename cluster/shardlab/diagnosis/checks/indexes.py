"""Indexes that are not the same on every shard that owns chunks, and a shard key that has none."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import pymongo
from pymongo.errors import PyMongoError

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.balancing import pending_moves
from shardlab.diagnosis.reading.indexes import STAND_IN, IndexForm, SpreadIndex, lacks_key_index, read_indexes
from shardlab.diagnosis.remedies import repair_choice, repair_command
from shardlab.diagnosis.results import Fault, FaultChoice
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.sharding.catalog import ShardedCollection

DROP = "drop"
_COUNT_SECONDS = 3


def index_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    def read() -> list[SpreadIndex]:
        return read_indexes(collection.client, collection.namespace, collection.map.owners)

    first = read()
    collection.lacks_key_index = lacks_key_index(first, collection.key)
    if collection.lacks_key_index:
        yield _no_key_index(collection)
    if suspects := [index for index in first if not index.is_even or index.name.endswith(STAND_IN)]:
        # An index that is being made or dropped differs for a moment.
        lasting = [index for index in read() if index in suspects and not index.is_building]
        faults = [_fault(collection, index) for index in lasting if not index.name.endswith(STAND_IN)]
        # The repair of an index drops its stand-in too.
        yield from faults or [_left_behind(collection, index) for index in lasting]


def _no_key_index(collection: ExaminedCollection) -> Fault:
    return Fault(
        kind="index-differs",
        severity="problem" if pending_moves(collection) else "warning",
        collection=collection.name,
        evidence=f"No shard has an index on the shard key, {collection.key}.",
        cause="The key's index was dropped or hidden. No chunk can split or move without it, so the server "
        "turns balancing off for the collection, again and again.",
        remedy="Build the index.",
        commands=[repair_command("index-differs", collection=collection.name)],
    )


def _left_behind(collection: ExaminedCollection, index: SpreadIndex) -> Fault:
    return Fault(
        kind="index-differs",
        severity="problem",
        collection=collection.name,
        shard=index.forms[0].shards[0],
        evidence=f"{index.forms[0].shards[0]} has the index {index.name}.",
        cause="A repair built it for the time of a rebuild, and was stopped before it dropped it.",
        remedy="Finish that repair.",
        commands=[repair_command("index-differs", collection=collection.name, index=index.name)],
    )


def _fault(collection: ExaminedCollection, index: SpreadIndex) -> Fault:
    first, *others = index.forms
    evidence = [
        f"{', '.join(first.shards)} {'has' if len(first.shards) == 1 else 'have'} the index {index.name}."
    ]
    if index.lacking:
        evidence.append(f"It is missing on {', '.join(index.lacking)}.")
    for other in others:
        evidence.append(
            f"On {', '.join(other.shards)} it differs in {', '.join(sorted(other.differences(first)))}."
        )
    commands, choices = [], []
    if index.has_one_reading:
        remedy = "Build it where it is missing, or drop it if it is not wanted."
        commands = [repair_command("index-differs", collection=collection.name, index=index.name)]
    else:
        remedy = "Decide which form the application needs."
        choices = index_choices(collection.client, collection.map.sharded, index)
    return Fault(
        kind="index-differs",
        severity="problem",
        collection=collection.name,
        shard=index.lacking[0] if index.lacking else others[0].shards[0],
        evidence=" ".join(evidence),
        cause="An index was made or dropped on one shard, or its build failed on some. Queries then behave "
        "differently from shard to shard, and chunks cannot move to a shard that lacks it.",
        remedy=remedy,
        commands=commands,
        choices=choices,
    )


def index_choices(client: Client, sharded: ShardedCollection, index: SpreadIndex) -> list[FaultChoice]:
    """The choices that lose least come first: unique before not, and a long life before a short one."""
    effects = {}
    if index.lacking and not any(form.index.supports(sharded.key) for form in index.forms):
        effects[DROP] = " ".join(["Drops it on every shard.", *_losses(index, {})])
    by_caution = sorted(
        index.forms,
        key=lambda form: (not form.index.unique, -form.spec.get("expireAfterSeconds", float("inf"))),
    )
    kept = {
        f"keep-{form.shards[0]}": " ".join(
            [
                f"Makes it on every shard as it is on {form.shards[0]}.",
                *_consequences(client, sharded, form),
                *_losses(index, form.spec),
            ]
        )
        for form in by_caution
    }
    expires = "expireAfterSeconds" in by_caution[0].spec
    return [
        repair_choice("index-differs", name, effect, collection=sharded.namespace, index=index.name)
        for name, effect in (effects | kept if expires else kept | effects).items()
    ]


def _losses(index: SpreadIndex, wanted: Document) -> Iterator[str]:
    for option, loss in (("unique", "Uniqueness ends"), ("expireAfterSeconds", "Documents stop expiring")):
        shards = [shard for form in index.forms if option in form.spec for shard in form.shards]
        if shards and option not in wanted:
            yield f"{loss} on {', '.join(shards)}."


def _consequences(client: Client, sharded: ShardedCollection, form: IndexForm) -> Iterator[str]:
    spec, fields = form.spec, form.index.fields
    if "collation" in spec:
        yield f"It compares text by the collation {spec['collation']['locale']!r}."
    if "partialFilterExpression" in spec:
        yield "It covers only the documents that match that shard's filter."
    if spec.get("hidden"):
        yield "It is hidden from queries."
    if (seconds := spec.get("expireAfterSeconds")) is not None:
        oldest = datetime.now(UTC) - timedelta(seconds=min(seconds, 2**31))
        expired = _count(client, sharded.namespace, spec, [{"$match": {fields[0]: {"$lt": oldest}}}])
        some = "all older documents" if expired is None else counted(expired, "document")
        yield f"Documents expire after {seconds:,} s, so MongoDB deletes {some} now, for good."
    if spec.get("unique"):
        values = {f"part{place}": f"${name}" for place, name in enumerate(fields)}
        stages: list[Document] = [
            {"$match": {"$or": [{name: {"$exists": True}} for name in fields]} if spec.get("sparse") else {}},
            {"$group": {"_id": values, "copies": {"$sum": 1}}},
            {"$match": {"copies": {"$gt": 1}}},
        ]
        repeated = _count(client, sharded.namespace, spec, stages)
        some = (
            "Any value that repeats"
            if repeated is None
            else f"Now {counted(repeated, 'value')} repeat, and any"
        )
        yield f"It is unique, so a write that repeats a value is refused. {some} would stop the repair."


def _count(client: Client, namespace: Namespace, spec: Document, stages: list[Document]) -> int | None:
    """Among the documents that the index covers. None if that takes too long, or is not allowed."""
    pipeline = [{"$match": spec.get("partialFilterExpression", {})}, *stages, {"$count": "found"}]
    collation = spec.get("collation", SIMPLE_COLLATION)
    try:
        with pymongo.timeout(_COUNT_SECONDS):
            rows = namespace.on(client).aggregate(pipeline, collation=collation)
            return sum(row["found"] for row in rows)
    except PyMongoError:
        return None
