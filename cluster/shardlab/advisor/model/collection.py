"""One collection's work on each shard, under a key and a layout. Pure, once its fields are surveyed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np

from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.model import costs
from shardlab.advisor.model.chance import RARE, without_chance
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.filters import Filters, Spans
from shardlab.advisor.model.inserts import Future, Inserts
from shardlab.advisor.model.layout import KeyOrder, Layout
from shardlab.advisor.model.survey import Column, Shares, Sorter, survey
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.updates import has_equality

FRESH_SHARE = 0.2
# Routing an example is slow, so the shapes share these by their work. Values from the data need fewer,
# since the data itself shows where they lie.
_LOGGED_EXAMPLES, _DRAWN_EXAMPLES, _FEWEST_EXAMPLES = 2000, 128, 16


@dataclass(frozen=True)
class Work:
    """A row for each demand, and a column for each shard. In microseconds, over the whole workload."""

    rows: Shares
    visits: Shares  # How many operations each shard gets.
    roaming: Shares  # For each demand, the work that moves from shard to shard, and is not in `rows`.
    variances: Shares  # For each demand, that of one shard's figure, which only some examples gave.
    storage: Shares  # Each shard's share of the bytes.
    inserts: Inserts | None = None

    @classmethod
    def unsharded(cls, demands: Sequence[Demand], shards: int) -> "Work":
        """All is on the first shard, which is the primary shard of a converted replica set's databases."""
        primary, none = np.eye(shards)[0], np.zeros(len(demands))
        work, counts = [each.work for each in demands], [each.shape.count for each in demands]
        return cls(np.outer(work, primary), np.outer(counts, primary), none, none, primary)

    def total(self, chosen: "slice | list[int]" = slice(None)) -> float:
        return float(self.rows[chosen].sum() + self.roaming[chosen].sum())

    def expected(self, chosen: "slice | list[int]" = slice(None)) -> Shares:
        """The rows' sum, were the operations with chance in them spread as the data is."""
        rows, is_drawn = self.rows[chosen], self.variances[chosen] > 0
        found: Shares = rows[~is_drawn].sum(axis=0) + rows[is_drawn].sum() * self.storage
        return found

    def busiest(self, chosen: "slice | list[int]" = slice(None)) -> float:
        """The busiest shard's work at its busiest moment, for all the demands or for some."""
        seen, variance = self.rows[chosen].sum(axis=0), self.variances[chosen].sum()
        return float(without_chance(seen, self.expected(chosen), variance).max() + self.roaming[chosen].sum())


class CollectionModel:
    def __init__(
        self,
        sample: Sample,
        demands: Sequence[Demand],
        schema: CollectionSchema | None = None,
        fresh_share: float = FRESH_SHARE,
        all_work: float = 0,
    ) -> None:
        """`schema` replaces the sample's own. `all_work` is the whole database's."""
        self.sample, self.demands, self.schema = sample, demands, schema or sample.schema
        self.history = max(1, len(sample) - max(1, round(fresh_share * (len(sample) - sample.backlog))))
        self.stride = sample.source_documents / len(sample)
        self.one_server = sum(each.work for each in demands)
        self.columns: dict[str, Column] = {}
        self.filters = {
            each: self._filters(each, all_work or self.one_server)
            for each in demands
            if each.shape.kind != "insert"
        }
        self.sizes = np.fromiter(map(sample.size, range(len(sample))), np.int64)
        # Where a rare, huge document lies in a sample is luck.
        self._usual_sizes = np.minimum(self.sizes, np.quantile(self.sizes, 1 - RARE, method="lower"))
        # These are large, and a search has many keys.
        self.order = lru_cache(4)(self._order)
        self.future = lru_cache(4)(lambda key: Future(self.order(key), self.stride))

    def survey(self, fields: Sequence[str], sorter: Sorter) -> None:
        if wanted := [field for field in dict.fromkeys(fields) if field not in self.columns]:
            self.columns |= survey(self.sample, wanted, sorter)

    def weight(self, demand: Demand) -> float:
        """Its share of the queries and updates."""
        return demand.shape.count / sum(each.shape.count for each in self.filters)

    def detour(self, demand: Demand) -> float:
        """The primary shard's work for reads of a view or a time series: it tells mongos what lies below."""
        if demand.shape.kind in costs.WRITES or demand.example.via or not demand.origin:
            return 0
        is_view = demand.origin.collection != demand.shape.collection or self.schema.time_field
        return costs.READ * demand.shape.count if is_view else 0

    def orphan_check(self, demand: Demand, key: ShardKey) -> float:
        """What it adds, as a multiple of the reading. A filter with the whole key can match no orphan."""
        if all(has_equality(demand.example.filter, field) for field in key.fields):
            return 0
        if not demand.cost.fetches or self.schema.covers(self.filters[demand].fields, key):
            return demand.cost.checks
        return demand.cost.checks + demand.cost.fetches

    def work(self, key: ShardKey, shards: int, fixed: Layout | None = None) -> Work:
        """With one range for each shard, unless zones or real chunks have `fixed` the layout."""
        order = self.order(key)
        layout = fixed or order.layout(shards)
        inserts = self.future(key).under(fixed or order.earlier_layout(shards))
        rows, visits = np.zeros((2, len(self.demands), shards))
        roaming, variances = np.zeros((2, len(self.demands)))
        new_index = costs.INDEXED * bool(self.schema.index_to_build(key))
        for place, demand in enumerate(self.demands):
            count, cost = demand.shape.count, demand.cost
            if demand in self.filters:
                spans = self.filters[demand].spans(order)
                reached, each = self._routed(demand, spans, order, layout)
                rows[place], visits[place] = count * each.mean(axis=0), count * reached.mean(axis=0)
                variances[place] = count**2 * (each - each[0]).var(axis=0).mean() / len(each)
            else:
                commands = count * inserts.shards_per_command(cost.needed)
                work = commands * (cost.fixed + cost.commit) + count * (
                    cost.writing + cost.needed * new_index
                )
                rows[place], roaming[place] = work * inserts.shares, work * inserts.roaming
                visits[place] = commands * (inserts.shares + inserts.roaming / shards)
        if (way := order.columns[0].direction) and not key.starts_hashed and shards > 1:
            # The balancer keeps moving the end of the range, so its work will meet any other shard's.
            end = layout.owners[-1 if way > 0 else 0]
            moving = np.maximum(0, rows[:, end] - np.delete(rows, end, axis=1).max(axis=1))
            rows[:, end], roaming = rows[:, end] - moving, roaming + moving
        rows[:, 0] += [self.detour(each) for each in self.demands]
        return Work(
            rows * costs.SHARDED, visits, roaming * costs.SHARDED, variances, order.storage(layout), inserts
        )

    def _routed(self, demand: Demand, spans: Spans, order: KeyOrder, layout: Layout) -> tuple[Shares, Shares]:
        """For each example and each shard: whether it is asked, and its work."""
        operation, cost, matched = demand.example, demand.cost, spans.reached(layout)
        counts = matched.sum(axis=1, keepdims=True)
        holds, asked = matched / counts, matched
        reading = np.full(counts.shape, cost.reading * (1 + self.orphan_check(demand, order.key)))
        if operation.multi:  # mongos sends it to one shard or to all.
            asked = np.where(counts > 1, layout.even > 0, matched)
        stages = operation.pipeline
        limit = operation.limit or next((each["$limit"] for each in stages if "$limit" in each), 0)
        if isinstance(limit, int) and limit > 1 and cost.examined <= 2 * limit:
            reading = reading * counts  # Each shard fills the page, and mongos keeps the best.
        elif spans.narrows.all() and cost.examined > 1 and (within := spans.documents(order)).any():
            # The key's index bounds what was a scan, and a large value's operations read the most.
            examined = max(cost.needed, min(cost.examined, within.mean() * self.stride))
            left = 1 if self._has_index(demand, order.key) else min(1, examined / cost.examined)
            reading = reading * left * (within / within.mean())[:, None]
        fixed = cost.fixed + costs.REMOTE_JOIN * bool(demand.outer)
        writes_one = operation.kind in costs.WRITES and not operation.multi
        by_id = operation.kind != "findAndModify" and has_equality(operation.filter, "_id")
        searching = costs.WITHOUT_KEY * (counts > 1) * (writes_one and (operation.upsert or not by_id))
        return asked.astype(float), asked * (fixed + searching) + holds * (
            reading + cost.writing + cost.commit
        )

    def _has_index(self, demand: Demand, key: ShardKey) -> bool:
        """Then the key's own saves nothing, though the log may be of far more data than the sample."""
        named = set(takewhile(self.filters[demand].fields.__contains__, key.fields))
        return any(set(each.fields[: len(named)]) == named for each in self.schema.all_indexes)

    def _order(self, key: ShardKey) -> KeyOrder:
        return KeyOrder(key, self.columns, self._usual_sizes, self.history)

    def _filters(self, demand: Demand, all_work: float) -> Filters:
        count = max(_FEWEST_EXAMPLES, round(_LOGGED_EXAMPLES * demand.work / all_work))
        count = count if demand.shape.has_values else min(count, _DRAWN_EXAMPLES)
        return Filters(examples_for(demand.shape, self.sample, count), self.schema)
