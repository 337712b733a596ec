"""Work on each shard, in microseconds of CPU time over the whole workload. Pure.

`Work` has a row for each kind of operation, to explain a result. `Load` is only its sums, which add up
over collections, so that a search can change one collection without counting the others again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardlab.advisor.model.chance import without_chance
from shardlab.advisor.model.inserts import Inserts
from shardlab.advisor.model.survey import Shares

Rows = slice | list[int]
ALL_ROWS = slice(None)


@dataclass(frozen=True, slots=True)
class Load:
    seen: Shares  # By shard, as the examples fell.
    expected: Shares  # By shard, had the examples fallen as the data lies.
    variance: float  # Of one shard's figure in `seen`.
    skew: float  # Its third moment, which is large where a few examples stand for much work.
    roaming: float  # Work that is on one shard at a time, such as inserts under a rising key.
    ordering: float  # What ordered batches add. See `Work.ordering`.

    @classmethod
    def none(cls, shards: int) -> "Load":
        return cls(np.zeros(shards), np.zeros(shards), 0, 0, 0, 0)

    def __add__(self, other: "Load") -> "Load":
        return Load(
            self.seen + other.seen,
            self.expected + other.expected,
            self.variance + other.variance,
            self.skew + other.skew,
            self.roaming + other.roaming,
            self.ordering + other.ordering,
        )

    def __sub__(self, other: "Load") -> "Load":
        return Load(
            self.seen - other.seen,
            self.expected - other.expected,
            self.variance - other.variance,
            self.skew - other.skew,
            self.roaming - other.roaming,
            self.ordering - other.ordering,
        )

    @property
    def total(self) -> float:
        return float(self.seen.sum() + self.roaming + self.ordering)

    def by_shard(self) -> Shares:
        """Without the luck of the examples, at the moment when the roaming work is on the busiest shard."""
        found = without_chance(self.seen, self.expected, self.variance, self.skew)
        found = found + self.ordering / len(found)
        found[found.argmax()] += self.roaming
        return found

    def busiest(self) -> float:
        return float(self.by_shard().max())

    def unordered(self) -> "Load":
        return Load(self.seen, self.expected, self.variance, self.skew, self.roaming, 0)


@dataclass(frozen=True)
class Work:
    """`rows` and `visits` have a column for each shard. The other arrays have one figure for each row."""

    rows: Shares
    visits: Shares  # How many operations each shard gets.
    storage: Shares  # By shard: its share of the bytes.
    roaming: Shares  # Not in `rows`.
    variances: Shares  # Of one shard's figure, where only some examples gave it.
    reading: Shares  # The part of the row that is spent on reading documents, from 0 to 1.
    # mongos cuts an ordered batch wherever the shard changes, and this is what the further pieces cost.
    # `ordered: false` in the application removes it.
    ordering: Shares
    inserts: Inserts | None = None

    @classmethod
    def of_rows(cls, rows: Shares, visits: Shares, storage: Shares) -> "Work":
        """Work that is certain, stays where it is, and reads no documents."""
        roaming, variances, reading, ordering = np.zeros((4, len(rows)))
        return cls(rows, visits, storage, roaming, variances, reading, ordering)

    def times(self, factors: Sequence[float] | Shares) -> "Work":
        """Each row made dearer or cheaper by its own factor."""
        by_row = np.asarray(factors, float)
        return replace(
            self,
            rows=self.rows * by_row[:, None],
            roaming=self.roaming * by_row,
            variances=self.variances * by_row**2,
            ordering=self.ordering * by_row,
        )

    def load(self, chosen: Rows = ALL_ROWS) -> Load:
        rows, variances = self.rows[chosen], self.variances[chosen]
        is_drawn = variances > 0  # These rows come from a sample of examples, and so have luck in them.
        drawn = rows[is_drawn]
        # A row's variance over its mean is the work that one of its examples stands for.
        means = drawn.mean(axis=1) + self.roaming[chosen][is_drawn] / rows.shape[1]
        skew = (variances[is_drawn] ** 2 / means).sum()
        return Load(
            seen=rows.sum(axis=0),
            expected=rows[~is_drawn].sum(axis=0) + drawn.sum() * self.storage,
            variance=float(variances.sum()),
            skew=float(skew),
            roaming=float(self.roaming[chosen].sum()),
            ordering=float(self.ordering[chosen].sum()),
        )
