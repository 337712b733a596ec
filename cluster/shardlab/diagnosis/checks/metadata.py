"""What the server's own checkMetadataConsistency reports."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.extended_json import spell
from shardlab.common.waiting import wait_until
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.counters import Census
from shardlab.diagnosis.reading.records import is_servers_own, users_name
from shardlab.diagnosis.remedies import following, repair_command
from shardlab.diagnosis.results import Fault
from shardlab.errors import DeadlineError
from shardlab.sharding.chunks import holders

# Both are a collection that was made on a shard, behind the cluster's back.
_MADE_ON_A_SHARD = ("MisplacedCollection", "CollectionUUIDMismatch")
_MISSING = "MissingLocalCollection"
# Such a collection also has other options than the real one, which the server reports apart.
_CONSEQUENCES = ("CollectionOptionsMismatch", "CollectionAuxiliaryMetadataMismatch", "InconsistentIndex")


def metadata_faults(
    client: Client, catalog: ClusterCatalog, database: str, census: Census, found: Sequence[Fault]
) -> Iterator[Fault]:
    """One database at a time, since the server holds up that database's schema changes meanwhile.

    `found` are the other checks' faults, whose cure may be this one's too.
    """
    _check_no_change_runs(client, catalog, database)
    reports = list(client[database].cursor_command("checkMetadataConsistency"))
    reports += _missing_on_primary(catalog, database, census, reports)
    explained = {_name(report) for report in reports if report["type"] in (*_MADE_ON_A_SHARD, _MISSING)}
    for report in reports:
        if report["type"] not in _CONSEQUENCES or _name(report) not in explained:
            yield _fault(client, report, found)


def _check_no_change_runs(client: Client, catalog: ClusterCatalog, database: str) -> None:
    """The check would wait for such a change to end, and each of the application's would queue behind it."""
    running: list[Document] = [
        {"$currentOp": {"allUsers": True}},
        {"$match": {"desc": {"$regex": "Coordinator$"}, "ns": {"$regex": rf"^{re.escape(database)}(\.|$)"}}},
        {"$limit": 1},
    ]
    if not any(name.database == database for name in catalog.copies):
        with suppress(DeadlineError):  # Most changes, such as making a collection, end at once.
            wait_until(lambda: not list(client.admin.aggregate(running)), "a change", seconds=2, interval=0.2)
            return
    raise CannotCheck("A collection there is being moved or changed, and the check would hold others up.")


def _missing_on_primary(
    catalog: ClusterCatalog, database: str, census: Census, reports: Sequence[Document]
) -> list[Document]:
    """MongoDB 7.0 does not report this. The primary shard's copy is the one that listCollections shows."""
    primary, named = catalog.primaries[database], set(map(_name, reports))
    return [
        {"type": _MISSING, "details": {"namespace": str(sharded.stored_as), "shard": primary}}
        for sharded in catalog.sharded
        if catalog.version < (8, 0)
        and sharded.namespace.database == database
        and sharded.namespace not in named
        and primary not in census.get(sharded.stored_as, {primary})
    ]


def _name(report: Document) -> Namespace | None:
    details = report.get("details", {})
    database, _, collection = str(
        details.get("namespace") or details.get("ns") or details.get("nss")
    ).partition(".")
    return users_name(Namespace(database, collection)) if collection else None


def _fault(client: Client, report: Document, found: Sequence[Fault]) -> Fault:
    kind, details, name = report["type"], report.get("details", {}), _name(report)
    shard = details.get("shard") or details.get("shardId")
    cause = "The config servers and a shard disagree, as after a restore of one of them or a change by hand."
    remedy = f"Look up {kind} under Inconsistency Types in MongoDB's manual, and back up before any repair."
    commands: list[str] = []
    cured_with: list[Fault] = []
    about = [fault for fault in found if fault.collection == str(name)]
    if name and kind in ("MissingShardKeyIndex", "InconsistentIndex"):
        cause = "A shard lacks an index that it needs, so it can neither give nor take chunks."
        remedy = "Cure the index-differs finding."
        cured_with = [fault for fault in about if fault.kind == "index-differs"]
    elif name and shard and kind in (*_MADE_ON_A_SHARD, _MISSING) and _is_unused(client, name, shard):
        commands = [repair_command("metadata", collection=name, shard=shard)]
        cured_with = [fault for fault in about if (fault.kind, fault.shard) == ("misplaced-documents", shard)]
        if kind == _MISSING:
            cause = f"The collection was dropped straight on {shard}, so listCollections may not show it."
            remedy = "Make it there again, empty, with the cluster's own UUID and options."
        else:
            cause = f"The collection was made straight on {shard}, where mongos does not expect it."
            remedy = "Point every client at mongos. `repair` copies its documents aside, and drops it there."
    fault = Fault(
        kind="metadata",
        severity="problem",
        collection=str(name) if name else None,
        shard=shard,
        evidence=f"The check of the metadata reports {kind}.",
        quoted=[report.get("description", ""), spell(details)],
        cause=cause,
        remedy=remedy,
        commands=commands,
    )
    return following(fault, cured_with[0]) if cured_with else fault


def _is_unused(client: Client, name: Namespace, shard: str) -> bool:
    """On a shard that mongos uses for the collection the documents are live, so a person must decide."""
    return not is_servers_own(name) and shard not in holders(client, name)
