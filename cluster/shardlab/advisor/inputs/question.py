"""The experiment that `compare` runs on the user's own data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from shardlab.advisor.inputs.experiment import (
    MAX_OPERATIONS,
    Experiment,
    RealCollection,
    check_keys,
    named_keys,
)
from shardlab.advisor.inputs.goal import Goal
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.common.connections import Namespace
from shardlab.common.wording import counted, did_you_mean
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.workload.joins import Schemas, on_collections
from shardlab.workload.operation import Shape, Workload

DATABASE = "shardlab_compare"
Spelling = str | Mapping[str, Any]
_MOST_LOGGED_SHAPES = 200


@dataclass(frozen=True)
class Question:
    """What `compare` was asked, checked before any data is read."""

    goal: Goal
    indexes: list[Index]
    seed: int
    notes: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        keys: Sequence[Spelling],
        queries: Sequence[Spelling],
        indexes: Sequence[Spelling],
        goal: Goal,
        seed: int,
    ) -> "Question":
        if len(queries) > MAX_OPERATIONS:
            raise ShardlabError(f"{len(queries)} queries are too many: one run takes {MAX_OPERATIONS}.")
        check_keys(parsed := [*map(ShardKey.parse, keys)])
        return cls(
            replace(goal, keys=parsed, shapes=[*map(parse_query, queries)]),
            [*map(Index.parse, indexes)],
            seed,
        )

    def with_workload(
        self, workload: Workload, source: Namespace | Path, schemas: Schemas, progress: Progress
    ) -> "Question":
        """Add what a log holds for the collection. A --query's weight then counts as so many operations."""
        reached = [
            [part.collection for part in on_collections(each.examples[0], schemas)]
            for each in workload.shapes
        ]
        name = _logged_name(list(dict.fromkeys(chain.from_iterable(reached))), source)
        shapes = [shape for shape, own in zip(workload.shapes, reached, strict=True) if name in own]
        operations = counted(round(_count(shapes)), "operation")
        notes = [f"The workload holds {operations} on {name}, in {counted(len(shapes), 'shape')}."]
        if rare := shapes[_MOST_LOGGED_SHAPES:]:
            notes.append(
                f"The {len(rare):,} rarest shapes, {_count(rare) / _count(shapes):.1%} of it, were left out."
            )
        for warning in workload.warnings:
            progress.warn(warning)
        shapes = [*self.goal.shapes, *shapes[:_MOST_LOGGED_SHAPES]]
        goal = replace(self.goal, collection=name, shapes=shapes, schemas=schemas)
        return replace(self, goal=goal, notes=(*notes, *workload.warnings))

    def experiment(self, destination: RealCollection) -> Experiment:
        keys, notes = list(self.goal.keys), list(self.notes)
        if not keys:
            notes.append(
                "No --key was given, so the keys were proposed by a search of the fields and queries."
            )
        elif destination.current_key and destination.current_key not in keys:
            keys = [destination.current_key, *keys]
        if copied := [index for index in destination.schema.all_indexes if not index.is_id]:
            notes.append(f"Indexes copied from the source: {'; '.join(map(str, copied))}.")
        return Experiment(
            title=destination.file.name if destination.file else str(destination.namespace),
            owner="compare",
            database=DATABASE,
            keys=named_keys(keys),
            goal=self.goal,
            destination=destination,
            indexes=self.indexes,
            notes=notes,
            seed=self.seed,
        )


def source_namespace(text: str) -> Namespace:
    namespace = Namespace.parse(text)
    if namespace.database == DATABASE:
        raise ShardlabError(
            f"{namespace} is in compare's own database, which each run replaces. Name the original data."
        )
    return namespace


def _count(shapes: list[Shape]) -> float:
    return sum(shape.count for shape in shapes)


def _logged_name(logged: list[str], source: Namespace | Path) -> str:
    """A file stands for the collection that it is named after, or else for the only one in the workload."""
    listing = f"It has operations on {', '.join(logged[:10])}." if logged else "It has none at all."
    if isinstance(source, Namespace):
        if str(source) in logged:
            return str(source)
        raise ShardlabError(
            f"--workload has no operation on {source}.{did_you_mean(str(source), logged)} {listing}"
        )
    whole = [
        name
        for name in logged
        if f"{source.parent.name}.{source.name}".startswith(f"{name}.") or source.name.startswith(f"{name}.")
    ]
    by_collection = [name for name in logged if source.name.startswith(f"{name.partition('.')[2]}.")]
    if len(matches := whole or by_collection or logged) == 1:
        return matches[0]
    raise ShardlabError(
        f"--workload does not tell which collection {source.name} holds. {listing} "
        "Name the file after it, as in DATABASE.COLLECTION.json."
    )
