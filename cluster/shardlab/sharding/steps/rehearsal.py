"""Letting a server judge the steps: they are taken on a copy of the schema, in a throw-away lab."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime

from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client
from shardlab.common.waiting import COLLECTIONS_AT_ONCE, brief, side_by_side
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import database_names, server_version, shard_names
from shardlab.sharding.collections import shard_command
from shardlab.sharding.scratch import ScratchCopy
from shardlab.sharding.steps.step import PlanStep, SkippedCheck
from shardlab.sharding.steps.target import TargetCollection
from shardlab.sharding.zones import pin_command

# Starts an empty cluster of a version such as "8.0", and gives a client on it.
LabStarter = Callable[[str], AbstractContextManager[Client]]

Work = Sequence[tuple[TargetCollection, list[PlanStep]]]


def rehearse(
    target: Client, work: Work, start_lab: LabStarter, progress: Progress
) -> tuple[list[str], list[SkippedCheck]]:
    """What the lab's server refused, and what could not be tried. The target is only read."""
    version = "{}.{}".format(*server_version(target))
    progress.say(f"Rehearsing the steps in a throw-away lab of MongoDB {version}")
    skipped: list[SkippedCheck] = []
    # Each is noted at once, so that a refusal still counts if the lab fails later.
    verdicts: list[str | SkippedCheck | None] = [None] * len(work)

    def try_one(place: int) -> None:
        verdicts[place] = _try(lab, *work[place])

    try:
        with start_lab(version) as lab:
            skipped += _copy_compatibility(target, lab, version)
            _copy_namesakes(target, lab, work)
            side_by_side(try_one, range(len(work)), at_once=COLLECTIONS_AT_ONCE)
            # A cluster moves one collection at a time, and none while its database is being changed.
            for place, (_, steps) in enumerate(work):
                verdicts[place] = verdicts[place] or _refusal(lab, [step for step in steps if step.stand_in])
    except (ShardlabError, PyMongoError, OSError) as error:
        why = f"No server has judged all the steps, since a lab of MongoDB {version} failed: {brief(error)}"
        skipped.append(SkippedCheck("rehearsal", why))
    skipped += [verdict for verdict in verdicts if isinstance(verdict, SkippedCheck)]
    return [verdict for verdict in verdicts if isinstance(verdict, str)], skipped


def _try(lab: Client, collection: TargetCollection, steps: list[PlanStep]) -> str | SkippedCheck | None:
    try:
        _copy(lab, collection)
    except OperationFailure as error:
        why = f"No server has judged the steps of {collection.namespace}, which the lab could not copy"
        return SkippedCheck("rehearsal", f"{why}: {brief(error)}")
    return _refusal(lab, [step for step in steps if not step.stand_in])


def _refusal(lab: Client, steps: list[PlanStep]) -> str | None:
    for step in steps:
        try:
            (step.stand_in or step.take)(lab, SILENT)
        except OperationFailure as error:
            return f"{step.namespace}: in a rehearsal, MongoDB refused to {step.what}: {brief(error)}"
    return None


def _copy(lab: Client, collection: TargetCollection) -> None:
    """Options, indexes, key and zones, but none of the user's documents."""
    namespace, schema, sharded = collection.namespace, collection.schema, collection.sharded
    copy, documents = ScratchCopy(lab), namespace.on(lab)
    if schema:
        copy.create(str(namespace), schema)
    if schema and sharded:
        lab.admin.command(shard_command(namespace, sharded.key, unique=sharded.unique))
        for name in documents.index_information().keys() - {index.name for index in schema.all_indexes}:
            with suppress(OperationFailure):  # Only a hashed key's index can be missing.
                documents.drop_index(name)
    for pinned in collection.zone_ranges:
        lab.admin.command("addShardToZone", shard_names(lab)[0], zone=pinned["tag"])
        lab.admin.command(pin_command(pinned))
    if schema and collection.has_data:  # The server shards an empty collection by other rules.
        stand_in = {schema.time_field: datetime.now(UTC)} if schema.time_field else {}
        copy.load(str(namespace), [stand_in])


def _copy_namesakes(target: Client, lab: Client, work: Work) -> None:
    """The target's databases that have a planned one's name, in any letter case."""
    planned = {collection.namespace.database.lower() for collection, _ in work}
    for name in database_names(target):
        if name.lower() in planned:
            lab.admin.command("enableSharding", name)


def _copy_compatibility(target: Client, lab: Client, version: str) -> list[SkippedCheck]:
    try:
        entry = target.admin["system.version"].find_one({"_id": "featureCompatibilityVersion"})
    except OperationFailure:
        why = f"This user may not read the feature compatibility version, so the rehearsal took {version}."
        return [SkippedCheck("compatibility", why)]
    if entry and entry["version"] != version:
        lab.admin.command("setFeatureCompatibilityVersion", entry["version"], confirm=True)
    return []
