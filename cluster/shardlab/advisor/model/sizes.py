"""How a database of a given size is shared out among its collections. Pure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardlab.advisor.inputs.arrival import spans_a_history
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import COLLECTION_SIZE, DATABASE_SIZE, Goal
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.survey import ENOUGH
from shardlab.common import wording


class Sizes(NamedTuple):
    projected: dict[str, int]
    growth: dict[str, float]  # Each collection's share of new data.
    notes: list[str]

    @property
    def total(self) -> int:
        return sum(self.projected.values())


def sizes_of(sampled: Mapping[str, Sampled], demands: Mapping[str, Sequence[Demand]], goal: Goal) -> Sizes:
    """Each collection keeps the size that it has, and gets its share of what the database has yet to gain."""
    given = goal.sizes
    base = {
        name: max(collection.bytes, given.by_collection.get(name, 0)) for name, collection in sampled.items()
    }
    growing = {
        name: collection
        for name, collection in sampled.items()
        if name not in given.by_collection and not collection.schema.options.get("capped")
    }
    growth, basis = _growth(growing, demands)
    least, notes = sum(base.values()), []
    if (total := given.total) is None and given.by_collection:
        total = least
        notes.append("The collections that --size does not name were taken to stay as they are.")
    elif total is None:
        total = max(COLLECTION_SIZE if goal.only else DATABASE_SIZE, 10 * least)
        notes.append(f"No --size was given, so the keys were chosen for {wording.size(total)}.")
    elif total < least:
        notes.append(
            f"The collections already exceed --size, so the plan is for their {wording.size(least)}."
        )
    if total > least and len(sampled) > 1:
        notes.append(
            f"Growth was shared among the collections by {basis}. To correct one: --size DB.COLL=500GB"
        )
    projected = {name: round(base[name] + growth.get(name, 0) * max(0, total - least)) for name in base}
    gained = {name: projected[name] - collection.bytes for name, collection in sampled.items()}
    return Sizes(projected, _shares(gained) or growth, notes)


def _growth(
    sampled: Mapping[str, Sampled], demands: Mapping[str, Sequence[Demand]]
) -> tuple[dict[str, float], str]:
    """Each collection's share of new data, and words that tell the user what the shares rest on."""
    present = _shares({name: collection.bytes for name, collection in sampled.items()})
    # What expires grows with the traffic and not with time, however much is inserted.
    lasting = {
        name: collection
        for name, collection in sampled.items()
        if collection.documents and not _expires(collection)
    }
    new = {name: max(0, _new_documents(demands.get(name, ()))) for name in lasting}
    by_log = _shares({name: new[name] * lasting[name].bytes / lasting[name].documents for name in lasting})
    by_dates = _shares(_recent_bytes(lasting))
    by_data = by_dates or _shares({name: collection.bytes for name, collection in lasting.items()})
    # With few inserts the log is a small sample, and weighs little beside the data.
    count = sum(new.values())
    log_weight = count / (count + ENOUGH)
    if by_dates:  # Dates are evidence as good as the log, which then gets half of the weight at most.
        log_weight /= 2
    lasting_share = sum(present[name] for name in lasting)
    shares = {
        name: lasting_share * (log_weight * by_log.get(name, 0) + (1 - log_weight) * by_data[name])
        for name in lasting
    }
    basis = "the dates in the data" if by_dates else "their present sizes"
    if by_log:
        basis = f"the workload's inserts and upserts and {basis}"
    return present | shares, basis


def _expires(collection: Sampled) -> bool:
    schema = collection.schema
    return any("expireAfterSeconds" in options for options in (schema.options, *schema.indexes))


def _new_documents(demands: Sequence[Demand]) -> float:
    """How many documents the workload adds to a collection, less those that it deletes."""
    count = 0.0
    for demand in demands:
        shape, example = demand.shape, demand.example
        if example.via:  # A pipeline's output says nothing of growth.
            continue
        if shape.kind == "insert":
            count += shape.count * demand.cost.needed
        elif shape.kind in ("delete", "findAndModify") and example.update is None:
            count -= shape.count * demand.cost.needed
        elif example.upsert:
            effort = shape.effort
            count += shape.count * (effort.upserted / effort.operations if effort.operations else 1)
    return count


def _recent_bytes(sampled: Mapping[str, Sampled]) -> dict[str, float]:
    """The bytes that each collection gained in the later half of the database's history, if it has one."""
    arrivals = {name: collection.arrivals() for name, collection in sampled.items()}
    histories = {name: sorted(times) for name, times in arrivals.items() if spans_a_history(times)}
    if not histories:
        return {}
    # The history begins with the largest collection. A tenth at either end may be stray dates.
    largest = histories[max(histories, key=lambda name: sampled[name].bytes)]
    start = largest[len(largest) // 10]
    end = max(times[len(times) * 9 // 10] for times in histories.values())
    middle = start + (end - start) / 2
    gained = {}
    for name, times in arrivals.items():
        # A collection with no dates is taken to have grown evenly.
        recent_share = sum(time >= middle for time in times) / len(times) if times else 0.5
        gained[name] = sampled[name].bytes * recent_share
    return gained


def _shares(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items()} if total else {}
