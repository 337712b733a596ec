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
    """Each keeps what it has, and gets its share of what the database has yet to gain."""
    given = goal.sizes
    base = {name: max(each.bytes, given.by_collection.get(name, 0)) for name, each in sampled.items()}
    free = {
        name: each
        for name, each in sampled.items()
        if name not in given.by_collection and not each.schema.options.get("capped")
    }
    growth, basis = _growth(free, demands)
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
    gained = {name: projected[name] - each.bytes for name, each in sampled.items()}
    return Sizes(projected, _shares(gained) or growth, notes)


def _growth(
    sampled: Mapping[str, Sampled], demands: Mapping[str, Sequence[Demand]]
) -> tuple[dict[str, float], str]:
    present = _shares({name: each.bytes for name, each in sampled.items()})
    # What expires grows with the traffic and not with time, however much is inserted.
    lasting = {
        name: each
        for name, each in sampled.items()
        if each.documents
        and not any("expireAfterSeconds" in one for one in (each.schema.options, *each.schema.indexes))
    }
    new = {name: _new_documents(demands.get(name, ())) for name in lasting}
    logged = _shares(
        {name: max(0, new[name]) * each.bytes / each.documents for name, each in lasting.items()}
    )
    dated = _shares(_recent_bytes(lasting))
    count = sum(max(0, each) for each in new.values())
    # With few inserts the log is a small sample, and weighs little beside the data.
    weight = count / (count + ENOUGH) / (2 if dated else 1)
    by_data = dated or _shares({name: each.bytes for name, each in lasting.items()})
    rest = sum(present[name] for name in lasting)
    shares = {name: rest * (weight * logged.get(name, 0) + (1 - weight) * by_data[name]) for name in lasting}
    bases = ["the workload's inserts and upserts"] * bool(logged) + [
        "the dates in the data" if dated else "their present sizes"
    ]
    return present | shares, " and ".join(bases)


def _new_documents(demands: Sequence[Demand]) -> float:
    """Less those that are deleted. A pipeline's output says nothing of growth."""
    count = 0.0
    for each in (each for each in demands if not each.example.via):
        effort, removes = (
            each.shape.effort,
            each.shape.kind in ("delete", "findAndModify") and each.example.update is None,
        )
        if each.shape.kind == "insert" or removes:
            count += each.shape.count * each.cost.needed * (-1 if removes else 1)
        elif each.example.upsert:
            count += each.shape.count * (effort.upserted / effort.operations if effort.operations else 1)
    return count


def _recent_bytes(sampled: Mapping[str, Sampled]) -> dict[str, float]:
    """What each gained in the later half of the database's history, if it has one."""
    times = {name: each.arrivals() for name, each in sampled.items()}
    known = {name: sorted(own) for name, own in times.items() if spans_a_history(own)}
    if not known:
        return {}
    largest = known[max(known, key=lambda name: sampled[name].bytes)]
    now = max(own[len(own) * 9 // 10] for own in known.values())
    middle = largest[len(largest) // 10] + (now - largest[len(largest) // 10]) / 2
    return {
        name: each.bytes
        * (sum(time >= middle for time in times[name]) / len(times[name]) if times[name] else 0.5)
        for name, each in sampled.items()
    }


def _shares(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: each / total for name, each in amounts.items()} if total else {}
