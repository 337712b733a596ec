"""One shard that has most of the work, or most of the data through collections that the balancer leaves."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shardlab.common.connections import Client, Namespace
from shardlab.common.hints import hint
from shardlab.common.wording import counted, size
from shardlab.diagnosis.checks.databases import primary_choices
from shardlab.diagnosis.modelling import ModelledWork
from shardlab.diagnosis.reading.activity import Rates, RecentWork, by_shard
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.remedies import NEW_KEY, following
from shardlab.diagnosis.results import Fault, FaultChoice, Severity
from shardlab.diagnosis.subject import LOPSIDED, ExaminedCollection
from shardlab.sharding.balancer import MB

# An amount of data or of work, by collection and then by shard.
Amounts = Mapping[Namespace, Mapping[str, float]]

# Under both of these, a shard that has all the work is still far from its limit.
_LOADED_OPERATIONS, _LOADED_BUSY = 100, 0.25


@dataclass
class Overload:
    """A shard that has too much, and how much each collection puts there beyond what it puts on others."""

    shard: str
    share: float
    excess: Counter[Namespace]

    @property
    def worst(self) -> Namespace:
        return self.excess.most_common(1)[0][0]

    @classmethod
    def find(cls, amounts: Amounts, shards: Sequence[str], times: float = LOPSIDED) -> "Overload | None":
        totals = {shard: sum(held.get(shard, 0) for held in amounts.values()) for shard in shards}
        if len(totals) < 2:
            return None
        top = max(totals, key=totals.__getitem__)

        def on_others(held: Mapping[str, float]) -> float:
            return sum(held.get(shard, 0) for shard in shards if shard != top) / (len(shards) - 1)

        if totals[top] <= times * on_others(totals):
            return None
        excess = {name: held.get(top, 0) - on_others(held) for name, held in amounts.items()}
        return cls(top, totals[top] / sum(totals.values()), +Counter(excess))


@dataclass
class LoadCheck:
    client: Client
    catalog: ClusterCatalog
    sharded: Mapping[Namespace, ExaminedCollection]
    bytes: Amounts
    found: Sequence[Fault]  # What the other checks found.

    def of_work(self, activity: RecentWork, modelled: ModelledWork) -> Iterator[Fault]:
        """What was measured comes first. The model adds the shape, or a shard that is not hot just now."""
        overloads = [self._overload(rates) for rates in activity.intervals]
        is_steady = len(overloads) > 1 and len({overload and overload.shard for overload in overloads}) == 1
        if seen := overloads[-1] if is_steady else None:
            rate = by_shard(activity.intervals[-1])[seen.shard]
            evidence = (
                f"While it was watched, {seen.shard} had {seen.share:.0%} of all the time spent in "
                f"operations, with {rate.operations:,.0f} a second."
            )
            name, is_loaded = seen.worst, rate.operations >= _LOADED_OPERATIONS or rate.busy >= _LOADED_BUSY
            shapes = modelled.shapes.get((name, seen.shard)) or activity.shapes.get((seen.shard, str(name)))
            yield self._overworked(seen, evidence, shapes, "problem" if is_loaded else "warning")
        expected = Overload.find(modelled.work, self.catalog.receiving)
        if expected and not (seen and seen.shard == expected.shard):
            evidence = (
                f"Modelled on the present chunks, {expected.shard} gets "
                f"{expected.share:.0%} of the workload's work."
            )
            yield self._overworked(
                expected, evidence, modelled.shapes[expected.worst, expected.shard], "problem"
            )

    def _overload(self, rates: Rates) -> Overload | None:
        shards = self.catalog.receiving
        busy = {name: {shard: rate.busy for shard, rate in shares.items()} for name, shares in rates.items()}
        if not (overload := Overload.find(busy, shards)) or (rate := by_shard(rates)[overload.shard]).is_idle:
            return None
        # A few slow operations can make a light load look lopsided, so then the counts must agree.
        counts = {
            name: {shard: rate.operations for shard, rate in shares.items()} for name, shares in rates.items()
        }
        by_count = Overload.find(counts, shards, times=LOPSIDED / 2)
        return (
            overload if rate.busy >= _LOADED_BUSY or (by_count and by_count.shard == overload.shard) else None
        )

    def _overworked(
        self, overload: Overload, evidence: str, shapes: Counter[str] | None, severity: Severity
    ) -> Fault:
        share = overload.excess[overload.worst] / overload.excess.total()
        evidence += f" {overload.worst} causes {share:.0%} of the difference"
        evidence += (
            f", most of all with {shapes.most_common(1)[0][0]}."
            if shapes
            else ". --workload can tell with which operations."
        )
        if self._unsharded(overload).total() > overload.excess.total() / 2:
            return self._primary_shard(overload, evidence, severity)
        name = next(name for name, _ in overload.excess.most_common() if name in self.sharded)
        fault = Fault(
            kind="hot-shard",
            severity=severity,
            collection=str(name),
            shard=overload.shard,
            evidence=evidence,
            cause="",
            remedy=NEW_KEY,
        )
        return self._with_cause(fault, self.sharded[name])

    def _with_cause(self, hot: Fault, collection: ExaminedCollection) -> Fault:
        for fault in self.found:
            explains = fault.kind in ("zone-pinned", "jumbo", "below-threshold") or (
                fault.kind == "rising-key" and fault.severity != "note"
            )
            if explains and (fault.collection, fault.shard) == (hot.collection, hot.shard):
                cause = f"It follows from the {fault.kind} finding. {fault.cause}"
                remedy = NEW_KEY if fault.remedy == NEW_KEY else "Cure that one."
                return following(replace(hot, cause=cause, remedy=remedy), fault)
        if collection.is_uneven and collection.fullest == hot.shard:
            return replace(
                hot,
                cause=f"The work goes where the data is: {collection.spread}",
                remedy="Have the balancer spread it.",
                commands=[hint("balancer wait", collection=collection.name)],
            )
        if collection.key.starts_hashed:
            cause = (
                f"The operations ask for a few values of {collection.key}, and each value lives on one "
                "shard. No key helps if they ask for a few documents: cache those."
            )
        else:
            cause = (
                f"The operations ask for one part of the range of {collection.key}, which lies on "
                f"{hot.shard}. The balancer evens out data, and never work."
            )
        return replace(hot, cause=cause)

    def with_small_collections_added_up(self, faults: Sequence[Fault]) -> list[Fault]:
        """The balancer judges each collection alone, so many small ones can fill one shard unnoticed."""
        overload = Overload.find(self.bytes, self.catalog.receiving, times=LOPSIDED / 2)
        small = [
            fault
            for fault in faults
            if overload and (fault.kind, fault.shard) == ("below-threshold", overload.shard)
        ]
        if not overload or len(small) < 2:
            return list(faults)
        names = {fault.collection for fault in small}
        collections = [collection for collection in self.sharded.values() if collection.name in names]
        gap = sum(collection.gap for collection in collections)
        severity: Severity = "note"
        if gap >= max(collection.map.threshold_bytes for collection in collections):
            severity = "problem" if Overload.find(self.bytes, self.catalog.receiving) else "warning"
        together = Fault(
            kind="below-threshold",
            severity=severity,
            shard=overload.shard,
            evidence=f"{overload.shard} holds {overload.share:.0%} of all data. "
            f"{counted(len(small), 'collection')}, such as {small[0].collection}, put {size(gap)} more there "
            "than on their emptiest shards.",
            cause="The balancer looks at each collection alone, and each is under its threshold. A new "
            "collection starts on its database's primary shard, so the next ones will lie there too.",
            remedy="Spread them now, which holds up their writes meanwhile. Shard new ones on a hashed key "
            "while they are empty, or with `shard --presplit`.",
            commands=[command for fault in small for command in fault.commands],
        )
        return [*(fault for fault in faults if fault not in small), together]

    def of_data(self) -> Iterator[Fault]:
        overload = Overload.find(self.bytes, self.catalog.receiving, times=LOPSIDED / 2)
        if not overload or (unsharded := self._unsharded(overload)).total() < max(
            MB, overload.excess.total() / 2
        ):
            return
        name, largest = unsharded.most_common(1)[0]
        evidence = (
            f"{overload.shard} holds {overload.share:.0%} of all data. Its unsharded collections have "
            f"{size(unsharded.total())}, and the largest is {name} with {size(largest)}."
        )
        if unsharded.total() < self.catalog.threshold_bytes:
            yield self._primary_shard(overload, evidence, "note")
        else:
            is_lopsided = Overload.find(self.bytes, self.catalog.receiving)
            yield self._primary_shard(overload, evidence, "problem" if is_lopsided else "warning")

    def _unsharded(self, overload: Overload) -> Counter[Namespace]:
        return Counter({name: amount for name, amount in overload.excess.items() if name not in self.sharded})

    def _primary_shard(self, overload: Overload, evidence: str, severity: Severity) -> Fault:
        unsharded = self._unsharded(overload)
        choices = self._move_databases(overload, unsharded)
        return Fault(
            kind="primary-shard",
            severity=severity,
            collection=str(unsharded.most_common(1)[0][0]),
            shard=overload.shard,
            evidence=evidence,
            cause="A collection that is not sharded lies whole on one shard, at first its database's primary "
            "shard, and the balancer never moves it.",
            remedy="Give some of the databases another primary shard." if choices else NEW_KEY,
            choices=choices,
        )

    def _move_databases(self, overload: Overload, unsharded: Counter[Namespace]) -> list[FaultChoice]:
        """Only if no database has most of it, or else the load would just move."""
        databases: Counter[str] = Counter()
        for name, amount in unsharded.items():
            databases[name.database] += amount
        if max(databases.values()) > unsharded.total() / 2 * 1.1:
            return []
        given = dict.fromkeys([overload.shard, *self.catalog.receiving], 0)
        choices: dict[str, FaultChoice] = {}
        for database, amount in databases.most_common():
            to = min(given, key=given.__getitem__)
            if self.catalog.primaries.get(database) != overload.shard:
                to = overload.shard
            given[to] += amount
            if to == overload.shard:
                continue
            flags = {"database": database, "to": to}
            for choice in primary_choices(self.client, self.catalog, "primary-shard", [database], **flags):
                if earlier := choices.get(choice.name):
                    effect = f"{earlier.effect} Likewise {database}, to {to}."
                    choices[choice.name] = FaultChoice(
                        choice.name, effect, earlier.commands + choice.commands
                    )
                else:
                    choices[choice.name] = replace(choice, effect=f"For {database}, to {to}. {choice.effect}")
        return list(choices.values())
