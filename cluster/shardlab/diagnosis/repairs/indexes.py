"""index-differs: making an index the same on every shard. A shard that has it right is never touched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document
from shardlab.diagnosis.checks.indexes import DROP, index_choices
from shardlab.diagnosis.reading.indexes import (
    STAND_IN,
    IndexForm,
    SpreadIndex,
    as_listed,
    lacks_key_index,
    read_indexes,
)
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, Undecided, refused
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import Index
from shardlab.progress import Progress
from shardlab.sharding.catalog import ShardedCollection
from shardlab.sharding.chunks import holders
from shardlab.sharding.steps.step import PlanStep

_INDEX_NOT_FOUND, _OPTIONS_CONFLICT, _DUPLICATE_KEY = 27, 85, 11000


def index_steps(job: RepairJob) -> list[PlanStep]:
    sharded, named = job.sharded(), job.request.index
    repair = _IndexRepair(job, sharded)
    indexes = repair.read()
    if named and not any(named in index.names for index in indexes) and job.request.choice != DROP:
        raise refused(f"No shard has an index {named} on {job.namespace}.")
    stand_ins = [index for index in indexes if index.name.endswith(STAND_IN)]
    uneven = [
        index
        for index in indexes
        if not index.is_even and index not in stand_ins and named in (None, *index.names)
    ]
    doubtful = [index for index in uneven if not index.has_one_reading]
    if len(doubtful) > 1 and job.request.choice is None:
        raise Undecided(
            [choice for index in doubtful for choice in index_choices(job.client, sharded, index)]
        )
    if len(uneven) > 1 and job.request.choice and len(doubtful) != 1:
        raise refused(f"Name the index with --index: {', '.join(index.name for index in uneven)}.")
    steps = list(repair.key_index(indexes)) if named is None and lacks_key_index(indexes, sharded.key) else []
    for index in uneven:
        is_chosen = index in doubtful or (job.request.choice is not None and len(uneven) == 1)
        steps += repair.as_chosen(index) if is_chosen else repair.like(index, index.forms[0])
    # A stand-in that a killed run left may be all that keeps values unique, until its index is even again.
    waiting = {name for index in indexes if not index.is_even and index not in uneven for name in index.names}
    for index in stand_ins:
        if (own := index.name.removesuffix(STAND_IN)) in waiting and named == index.name:
            raise refused(f"{index.name} stands in for {own}. Repair that index, which drops this one too.")
        if own not in waiting:
            steps.append(repair.drop([index.name]))
    return steps


@dataclass
class _IndexRepair:
    job: RepairJob
    sharded: ShardedCollection

    def read(self) -> list[SpreadIndex]:
        name = self.sharded.namespace
        return read_indexes(self.job.client, name, set(holders(self.job.client, name)))

    def key_index(self, indexes: Sequence[SpreadIndex]) -> Iterator[PlanStep]:
        key = self.sharded.key
        for index in indexes:
            if (hidden := index.forms[0].index).parts == key.parts and hidden.is_plain:
                yield self._change(index.name, {"hidden": False})
                return
        name = Index(key.parts).name
        name += "_shard_key" if any(name in index.names for index in indexes) else ""
        yield self._build(Index(key.parts, self.sharded.unique, given_name=name).spec())

    def as_chosen(self, index: SpreadIndex) -> Iterator[PlanStep]:
        # Any shard names its form, since the one that was printed first may have changed meanwhile.
        forms = {f"keep-{shard}": form for form in index.forms for shard in form.shards}
        choice = self.job.request.choice
        if choice not in forms:
            choice = self.job.choose(index_choices(self.job.client, self.sharded, index))
        if choice == DROP:
            yield self.drop(sorted(index.names))
        else:
            yield from self.like(index, forms[choice])

    def like(self, index: SpreadIndex, wanted: IndexForm) -> Iterator[PlanStep]:
        in_place = {"hidden"}
        # collMod can neither remove a TTL, nor change one of a sharded time series.
        if "expireAfterSeconds" in wanted.spec and not self.sharded.time_series:
            in_place.add("expireAfterSeconds")
        changes: Document = {}
        for form in index.forms:
            differences = form.differences(wanted)
            if differences <= in_place:
                changes |= {option: wanted.spec.get(option, False) for option in sorted(differences)}
            else:
                yield from (self._rebuild(shard, form, wanted) for shard in form.shards)
        if index.lacking:
            yield self._build(wanted.spec)
        if changes:
            yield self._change(wanted.index.name, changes)

    def drop(self, names: list[str]) -> PlanStep:
        self.job.needs(self.sharded.namespace, "dropIndex")

        def drop(client: Client, progress: Progress) -> None:
            for name in names:
                self._drop(client, name)
            self.job.counts["indexes_dropped"] += 1

        return PlanStep(self.sharded.namespace, f"drop the index {' and '.join(names)} on every shard", drop)

    def _build(self, spec: Document) -> PlanStep:
        self.job.needs(self.sharded.namespace, "createIndex")

        def build(client: Client, progress: Progress) -> None:
            progress.say(f"Building the index {spec['name']}")
            try:
                self._create(client, spec)
            except OperationFailure as error:
                # A shard that has it with other options objects, but those that lack it still build it.
                is_everywhere = any(
                    spec["name"] in index.names and not index.lacking for index in self.read()
                )
                if error.code != _OPTIONS_CONFLICT or not is_everywhere:
                    raise
            self.job.counts["indexes_built"] += 1

        what = f"build the index {spec['name']} where it is missing"
        return PlanStep(self.sharded.namespace, what, build, is_long=True)

    def _change(self, name: str, changes: Document) -> PlanStep:
        namespace = self.sharded.namespace
        self.job.needs(namespace, "collMod")

        def change(client: Client, progress: Progress) -> None:
            client[namespace.database].command(
                "collMod", namespace.collection, index={"name": name} | changes
            )
            self.job.counts["indexes_changed"] += 1

        settings = ", ".join(f"{option} to {str(value).lower()}" for option, value in changes.items())
        return PlanStep(namespace, f"set {settings} for the index {name} on every shard", change)

    def _rebuild(self, shard: str, old: IndexForm, wanted: IndexForm) -> PlanStep:
        """On the shard itself, since mongos would drop the index on the good shards too."""
        direct, namespace = self.job.shards.primary(shard), self.sharded.namespace
        self.job.needs_direct(shard, namespace, "createIndex", "dropIndex")
        stand_in = _stand_in(wanted) if wanted.index.unique or old.index.supports(self.sharded.key) else None

        def rebuild(client: Client, progress: Progress) -> None:
            progress.say(f"Rebuilding the index {wanted.index.name} on {shard}")
            if stand_in:
                self._create(direct, stand_in)
            self._drop(direct, old.index.name)
            self._create(direct, wanted.spec)
            if stand_in:
                self._drop(direct, stand_in["name"])
            self.job.counts["indexes_rebuilt"] += 1

        what = f"rebuild the index {old.index.name} on {shard} as it is on {wanted.shards[0]}"
        return PlanStep(namespace, what, rebuild, is_long=True)

    def _create(self, client: Client, spec: Document) -> None:
        name = self.sharded.namespace
        indexes = [as_listed(spec, is_series=self.sharded.time_series)]
        try:
            client[name.database].command(
                "createIndexes", name.collection, indexes=indexes, writeConcern=MAJORITY
            )
        except OperationFailure as error:
            if error.code != _DUPLICATE_KEY:
                raise
            raise ShardlabError(
                "Some documents repeat a value, so it cannot be unique. Mend those first."
            ) from None

    def _drop(self, client: Client, index: str) -> None:
        name = self.sharded.namespace
        client[name.database].command(
            "dropIndexes",
            name.collection,
            index=index,
            writeConcern=MAJORITY,
            allowable_errors=[_INDEX_NOT_FOUND],
        )


def _stand_in(wanted: IndexForm) -> Document:
    """With one more field, which no document has, it can exist beside both forms and enforces the same."""
    spec = {
        name: value for name, value in wanted.spec.items() if name not in ("hidden", "expireAfterSeconds")
    }
    return spec | {"key": spec["key"] | {STAND_IN: 1}, "name": spec["name"] + STAND_IN}
