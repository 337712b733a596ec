"""The ways to give a database another primary shard."""

from collections.abc import Sequence

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client
from shardlab.common.wording import counted
from shardlab.diagnosis.kinds import RepairKind
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.leaving import moved_with_primary
from shardlab.diagnosis.remedies import repair_choice
from shardlab.diagnosis.results import FaultChoice
from shardlab.sharding.schemas import NOT_ALLOWED

ONLINE, STOP_WRITES = "online", "stop-writes"


def primary_choices(
    client: Client, catalog: ClusterCatalog, kind: RepairKind, databases: Sequence[str], **flags: object
) -> list[FaultChoice]:
    """Empty if the databases have no unsharded collection, since then no write can fail."""
    try:
        number = sum(len(moved_with_primary(client, database)) for database in databases)
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
        return _choices(catalog, kind, "their unsharded collections", flags)
    return _choices(catalog, kind, counted(number, "unsharded collection"), flags) if number else []


def _choices(
    catalog: ClusterCatalog, kind: RepairKind, some: str, flags: dict[str, object]
) -> list[FaultChoice]:
    effects = {}
    if catalog.version >= (8, 0):
        effects[ONLINE] = (
            f"Moves {some} with moveCollection, and then the primary shard. Writes go on, but each "
            "collection can take five minutes or more."
        )
    effects[STOP_WRITES] = (
        f"Runs movePrimary, which copies {some}. Until it ends, writes to them fail with code 319, so stop "
        "the application first."
    )
    return [repair_choice(kind, name, effect, **flags) for name, effect in effects.items()]
