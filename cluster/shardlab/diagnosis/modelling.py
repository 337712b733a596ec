"""A workload's work on each shard under the present chunks, by the advisor's model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from shardlab.advisor.inputs.goal import FRESH_SHARE
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.inputs.sources import views_in
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand, demands_of, least_effort
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.survey import Shares, local_sorter
from shardlab.common.connections import Client, Namespace
from shardlab.diagnosis.attempts import Attempts, CannotCheck
from shardlab.diagnosis.kinds import OF_LOAD
from shardlab.diagnosis.reading.counters import Counters
from shardlab.diagnosis.reading.sample import KEY_SAMPLE
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.sampling import sampled
from shardlab.sharding.schemas import read_schema
from shardlab.workload.operation import Workload

# The model tells chunks apart only where a sampled document lies between them.
_DOCUMENTS_PER_CHUNK, _MOST_DOCUMENTS, _MOST_BYTES = 10, 5000, 32 * 1024**2


@dataclass
class ModelledWork:
    """In microseconds, by collection and then by shard."""

    work: dict[Namespace, dict[str, float]] = field(default_factory=dict)
    shapes: dict[tuple[Namespace, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def shares(self, name: Namespace) -> dict[str, float]:
        total = sum(sum(by_shard.values()) for by_shard in self.work.values())
        return {shard: amount / total for shard, amount in self.work.get(name, {}).items() if amount}


def model_work(
    client: Client,
    workload: Workload,
    counters: Mapping[Namespace, Mapping[str, Counters]],
    sharded: Mapping[Namespace, ExaminedCollection],
    attempts: Attempts,
) -> ModelledWork | None:
    """None unless all of it could be modelled, since a part could look lopsided where the whole is not."""
    read = partial(_demands, client, workload, counters)
    if (demands := attempts.make(read, OF_LOAD, role="read")) is None:
        return None
    modelled = ModelledWork()
    rising = {
        fault.collection: fault.shard
        for fault in attempts.faults
        if fault.kind == "rising-key" and fault.severity != "note"
    }
    for name, own in demands.items():
        if collection := sharded.get(name):
            shards = collection.catalog.shards
            route = partial(_routed, collection, own, rising.get(str(name)))
            if (found := attempts.make(route, OF_LOAD, name, role="read")) is None:
                return None
            rows, totals = found
        else:
            shards, rows = list(counters[name])[:1], np.array([[demand.work] for demand in own])
            totals = rows.sum(axis=0)
        modelled.work[name] = dict(zip(shards, totals.tolist(), strict=True))
        for demand, row in zip(own, rows, strict=True):
            shape = demand.origin or demand.shape
            text = "insert" if shape.kind == "insert" else f"{shape.kind} {shape.shape}"
            for shard, amount in zip(shards, row - (row.min() if len(row) > 1 else 0), strict=True):
                modelled.shapes[name, shard][text] += amount
    return modelled


def _demands(
    client: Client, workload: Workload, counters: Mapping[Namespace, Mapping[str, Counters]]
) -> dict[Namespace, list[Demand]]:
    names = {str(name): name for name in counters}
    schemas: dict[str, CollectionSchema] = {}
    used = {shape.examples[0].database for shape in workload.shapes}
    for database in used & {name.database for name in counters}:
        schemas |= views_in(client, database)
    for name in names.keys() & {shape.collection for shape in workload.shapes}:
        schemas[name] = read_schema(client, names[name]) or CollectionSchema()
    documents = {
        str(name): sum(shard.owned_documents for shard in held.values()) for name, held in counters.items()
    }
    demands = demands_of(workload.shapes, schemas, documents, least_effort)
    if found := {names[name]: own for name, own in demands.items() if own and name in names}:
        return found
    raise CannotCheck("No operation of the workload is on a collection of this cluster.")


def _routed(
    collection: ExaminedCollection, demands: Sequence[Demand], takes_inserts: str | None
) -> tuple[Shares, Shares]:
    """Each demand's work on each shard, and their sum without what is only the luck of the examples."""
    shards, chunks, key = collection.catalog.shards, collection.map.chunks, collection.key
    owned_bytes = sum(shard.owned_bytes for shard in collection.counters.values())
    average = owned_bytes // max(1, collection.documents)
    size = min(
        max(KEY_SAMPLE, _DOCUMENTS_PER_CHUNK * len(chunks)), _MOST_DOCUMENTS, _MOST_BYTES // max(1, average)
    )
    # A time series cannot be sampled without a scan, so its work is taken to lie as its chunks do.
    documents = (
        []
        if collection.map.sharded.time_series
        else sampled(collection.stored, [{"$sample": {"size": size}}])
    )
    owners = np.array([shards.index(chunk.shard) for chunk in chunks])
    if not documents:
        rows = np.outer(
            [demand.work for demand in demands], np.bincount(owners, minlength=len(shards)) / len(owners)
        )
        return rows, rows.sum(axis=0)
    stream = DocumentStream(
        collection.name, documents, None, collection.documents, schema=collection.schema, stored=None
    )
    with sample_of(stream, 1, least=1) as sample:
        sample.put_in_order()
        model = CollectionModel(
            sample, demands, sample.bytes, sum(demand.work for demand in demands), FRESH_SHARE
        )
        model.survey(key.fields, local_sorter)
        order = model.order(key)
        work = model.work(
            key, len(shards), Layout(order.ranks_of([chunk.min for chunk in chunks[1:]]), owners, len(shards))
        )
    # The model lets the work at a rising key's end roam, as it does over a year. Today it is on one shard.
    rows = work.rows.copy()
    rows[:, owners[0 if order.columns[0].direction < 0 else -1]] += work.roaming
    for place, demand in enumerate(demands):
        if demand.shape.kind == "insert":
            # The check for a rising key has seen more than this sample's order.
            shares = np.eye(len(shards))[shards.index(takes_inserts)] if takes_inserts else work.storage
            rows[place] = rows[place].sum() * shares
    return rows, replace(work, rows=rows, roaming=0 * work.roaming).load().by_shard()
