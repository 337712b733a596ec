"""One shard that has most of the work, or most of the data through collections that are not sharded."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardlab.common.connections import Client, Namespace
from shardlab.common.hints import hint
from shardlab.common.wording import size
from shardlab.diagnosis.checks.rising import hashing_remedy
from shardlab.diagnosis.modelling import ModelledWork
from shardlab.diagnosis.reading.activity import Rates, RecentWork, by_shard
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.results import Fault, Severity
from shardlab.diagnosis.scripts import script
from shardlab.diagnosis.subject import LOPSIDED, ExaminedCollection
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import MB, THRESHOLD_IN_CHUNKS
from shardlab.sharding.schemas import read_schema

# An amount of data or of work, by collection and then by shard.
Amounts = Mapping[Namespace, Mapping[str, float]]

# Under both of these, a shard that has all the work is still far from its limit.
_LOADED_OPERATIONS, _LOADED_BUSY = 100, 0.25
_MOST_COMMANDS = 5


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
        totals = {shard: sum(each.get(shard, 0) for each in amounts.values()) for shard in shards}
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
        is_steady = len(overloads) > 1 and len({each and each.shard for each in overloads}) == 1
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
        busy = {name: {shard: rate.busy for shard, rate in each.items()} for name, each in rates.items()}
        if not (overload := Overload.find(busy, shards)) or (rate := by_shard(rates)[overload.shard]).is_idle:
            return None
        # A few slow operations can make a light load look lopsided, so then the counts must agree.
        counts = {
            name: {shard: rate.operations for shard, rate in each.items()} for name, each in rates.items()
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
        cause, remedy, commands = self._why_hot(self.sharded[name], overload.shard)
        return Fault(
            kind="hot-shard",
            severity=severity,
            collection=str(name),
            shard=overload.shard,
            evidence=evidence,
            cause=cause,
            remedy=remedy,
            commands=commands,
        )

    def _why_hot(self, collection: ExaminedCollection, shard: str) -> tuple[str, str, list[str]]:
        for fault in self.found:
            explains = fault.kind in ("zone-pinned", "jumbo", "below-threshold") or (
                fault.kind == "rising-key" and fault.severity != "note"
            )
            if explains and (fault.collection, fault.shard) == (collection.name, shard):
                return (
                    f"It follows from the {fault.kind} finding. {fault.cause}",
                    "Cure that one.",
                    fault.commands,
                )
        if collection.is_uneven and collection.fullest == shard:
            wait = hint("balancer wait", collection=collection.name)
            return (
                f"The work goes where the data is: {collection.spread}",
                "Have the balancer spread it.",
                [wait],
            )
        if collection.key.starts_hashed:
            return (
                f"The operations ask for a few values of {collection.key}, and each value "
                "lives on one shard.",
                "Cache those documents, or choose a key that divides them: `plan` with your "
                "workload finds one.",
                [],
            )
        remedy, commands = hashing_remedy(collection, 0)
        return (
            f"The operations ask for one part of the range of {collection.key}, which lies on {shard}. The "
            "balancer evens out data, and never work.",
            f"{remedy} Hashing does not help if they all ask for one value.",
            commands,
        )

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
        if unsharded.total() < self._threshold_bytes:
            yield self._primary_shard(overload, evidence, "note")
        else:
            is_lopsided = Overload.find(self.bytes, self.catalog.receiving)
            yield self._primary_shard(overload, evidence, "problem" if is_lopsided else "warning")

    @property
    def _threshold_bytes(self) -> int:
        """The balancer's own measure of a difference that matters."""
        return THRESHOLD_IN_CHUNKS * self.catalog.balancer.chunk_size_mb * MB

    def _unsharded(self, overload: Overload) -> Counter[Namespace]:
        return Counter({name: amount for name, amount in overload.excess.items() if name not in self.sharded})

    def _primary_shard(self, overload: Overload, evidence: str, severity: Severity) -> Fault:
        unsharded = self._unsharded(overload)
        remedy, commands = self._move_databases(overload, unsharded) or self._shard_largest(unsharded)
        return Fault(
            kind="primary-shard",
            severity=severity,
            collection=str(unsharded.most_common(1)[0][0]),
            shard=overload.shard,
            evidence=evidence,
            cause="A collection that is not sharded lies whole on one shard, at first its database's primary "
            "shard, and the balancer never moves it.",
            remedy=remedy,
            commands=commands,
        )

    def _move_databases(
        self, overload: Overload, unsharded: Counter[Namespace]
    ) -> tuple[str, list[str]] | None:
        """Only if no database has most of it, or else the load would just move."""
        databases: Counter[str] = Counter()
        for name, amount in unsharded.items():
            databases[name.database] += amount
        if max(databases.values()) > unsharded.total() / 2 * 1.1:
            return None
        given = dict.fromkeys([overload.shard, *self.catalog.receiving], 0)
        moves = []
        for database, amount in databases.most_common():
            to = min(given, key=given.__getitem__)
            if self.catalog.primaries.get(database) != overload.shard:
                to = overload.shard
            given[to] += amount
            if to != overload.shard:
                moves.append(f"client.admin.command('movePrimary', {database!r}, to={to!r})")
        remedy = "Give some of the databases another primary shard. Stop their writes while they are copied."
        return (remedy, [script(*moves)]) if moves else None

    def _shard_largest(self, unsharded: Counter[Namespace]) -> tuple[str, list[str]]:
        commands, left = [], unsharded.total()
        for name, amount in unsharded.most_common(_MOST_COMMANDS):
            if left < unsharded.total() / 10:
                break
            left -= amount
            if (schema := read_schema(self.client, name)) and not schema.unseen:
                unique = schema.binding_indexes
                key = ShardKey(((unique[0].fields[0] if unique else schema.meta_field or "_id", "hashed"),))
                if schema.obstacles(key):
                    continue
                if sum(self.bytes.get(name, {}).values()) < self._threshold_bytes:
                    commands.append(hint("shard", collection=name, key=key, presplit=True))
                else:
                    commands += [
                        hint("shard", collection=name, key=key),
                        hint("balancer wait", collection=name),
                    ]
        moving = ", or move it with moveCollection" if self.catalog.version >= (8, 0) else ""
        return (
            f"Shard it{moving}. The key below spreads the data, but a query without it goes to every shard: "
            "`plan` with your workload finds the best key.",
            commands,
        )
