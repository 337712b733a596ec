"""One collection's work on each shard, under a key and a layout. Pure, once its fields are surveyed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

import numpy as np

from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.model import costs
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.demands import Demand, limit_of
from shardlab.advisor.model.filters import Filters, Spans
from shardlab.advisor.model.inserts import Future
from shardlab.advisor.model.layout import KeyOrder, Layout
from shardlab.advisor.model.survey import Column, Integers, Shares, Sorter, survey
from shardlab.advisor.model.work import Work
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.updates import has_equality

# Routing an example is slow, so the shapes share these by their work. Values from the data need fewer,
# since the data itself shows where they lie.
_LOGGED_EXAMPLES, _DRAWN_EXAMPLES, _FEWEST_EXAMPLES = 2000, 128, 16


def unsharded_work(demands: Sequence[Demand], shards: int, place: int) -> Work:
    home = np.eye(shards)[place % shards]
    amounts, counts = [demand.work for demand in demands], [demand.shape.count for demand in demands]
    work = Work.of_rows(np.outer(amounts, home), np.outer(counts, home), home)
    reading = [1 if demand.grows_with_data else demand.cost.reading / demand.cost.total for demand in demands]
    return replace(work, reading=np.array(reading, float))


class CollectionModel:
    def __init__(
        self,
        sample: Sample,
        demands: Sequence[Demand],
        projected_bytes: int,
        all_work: float,
        fresh_share: float,
        schema: CollectionSchema | None = None,
        primary: int = 0,
    ) -> None:
        """`all_work` is the whole database's.

        The newest `fresh_share` of the sample stands for the future. `schema` replaces the sample's, where
        indexes were added. `primary` is the number of its database's primary shard.
        """
        self.sample, self.demands, self.schema = sample, demands, schema or sample.schema
        self._primary = primary
        self.projected_bytes = projected_bytes
        fresh = max(1, round(fresh_share * (len(sample) - sample.backlog)))
        self.history = max(1, len(sample) - fresh)  # How many documents come before the fresh writes.
        self.stride = sample.source_documents / len(sample)  # How many documents a sampled one stands for.
        self.columns: dict[str, Column] = {}
        self.filters = {
            demand: self._filters(demand, all_work) for demand in demands if demand.shape.kind != "insert"
        }
        # The largest sizes are capped, or one huge document that the sample holds by luck would move a cut.
        self.usual_sizes = np.minimum(sample.sizes, np.quantile(sample.sizes, 1 - RARE, method="lower"))

    def order(self, key: ShardKey) -> KeyOrder:
        return self.future(key).order

    def future(self, key: ShardKey) -> Future:
        return _future(self, key)

    def survey(self, fields: Sequence[str], sorter: Sorter) -> None:
        if wanted := [field for field in dict.fromkeys(fields) if field not in self.columns]:
            self.columns |= survey(self.sample, wanted, sorter)

    def weight(self, demand: Demand) -> float:
        """The demand's share of the queries and updates, by count."""
        return demand.shape.count / sum(asked.shape.count for asked in self.filters)

    def detour(self, demand: Demand) -> float:
        """The primary shard's work for reads of a view or a time series: it tells mongos what lies below."""
        if demand.shape.kind in costs.WRITES or demand.example.via or not demand.origin:
            return 0
        is_view = demand.origin.collection != demand.shape.collection or self.schema.time_field
        return costs.REQUEST * demand.shape.count if is_view else 0

    def orphan_check(self, demand: Demand, key: ShardKey) -> float:
        """What a shard spends on leaving orphans out of the result, as a multiple of the cost of reading."""
        if all(has_equality(demand.example.filter, field) for field in key.fields):
            return 0  # A filter with the whole key can match no orphan.
        if not demand.cost.fetches or self.schema.covers(self.filters[demand].fields, key):
            return demand.cost.checks
        return demand.cost.checks + demand.cost.fetches

    def work(self, key: ShardKey, shards: int, fixed: Layout | None = None) -> Work:
        """With one range for each shard, unless zones or real chunks have `fixed` the layout."""
        order = self.order(key)
        layout = fixed or order.layout(shards)
        inserts = self.future(key).under(fixed or order.earlier_layout(shards))
        rows, visits = np.zeros((2, len(self.demands), shards))
        roaming, variances, reading, ordering = np.zeros((4, len(self.demands)))
        for row, demand in enumerate(self.demands):
            count, cost = demand.shape.count, demand.cost
            if demand in self.filters:
                asked, by_example, reading[row] = self._routed(demand, order, layout)
                rows[row], visits[row] = count * by_example.mean(axis=0), count * asked.mean(axis=0)
                # Subtracting the first example makes the variance exactly 0 where all are alike.
                variances[row] = count**2 * (by_example - by_example[0]).var(axis=0).mean() / len(by_example)
            else:  # Only inserts have no filters.
                commands = count * inserts.shards_per_command(cost.needed)
                new_entries = cost.needed * costs.INDEXED if self.schema.index_to_build(key) else 0
                amount = commands * (cost.fixed + cost.commit) + count * (cost.writing + new_entries)
                rows[row], roaming[row] = amount * inserts.shares, amount * inserts.roaming
                visits[row] = commands * (inserts.shares + inserts.roaming / shards)
                ordering[row] = demand.cost_of_order(inserts)
        if (direction := order.columns[0].direction) and not key.starts_hashed and shards > 1:
            # The balancer keeps moving the newest range of a rising key. So what its shard does beyond the
            # next busiest one is roaming work: sooner or later it falls on every shard.
            newest = layout.owners[-1 if direction > 0 else 0]
            moving = np.maximum(0, rows[:, newest] - np.delete(rows, newest, axis=1).max(axis=1))
            rows[:, newest] -= moving
            roaming = roaming + moving
        rows[:, self._primary % shards] += [self.detour(demand) for demand in self.demands]
        work = Work(rows, visits, order.storage(layout), roaming, variances, reading, ordering, inserts)
        return work.times(np.full(len(rows), costs.SHARDED))

    def _routed(self, demand: Demand, order: KeyOrder, layout: Layout) -> tuple[Shares, Shares, float]:
        """Whether each example asks each shard, what it costs there, and the share of all that is reading.

        Both arrays have a row for each example and a column for each shard.
        """
        cost, spans = demand.cost, self.filters[demand].spans(order)
        matched = spans.reached(layout)
        shard_counts = matched.sum(axis=1, keepdims=True)
        document_shares = matched / shard_counts
        asked = matched
        if demand.example.multi:  # mongos sends a write of many documents to one shard or to all.
            asked = np.where(shard_counts > 1, layout.even > 0, matched)
        reading = self._reading_cost(demand, order, spans, shard_counts)
        fixed = _fixed_cost(demand, shard_counts)
        work = asked * fixed + document_shares * (reading + cost.writing + cost.commit)
        reading_share = 1 if demand.grows_with_data else float(reading.sum() / work.sum())
        return asked.astype(float), work, reading_share

    def _reading_cost(self, demand: Demand, order: KeyOrder, spans: Spans, shard_counts: Integers) -> Shares:
        """What each example spends on reading documents, on all its shards together."""
        cost = demand.cost
        reading = np.full(shard_counts.shape, cost.reading * (1 + self.orphan_check(demand, order.key)))
        limit = limit_of(demand.example)
        stops_at_limit = limit > 1 and cost.examined <= 2 * limit
        if stops_at_limit:
            reading = reading * shard_counts  # Each shard reads a whole page, and mongos keeps the best.
        elif spans.narrows.all() and cost.examined > 1 and (within := spans.documents(order)).any():
            # With the key's index, a scan reads only the documents within the ranges that it asks for.
            # So a query for a large tenant reads more than one for a small tenant.
            examined = max(cost.needed, min(cost.examined, within.mean() * self.stride))
            still_read = 1 if self._has_index(demand, order.key) else min(1, examined / cost.examined)
            reading = reading * still_read * (within / within.mean())[:, None]
        return reading

    def _has_index(self, demand: Demand, key: ShardKey) -> bool:
        """Whether an index already starts with those first fields of the key that the filters name.

        Then the key's index saves no reading. The counts alone could suggest that it does, since the log
        may come from far more data than the sample.
        """
        filtered = self.filters[demand].fields
        named = set(takewhile(lambda field: field in filtered, key.fields))
        return any(set(index.fields[: len(named)]) == named for index in self.schema.all_indexes)

    def _filters(self, demand: Demand, all_work: float) -> Filters:
        count = max(_FEWEST_EXAMPLES, round(_LOGGED_EXAMPLES * demand.work / all_work))
        count = count if demand.shape.has_values else min(count, _DRAWN_EXAMPLES)
        return Filters(examples_for(demand.shape, self.sample, count), self.schema)


def _fixed_cost(demand: Demand, shard_counts: Integers) -> Shares:
    """What each example costs every shard that it asks, whatever it finds there."""
    operation = demand.example
    fixed = np.full(shard_counts.shape, demand.cost.fixed + (costs.REMOTE_JOIN if demand.outer else 0))
    by_id = operation.kind != "findAndModify" and has_equality(operation.filter, "_id")
    if operation.kind in costs.WRITES and not operation.multi and (operation.upsert or not by_id):
        # If the one document to write may be on several shards, mongos must first find out on which.
        fixed += np.where(shard_counts > 1, costs.WITHOUT_KEY, 0)
    return fixed


@lru_cache(1)
def _future(model: CollectionModel, key: ShardKey) -> Future:
    """A Future is large, and a search has many keys and collections. So only the latest is kept."""
    return Future(KeyOrder(key, model.columns, model.usual_sizes, model.history), model.stride)
