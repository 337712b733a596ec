"""What speaks against a key, whatever its speed-up. A problem is a limit; a warning breaks a tie. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from shardlab.advisor.inputs.examples import quoted_title
from shardlab.advisor.inputs.goal import DATABASE_SIZE
from shardlab.advisor.judging.causes import uneven_writes
from shardlab.advisor.judging.ranking import is_poor
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.growth import JUMBO_IN_CHUNKS, Growth, growth_of
from shardlab.advisor.model.layout import KeyOrder, combined
from shardlab.advisor.model.work import Work
from shardlab.advisor.results import Finding, Limit
from shardlab.common.connections import Document
from shardlab.common.extended_json import short_text
from shardlab.common.wording import counted, size
from shardlab.keys.fields import field_names, field_value, overlap, why_absent
from shardlab.keys.profile import TOO_FEW_VALUES, KeyProfile, profile_of, scarcity
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import DEFAULT_CHUNK_SIZE_MB, MB
from shardlab.workload.answers.new_documents import missing_key, new_document
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import Version
from shardlab.workload.routing import route
from shardlab.workload.updates import Change, shape_changes

REFUSED, MAY_CHANGE = "refused-update", "may-change"
_ROOM_TO_GROW = 4  # Times the planned size: two doublings.


@dataclass(frozen=True)
class Production:
    """What a key is judged for."""

    shards: int
    size: int  # The collection's planned bytes.
    is_size_given: bool
    present_size: float  # Its bytes in the source today.
    version: Version
    chunk_size_mb: int = DEFAULT_CHUNK_SIZE_MB
    # If the workload's source cannot show updates: the only keys that are known not to change, beside _id.
    vouched_for: Collection[ShardKey] | None = None
    may_reorder: bool = False  # Whether a unique index may get its fields in another order, to allow a key.

    @property
    def most_movable(self) -> int:
        """In bytes. MongoDB will not move a value with more documents than this holds of average size."""
        return JUMBO_IN_CHUNKS * self.chunk_size_mb * MB

    @property
    def horizon(self) -> float:
        """Up to this size, a jumbo chunk is warned of."""
        return max(_ROOM_TO_GROW * self.size, 0 if self.is_size_given else DATABASE_SIZE)

    def jumbo_at(self, growth: Growth) -> int | None:
        """The collection's size when one value has more documents than MongoDB will move."""
        if growth.held * self.present_size > self.most_movable:
            return round(self.most_movable / growth.held)
        return round(self.most_movable / growth.rate) if growth.rate else None


class Limits:
    def __init__(
        self,
        model: CollectionModel,
        production: Production,
        schema: CollectionSchema,
        overview: Sequence[Document],
    ) -> None:
        self._model, self._production, self._schema = model, production, schema
        self._width = len(overview[0])  # How many fields a document has.
        self._known = {name for document in overview for name in field_names(document)}
        self._known |= {field for index in self._schema.binding_indexes for field in index.fields}
        self._writes = [demand for demand in model.demands if demand.shape.kind != "find" and demand.origin]
        self._refusable = [
            *self._writes,
            *(demand for demand in model.filters if "filemd5" in demand.example.options),
        ]
        self._changes = cache(self._changes_of)

    def schema_for(self, key: ShardKey) -> CollectionSchema:
        return self._schema.reordered_for(key) if self._production.may_reorder else self._schema

    def obstacle(self, key: ShardKey) -> str | None:
        """Why the schema or the data rules the key out, if one does."""
        schema = self.schema_for(key)
        rivals = {index.fields[0]: index.name for index in self._schema.binding_indexes}
        if len(rivals) > 1 and schema.obstacles(key):
            return (
                f"The unique indexes {' and '.join(rivals.values())} begin differently, and each must "
                "start with the key, so no key fits. Keep one: the others' values could then repeat, unless "
                "the application prevents that."
            )
        if obstacles := schema.obstacles(key):
            return str(obstacles[0])
        present = self._model.sample.current_key
        if self._model.sample.repeats_ids and present and key != present and not key.extends(present):
            return "The same _id is on several shards, and MongoDB cannot reshard such a collection."
        for field in key.fields:
            column = self._model.columns[field]
            if column.first_array is not None:
                return (
                    f"A shard key cannot hold an array or reach into one, and {field} does, "
                    f"first in document {column.first_array + 1:,}."
                )
            if column.missing.all() and field not in self._known:
                return (
                    f"No document has a value for {field}. {why_absent(field, self._model.sample.overview())}"
                )
        return None

    def of(self, key: ShardKey, work: Work) -> list[Finding]:
        order = self._model.order(key)
        return [
            *self._values(order),
            *self._jumbo(order),
            *self._uncounted_inserts(key, work),
            *self._operations(key),
            *self._doubts(order),
        ]

    def profile(self, key: ShardKey) -> KeyProfile:
        order = self._model.order(key)

        def spell(place: int) -> str:
            return short_text(
                {field: field_value(self._model.sample.document(place), field) for field in key.fields}
            )

        columns = (
            order.value_of,
            combined([column.ranks for column in order.columns]),
            self._model.sample.sizes,
            _missing(order),
        )
        places, values, sizes, missing = (column.data for column in columns)
        return profile_of(places, values, sizes, missing, order.history, spell)

    def first_limit(self, key: ShardKey) -> Limit:
        if (limit := self._production.jumbo_at(growth_of(self._model.order(key)))) is not None:
            text = f"Its first limit is a jumbo chunk, when the collection reaches {size(limit)}."
            return Limit("jumbo", limit, text)
        unique = [("_id",), *(index.fields for index in self._schema.binding_indexes if index.is_plain)]
        if any(set(fields) <= set(key.fields) for fields in unique):
            text = "It has no limit of size: its values are unique, so any chunk can be split."
            return Limit("none", None, text)
        # A value with fewer documents than this in the sample may be missed, so the sample says nothing of
        # sizes at which so rare a value would become jumbo.
        fewest_to_notice = 10
        seen_to = round(self._production.most_movable * len(self._model.sample) / fewest_to_notice)
        text = f"The sample shows no value that would become a jumbo chunk within {size(seen_to)}."
        return Limit("none-seen", seen_to, text)

    def _values(self, order: KeyOrder) -> Iterator[Finding]:
        values, unhashed, first = len(order.counts), _unhashed_values(order), order.columns[0]
        limit = f"can never use more than {counted(values, 'shard')}"
        if values < unhashed:
            hashes = "one hash" if values == 1 else f"{values:,} hashes"
            text = (
                f"Hashing truncates each float to a whole number, so the {unhashed:,} values of "
                f"{order.key.hashed_field} collide in {hashes}"
            )
            if values < TOO_FEW_VALUES:
                yield Finding("hash-collision", "problem", f"{text}: it {limit}.")
            else:
                yield Finding("hash-collision", "warning", f"{text}.")
        # A rising field, such as a day, gets more values with time. Its fault is the hot shard instead.
        elif not first.direction and (severity := scarcity(values, len(order))):
            lead = "Too few values: with only" if severity == "problem" else "Few values: with"
            yield Finding("few-values", severity, f"{lead} {values}, it {limit}.")
        if len(first.values) == 1 and values > 1 and not first.direction:
            text = (
                f"{first.name} has one value in the whole sample, which cannot tell what it does later. "
                "If it moves on, as a date or a batch number does, each new value starts on one shard."
            )
            yield Finding("constant-field", "warning", text)
        if (missing := _missing(order).mean()) >= RARE:
            text = f"{missing:.0%} of documents lack a field of the key, which then counts as null."
            yield Finding("missing-field", "warning", text)

    def _jumbo(self, order: KeyOrder) -> Iterator[Finding]:
        production, growth = self._production, growth_of(order)
        if (limit := production.jumbo_at(growth)) is None or limit > production.horizon:
            return
        percent = float(f"{100 * production.most_movable / limit:.2g}")  # Two significant digits.
        text = (
            f"one value {'keeps receiving' if growth.rate else 'holds'} {percent:g}% of the documents and "
            f"cannot be split. It fills a {production.chunk_size_mb} MB chunk when the collection reaches "
            f"{size(limit / JUMBO_IN_CHUNKS)}, and is too large to move from {size(limit)}."
        )
        if limit <= max(production.size, production.present_size):
            yield Finding("jumbo", "problem", f"Jumbo chunk: {text}")
        else:
            yield Finding("frequent-value", "warning", f"Jumbo risk: {text}")

    def _uncounted_inserts(self, key: ShardKey, work: Work) -> Iterator[Finding]:
        """Inserts that nobody counted may be any part of the work, so they must spread in their own right."""
        model, inserts = self._model, work.inserts
        if inserts is None or not is_poor(1 / inserts.peak, self._production.shards):
            return
        if any(demand.origin is None for demand in model.demands):  # Only assumed inserts have no origin.
            yield Finding("hot-shard", "problem", f"One hot shard: {uneven_writes(model, key, inserts)}")
        elif all(demand in model.filters and not demand.example.upsert for demand in model.demands):
            text = f"The workload shows no inserts here. When they come, {uneven_writes(model, key, inserts)}"
            yield Finding("uneven-writes", "warning", text)

    def refused(self, key: ShardKey) -> dict[Demand, str]:
        """The operations that MongoDB would refuse under the key, each with a sentence."""
        found = {}
        for demand in self._refusable:
            # Some are refused only in a transaction.
            example = next(
                (operation for operation in demand.shape.examples if operation.transaction), demand.example
            )
            if not any(self._changes(demand, field) == "yes" for field in key.fields):
                example = _without_setting_key(example, key)
            routing = route(example, key, self._schema, self._production.version)
            if (refusal := routing.refusal) and (refusal.always or routing.changes_key == "no"):
                when = "" if refusal.always else ", once its documents lie on two shards"
                found[demand] = f"MongoDB refuses {quoted_title(demand.shape)}{when}: {refusal.reason}."
        return found

    def _operations(self, key: ShardKey) -> Iterator[Finding]:
        refused = self.refused(key)
        yield from (Finding(REFUSED, "problem", text) for text in refused.values())
        yield from _upserts_without(key, [demand for demand in self._writes if demand not in refused])
        model = self._model
        changes = {demand: {self._changes(demand, field) for field in key.fields} for demand in self._writes}
        changing = [demand for demand in self._writes if "yes" in changes[demand]]
        saving = [demand for demand in self._writes if "maybe" in changes[demand]]
        if changing:
            yield Finding(
                "changes-key",
                "problem" if sum(map(model.weight, changing)) >= RARE else "warning",
                f"{quoted_title(changing[0].shape)} changes a field of the key. MongoDB allows that for one "
                "document at a time, and moves it between shards in a transaction.",
            )
        elif fields := " or ".join(field for field in key.fields if field.partition(".")[0] != "_id"):
            caution = f"Make sure that your application never changes {fields}"
            if (vouched_for := self._production.vouched_for) is not None and key not in vouched_for:
                text = f"{caution}: this input hides updates. If it never does, pin the key with --key."
                yield Finding(MAY_CHANGE, "problem", text)
            elif saving:
                text = f"{caution}: {quoted_title(saving[0].shape)} saves whole documents."
                yield Finding(MAY_CHANGE, "note", text)
            elif not any(demand.example.update is not None for demand in self._writes):
                yield Finding(MAY_CHANGE, "note", f"{caution}: the workload shows no update here.")

    def _changes_of(self, demand: Demand, field: str) -> Change:
        return shape_changes(demand.shape, field, self._width)

    def _doubts(self, order: KeyOrder) -> Iterator[Finding]:
        key, first, model = order.key, order.columns[0], self._model
        is_mostly_distinct = 2 * len(first.values) > len(order)
        may_rise_unseen = model.sample.order_in_doubt and is_mostly_distinct and not first.direction
        if may_rise_unseen and not key.starts_hashed:
            text = (
                f"The data may not be in arrival order, so {first.name} may rise unseen. Check with "
                "--order-by."
            )
            yield Finding("order-unknown", "warning", text)
        if (is_from_newcomer := model.future(key).newcomer) is not None:
            text = (
                f"A new {first.name} takes {is_from_newcomer.mean():.0%} of fresh writes. "
                "They go to one shard until the balancer has split and moved its chunk."
            )
            yield Finding("newcomer", "warning", text)
        if (time := self._schema.time_field) in key.fields:
            text = f"MongoDB 8.0 deprecates a time series' time field, {time}, in a key."
            yield Finding("deprecated", "warning", text)
        for index in self._schema.unenforced(key):
            if not index.is_id:
                text = f"The unique index {index.name} would then be enforced only within each shard."
                yield Finding("unenforced", "warning", text)


def _upserts_without(key: ShardKey, writes: Sequence[Demand]) -> Iterator[Finding]:
    """The sample's documents may all have a field, and an upsert still make new ones without it."""
    for demand in writes:
        document = new_document(demand.example, key) if demand.example.upsert else None
        if document is not None and (missing := missing_key(demand.example, document, key)):
            yield Finding(
                "missing-field", "warning", f"{quoted_title(demand.shape)} is an upsert. {missing.reason}"
            )
            return


def _without_setting_key(operation: Operation, key: ShardKey) -> Operation:
    """Drop the key's fields from $set. It is for updates that only write back the values that are there."""
    if not isinstance(update := operation.update, Mapping) or "$set" not in update:
        return operation
    kept = {
        path: value
        for path, value in update["$set"].items()
        if not any(overlap(path, field) for field in key.fields)
    }
    return replace(operation, update={**update, "$set": kept})


def _unhashed_values(order: KeyOrder) -> int:
    """How many values the key has before hashing, which turns 2.1 and 2.9 into one."""
    hashed = [column for column in order.columns if column.name == order.key.hashed_field]
    if any(len(column.hashes) < len(column.values) for column in hashed):
        return len(np.unique(combined([column.ranks for column in order.columns])))
    return len(order.counts)


def _missing(order: KeyOrder) -> NDArray[np.bool_]:
    return np.array(np.any([column.missing for column in order.columns], axis=0))
