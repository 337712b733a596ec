"""The steps that bring the unsharded collections of a plan to their places. It only reads, and refuses."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.common.versions import require_version
from shardlab.common.wording import counted
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import refusal
from shardlab.progress import SILENT
from shardlab.sharding import relocating
from shardlab.sharding.catalog import copy_under_way, find_tracked, primary_shard, receiving_shards
from shardlab.sharding.chunks import holders
from shardlab.sharding.plan_file import PlanFile
from shardlab.sharding.rekeying.copy_checks import check_can_copy, check_disk
from shardlab.sharding.steps.calls import ServerCall
from shardlab.sharding.steps.laying_out import Manner
from shardlab.sharding.steps.place_matching import shards_for_places
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.steps.target import TargetCollection


@dataclass
class Relocation:
    """What one collection needs. `first` comes before it is created, and `moves` once all have been."""

    first: list[PlanStep] = field(default_factory=list)
    moves: list[PlanStep] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Places:
    client: Client
    plan: PlanFile
    targets: Mapping[str, TargetCollection]
    manner: Manner
    connect: ShardConnector | None

    def relocation(self, target: TargetCollection) -> Relocation:
        namespace, database = target.namespace, target.namespace.database
        if namespace not in self._destinations:
            return Relocation()
        found, to = Relocation(warnings=self._crowding(namespace)), self._destinations[namespace]
        if namespace == self._members(database)[0] and primary_shard(self.client, database) is None:
            send = ServerCall({"enableSharding": database, "primaryShard": to})
            what, anywhere = f"create its database on {to}", ServerCall({"enableSharding": database})
            found.first.append(PlanStep(namespace, what, send, ("enableSharding",), stand_in=anywhere))
        if self._holder(namespace) == to and not copy_under_way(self.client, namespace):
            return found
        if not self._has_move_collection:
            self._move_with_database(target, found)
        elif self._can_settle(namespace):
            found.moves.append(self._settle(namespace))
        elif self.manner.for_tests and self.connect is None:
            found.warnings.append(f"It is not moved to {to}, since that would take five minutes or more.")
        else:
            self._move_alone(target, found)
        return found

    @cached_property
    def _places(self) -> dict[Namespace, int]:
        """Lowest first. One that is sharded is not placed, since `apply` never unshards."""
        places = {
            target.namespace: place
            for name, target in self.targets.items()
            if (place := self.plan.collections[name].place) and not target.sharded
        }
        return dict(sorted(places.items(), key=lambda entry: entry[1]))

    @cached_property
    def _destinations(self) -> dict[Namespace, str]:
        if not self._places:
            return {}
        held = defaultdict[int, Counter[str]](Counter)
        for namespace, place in self._places.items():
            held[place].update(self._bytes(namespace))
        shards = shards_for_places(held, receiving_shards(self.client))
        return {namespace: shards[place] for namespace, place in self._places.items()}

    def _bytes(self, namespace: Namespace) -> dict[str, int]:
        if not self.targets[str(namespace)].has_data:
            return {}
        rows = namespace.on(self.client).aggregate([{"$collStats": {"storageStats": {}}}])
        # After an unclean stop the server's figure can be 0 for a collection that has documents.
        size = max(1, sum(int(row["storageStats"]["size"]) for row in rows))
        return dict.fromkeys(holders(self.client, namespace), size)

    def _members(self, database: str) -> list[Namespace]:
        return [namespace for namespace in self._places if namespace.database == database]

    def _holder(self, namespace: Namespace) -> str:
        """Where it is, or would be created. A missing database is created where its lowest place is."""
        present = holders(self.client, namespace)
        return present[0] if present else self._destinations[self._members(namespace.database)[0]]

    def _crowding(self, namespace: Namespace) -> list[str]:
        places, shards = len(set(self._places.values())), len(set(self._destinations.values()))
        if places == shards or self.manner.for_tests or namespace != next(iter(self._places)):
            return []
        return [
            f"The plan has {places} places and the cluster {counted(shards, 'shard')}, so some places share "
            "a shard. Apply the plan again after adding shards."
        ]

    @cached_property
    def _has_move_collection(self) -> bool:
        try:
            require_version(self.client, "unshard")  # The two commands came together.
        except ShardlabError:
            return False
        return True

    def _can_settle(self, namespace: Namespace) -> bool:
        """Settling makes writes to the database fail for a moment, so it is not for one that is in use."""
        return namespace.database in self._unused_databases and not find_tracked(self.client, namespace)

    @cached_property
    def _unused_databases(self) -> set[str]:
        databases = {namespace.database for namespace in self._places}
        if self.manner.is_lab:
            return {name for name in databases if not relocating.primary_has_data(self.client, name)}
        return {name for name in databases if not self.client[name].list_collection_names()}

    def _settle(self, namespace: Namespace) -> PlanStep:
        """The first such step of a database settles all its collections, which is quicker."""
        wanted = {member: self._destinations[member] for member in self._members(namespace.database)}
        return PlanStep(
            namespace,
            f"put it on {wanted[namespace]}",
            lambda client, progress: relocating.settle_empty(client, wanted),
            ("moveCollection",),
            database_actions=("moveChunk",),
            stand_in=lambda lab, progress: relocating.settle_empty(lab, {namespace: _other(lab, namespace)}),
        )

    def _move_alone(self, target: TargetCollection, found: Relocation) -> None:
        namespace, to = target.namespace, self._destinations[target.namespace]
        # The server goes on with the move of a run that was killed. The steps wait for it, and check then.
        if not any(copy_under_way(self.client, placed) for placed in self._places) and target.schema:
            found.warnings += check_can_copy(self.client, namespace, {to: 1}, SILENT)
        found.moves.append(
            PlanStep(
                namespace,
                f"move it to {to}",
                partial(relocating.move_collection, namespace, to, self.connect),
                ("moveCollection",),
                is_long=target.has_data or self.connect is None,
                stand_in=lambda lab, progress: relocating.try_move(lab, namespace, _other(lab, namespace)),
            )
        )

    def _move_with_database(self, target: TargetCollection, found: Relocation) -> None:
        namespace, database = target.namespace, target.namespace.database
        to = self._destinations[namespace]
        left = [
            other.namespace
            for name, other in self.targets.items()
            if other.namespace.database == database and not (other.sharded or self.plan.collections[name].key)
        ]
        if apart := [other for other in left if self._destinations.get(other) != to]:
            why = (
                f"Before MongoDB 8.0 only a whole database can move, and {namespace} is to go to {to} "
                f"without {apart[0]}."
            )
            if not self.manner.for_tests:
                raise refusal(f"{why} Upgrade, or give them the same `place`.")
            found.warnings.append(f"{why} So it stays where it is.")
            return
        if target.has_data:
            found.warnings += check_disk(self.client, namespace, {to: 1})
        if namespace != self._members(database)[0]:
            return
        carried = relocating.on_primary(self.client, database)
        if others := [str(other) for other in carried if other not in left]:
            found.warnings.append(f"These are not sharded now, and so move with it: {', '.join(others)}.")
        found.moves.append(
            PlanStep(
                namespace,
                f"move its database to {to}, while writes to its unsharded collections fail with code 319",
                ServerCall({"movePrimary": database, "to": to}, announcement=f"Moving {database} to {to}"),
                database_actions=("moveChunk",),
                is_long=relocating.primary_has_data(self.client, database),
                stand_in=lambda lab, progress: lab.admin.command(
                    "movePrimary", database, to=_other(lab, namespace)
                ),
            )
        )


def _other(lab: Client, namespace: Namespace) -> str:
    """A rehearsal's lab has other shards than the target, so it tries a move to any of them."""
    return next(shard for shard in receiving_shards(lab) if shard not in holders(lab, namespace))
