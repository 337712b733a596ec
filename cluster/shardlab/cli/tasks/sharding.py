"""Sharding a collection, changing its key, and asking where a query goes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.command import command
from shardlab.cli.options import (
    DEFAULT_COLLECTION,
    CollectionFlag,
    Output,
    ShowCommandsFlag,
    Target,
    check_seconds,
)
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.common.connections import Document
    from shardlab.workload.operation import Operation

_OPTIONS: dict[str, tuple[tuple[type, ...], str]] = {
    "sort": ((dict,), "a JSON object"),
    "limit": ((int,), "a count"),
    "pipeline": ((list,), "a JSON array of stages"),
    "update": ((dict, list), "a JSON object, or an array of stages"),
    "multi": ((bool,), "true or false"),
    "upsert": ((bool,), "true or false"),
    "collation": ((dict,), "a JSON object"),
}


@command
def shard(
    *,
    key: Annotated[str, "The shard key, as user_id:hashed, deviceId:1,timestamp:1 or JSON"],
    collection: CollectionFlag = DEFAULT_COLLECTION,
    unique: Annotated[bool, "Let no two documents have the same key"] = False,
    presplit: Annotated[bool, "Spread the data over all shards now, however small it is"] = False,
    timeseries: Annotated[
        str | None, 'Make a missing collection a time series: {"timeField": "t", "metaField": "m"}'
    ] = None,
    show_commands: ShowCommandsFlag = False,
    target: Target,
    output: Output,
) -> None:
    """Shard a collection, after checking that the key can work.

    Builds the key's index if the collection has data, and warns of a key that works badly.
    """
    from shardlab.common.connections import Namespace
    from shardlab.common.extended_json import parse_document
    from shardlab.keys.shard_key import ShardKey
    from shardlab.reports.sharding import shard_view
    from shardlab.sharding.collections import shard_collection
    from shardlab.sharding.key_checks.obstacles import check_request
    from shardlab.sharding.steps.retracing import retrace
    from shardlab.sharding.steps.step import for_mongosh

    namespace, shard_key = Namespace.parse(collection), ShardKey.parse(key)
    series = None if timeseries is None else parse_document(timeseries, "--timeseries")
    check_request(namespace, shard_key, unique=unique)
    with target.client() as client:
        result = shard_collection(
            client,
            namespace,
            shard_key,
            unique=unique,
            presplit=presplit,
            timeseries=series,
            is_lab=target.uri is None,
            progress=output.progress,
        )
        if show_commands:
            output.show_commands(for_mongosh(retrace(client, result, presplit=presplit, timeseries=series)))
    output.show(result, shard_view)


@command
def apply(
    plan: Annotated[str, "The plan file, as `plan --out` writes it"],
    /,
    *,
    dry_run: Annotated[bool, "Only check the plan, and list its steps"] = False,
    skip_rehearsal: Annotated[bool, "Do not try the steps in a throw-away lab first"] = False,
    presplit: Annotated[bool, "With --uri: move the data now, as on a lab; writes wait at each move"] = False,
    create: Annotated[bool, "With --uri: go on even if none of the plan's collections exists"] = False,
    indexes_only: Annotated[bool, "Only build the plan's `indexes`; this works on a replica set too"] = False,
    target: Target,
    output: Output,
) -> None:
    """Shard a database as a plan says, after checking all of it. Can be repeated.

    Builds indexes, places and shards collections, and pins zones. It never drops, unshards or reshards.
    The steps are first rehearsed on a copy of the schema, in a throw-away lab.
    A sharded cluster must have MongoDB 6.0.3 or later. A replica set, which only gets indexes, may be older.
    """
    from shardlab.harness.throw_away_lab import rehearsal_lab
    from shardlab.reports.sharding import applied_view
    from shardlab.sharding.applying import apply_plan
    from shardlab.sharding.plan_file import read_plan

    wanted, is_lab = read_plan(Path(plan)), target.uri is None
    with target.client(only_reads=dry_run) as client:
        like = target.cluster() if is_lab else None
        start_lab = None if skip_rehearsal else partial(rehearsal_lab, like=like, progress=output.progress)
        applied = apply_plan(
            client,
            wanted,
            spread=presplit or is_lab,
            is_lab=is_lab,
            expects_data=not (is_lab or create),
            indexes_only=indexes_only,
            dry_run=dry_run,
            start_lab=start_lab,
            connect=target.shard_connector(),
            progress=output.progress,
        )
    output.show(applied, applied_view)


@command
def refine(
    *,
    key: Annotated[str, "The present key with more fields after it, as deviceId:1,timestamp:1"],
    collection: CollectionFlag = DEFAULT_COLLECTION,
    force: Annotated[bool, "Go on even if no document has one of the fields"] = False,
    target: Target,
    output: Output,
) -> None:
    """Add fields to the end of a shard key, so that its chunks can split further."""
    from shardlab.common.connections import Namespace
    from shardlab.keys.shard_key import ShardKey
    from shardlab.reports.sharding import key_change_view
    from shardlab.sharding.rekeying import key_change

    namespace, shard_key = Namespace.parse(collection), ShardKey.parse(key)
    with target.client() as client:
        output.show(
            key_change.refine(client, namespace, shard_key, force=force, progress=output.progress),
            key_change_view,
        )


@command
def reshard(
    *,
    key: Annotated[str, "The new shard key"],
    collection: CollectionFlag = DEFAULT_COLLECTION,
    seconds: Annotated[
        int | None, "Abort, keeping the old key, if it takes longer; no limit if not given"
    ] = None,
    force: Annotated[bool, "Go on even if no document has the key, or its chunks would be jumbo"] = False,
    target: Target,
    output: Output,
) -> None:
    """Rewrite a collection under another shard key, while it stays in use.

    On a lab cluster the server's five-minute minimum is lifted meanwhile; with --uri it is not.
    Ctrl-C aborts the operation and keeps the old key. If it is killed, run it again.
    """
    from shardlab.common.connections import Namespace
    from shardlab.keys.shard_key import ShardKey
    from shardlab.reports.sharding import key_change_view
    from shardlab.sharding.rekeying import key_change

    namespace, shard_key = Namespace.parse(collection), ShardKey.parse(key)
    if seconds is not None:
        check_seconds(seconds)
    with target.client() as client:
        change = key_change.reshard(
            client,
            namespace,
            shard_key,
            connect=target.shard_connector(),
            seconds=seconds,
            force=force,
            progress=output.progress,
        )
    output.show(change, key_change_view)


@dataclass
class Explained:
    """One operation. Each flag can also stand in --query, as $sort, $update and so on."""

    query: Annotated[str | None, "The filter, as JSON"] = None
    collection: CollectionFlag = DEFAULT_COLLECTION
    sort: Annotated[str | None, 'The order, as JSON such as {"timestamp": -1}'] = None
    limit: Annotated[int | None, "The most documents to return"] = None
    pipeline: Annotated[
        str | None, "Explain these stages, a JSON array, after the filter if there is one"
    ] = None
    update: Annotated[str | None, "Explain this update, as JSON, without applying it"] = None
    multi: Annotated[bool, "The update is of every match, not the first"] = False
    upsert: Annotated[bool, "The update inserts if nothing matches"] = False
    collation: Annotated[str | None, 'As JSON, such as {"locale": "en", "strength": 2}'] = None

    def operation(self) -> "Operation":
        from shardlab.common.connections import Namespace
        from shardlab.workload.commands import pipeline_operation
        from shardlab.workload.operation import Operation

        name = str(Namespace.parse(self.collection))
        query, given = self._parsed()
        sort, limit, collation = given.get("sort", {}), given.get("limit"), given.get("collation")
        if limit is not None and not 1 <= limit < 2**63:
            raise ShardlabError(f"--limit must be a count of 1 or more, not {limit}.")
        if "update" in given:
            if sort or limit or "pipeline" in given:
                raise ShardlabError(
                    "--sort and --limit belong to a find, so they, and --pipeline, cannot go with --update."
                )
            ways = {way: given[way] for way in ("update", "multi", "upsert") if way in given}
            return Operation(collection=name, kind="update", filter=query, collation=collation, **ways)
        if odd := [way for way in ("multi", "upsert") if given.get(way)]:
            raise ShardlabError(f"--{odd[0]} belongs to an update. Give one with --update.")
        if "pipeline" not in given:
            return Operation(
                collection=name, kind="find", filter=query, sort=sort, limit=limit, collation=collation
            )
        first = [
            {stage: body} for stage, body in (("$match", query), ("$sort", sort), ("$limit", limit)) if body
        ]
        if not all(isinstance(stage, dict) and len(stage) == 1 for stage in given["pipeline"]):
            raise ShardlabError("""--pipeline takes stages, as in '[{"$match": {"user_id": 7}}]'.""")
        try:
            return pipeline_operation(name, first + given["pipeline"], collation=collation)
        except (AttributeError, TypeError):
            raise ShardlabError("A stage of --pipeline holds the wrong kind of value.") from None

    def _parsed(self) -> "tuple[Document, Document]":
        from shardlab.common.extended_json import parse_document, spell

        if self.query is None and self.pipeline is None:
            raise ShardlabError("""Say what to explain, with --query '{"user_id": 7}' or with --pipeline.""")
        query = parse_document("{}" if self.query is None else self.query, "--query")
        given = {option: query.pop(f"${option}") for option in _OPTIONS if f"${option}" in query}
        for option, (kinds, described) in _OPTIONS.items():
            flag = getattr(self, option)
            if isinstance(flag, str) and flag.lstrip().startswith("["):
                given[option] = parse_document(f'{{"array": {flag}}}', f"--{option}")["array"]
            elif flag is not None and flag is not False:
                given[option] = parse_document(flag, f"--{option}") if isinstance(flag, str) else flag
            if option in given and not isinstance(given[option], kinds):
                raise ShardlabError(f"--{option} must be {described}, not {spell(given[option])}.")
        return query, given


@command
def explain(*, explained: Explained, target: Target, output: Output) -> None:
    """Tell whether a query is targeted or scatter-gather, which shards it reaches, and why.

    Also takes a pipeline or an update, and works on views and time series. It writes nothing.
    """
    from shardlab.reports.sharding import routing_view
    from shardlab.workload.explaining import explain_operation

    operation = explained.operation()
    with target.client() as client:
        output.show(explain_operation(client, operation), routing_view)
