"""The sample in one key's order, and which shard holds each part of that order. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardlab.advisor.model.chance import shares_of
from shardlab.advisor.model.survey import LOWEST, Column, Integers, Shares
from shardlab.common.connections import Document
from shardlab.keys.cuts import even_cuts
from shardlab.keys.shard_key import ShardKey

Points = NDArray[np.bytes_]  # Places in a key's order: a rank for each field, packed so that they sort.


def packed(ranks: Integers) -> Points:
    """Each row of ranks as one string of bytes. With four big-endian bytes a rank, they sort as rows do."""
    found: Points = np.ascontiguousarray(ranks - LOWEST, ">u4").view(f"S{4 * ranks.shape[1]}").ravel()
    return found


@dataclass(frozen=True)
class Layout:
    starts: Integers  # A row of ranks for each range but the first.
    owners: Integers  # The shard of each range.
    shards: int

    @classmethod
    def in_turn(cls, starts: Integers, shards: int) -> "Layout":
        return cls(starts, np.arange(len(starts) + 1) % shards, shards)

    @property
    def even(self) -> Shares:
        """An equal share for each shard that has a range."""
        range_counts = self._before[-1]
        return np.array(np.sign(range_counts) / np.count_nonzero(range_counts))

    def shard_of(self, points: Points) -> Integers:
        return self.owners[self._range_of(points)]

    def reached(self, low: Points, high: Points) -> NDArray[np.bool_]:
        """For each span, with both its ends, whether it meets each shard."""
        met: NDArray[np.bool_] = self._before[self._range_of(high) + 1] > self._before[self._range_of(low)]
        return met

    def _range_of(self, points: Points) -> Integers:
        return self._starts.searchsorted(points, side="right")

    @cached_property
    def _starts(self) -> Points:
        return packed(self.starts)

    @cached_property
    def _before(self) -> Integers:
        """How many ranges each shard has before each range."""
        owned = np.eye(self.shards, dtype=np.int64)[self.owners]
        return np.concatenate([np.zeros((1, self.shards), np.int64), owned.cumsum(axis=0)])


class KeyOrder:
    """The key's distinct values are numbered in order. The first `history` documents are there already."""

    def __init__(self, key: ShardKey, columns: Mapping[str, Column], sizes: Integers, history: int) -> None:
        self.key, self.history, self.sizes = key, history, sizes
        self.columns = [columns[field] for field in key.fields]
        self.parts = [column.of(kind) for column, (_, kind) in zip(self.columns, key.parts, strict=True)]
        codes = combined(self.parts)
        self.places = np.argsort(codes).astype(np.int32)  # Of the documents, in key order.
        is_start = np.diff(codes[self.places], prepend=-1) != 0
        self.starts = np.flatnonzero(is_start).astype(np.int32)  # Of each value, within `places`.
        self.counts = np.diff(self.starts, append=len(codes)).astype(np.int32)
        self.value_of = np.empty_like(self.places)  # Of each document.
        self.value_of[self.places] = np.cumsum(is_start) - 1
        self.history_bytes = np.bincount(self.value_of[:history], sizes[:history], len(self.starts))
        self.ranks = np.stack([part[self.places[self.starts]] for part in self.parts], axis=1)  # By value.
        self.points = packed(self.ranks)
        self._layouts: dict[int, Layout] = {}
        # How many documents and bytes come before each value. One more entry, at the end, has the totals.
        self._documents = np.append(self.starts, len(codes))
        self._bytes = np.concatenate([[0], np.cumsum(sizes[self.places])])[self._documents]

    def __len__(self) -> int:
        return len(self.places)

    def cuts(self, shards: int, within: slice = slice(0, None)) -> Integers:
        """The values at which the second and later shards begin, had only the history been known."""
        known = within.start + np.flatnonzero(self.history_bytes[within] > 0)
        before = np.concatenate([[0], np.cumsum(self.history_bytes[known])])
        cuts: Integers = known[np.array(even_cuts(before.data, shards), np.int64)]
        return cuts

    def earlier_layout(self, shards: int) -> Layout:
        """The layout that the history alone gives. One that knew the fresh writes would flatter the key."""
        return Layout.in_turn(self.ranks[self.cuts(shards)], shards)

    def layout(self, shards: int) -> Layout:
        """One range for each shard, of equal size. A cut takes no more of the key's fields than it needs."""
        if shards in self._layouts:
            return self._layouts[shards]
        for length in range(1, len(self.parts) + 1):
            firsts = np.flatnonzero(self._differs_at < length)
            before = self._bytes[np.append(firsts, len(self.ranks))]
            cuts = np.array(even_cuts(before.data, shards), np.int64)
            held = np.diff(before[[0, *cuts, -1]]).astype(float)
            even = np.full(shards, 1 / shards)
            if len(held) == shards and np.ptp(shares_of(held, len(self), even)) == 0:  # Even, but for luck.
                break
        starts = self.ranks[firsts[cuts]]
        starts[:, length:] = LOWEST
        self._layouts[shards] = Layout.in_turn(starts, shards)
        return self._layouts[shards]

    @cached_property
    def _differs_at(self) -> Integers:
        """For each value, the first of the key's fields in which it differs from the value before it."""
        return np.array((np.diff(self.ranks, axis=0, prepend=LOWEST) != 0).argmax(axis=1), np.int8)

    def storage(self, layout: Layout) -> Shares:
        """Each shard's share of the bytes."""
        edges = [0, *self.points.searchsorted(packed(layout.starts)), len(self.points)]
        held = np.bincount(layout.owners, np.diff(self._bytes[edges]), layout.shards).astype(float)
        return shares_of(held, len(self), layout.even)

    def documents_within(self, low: Points, high: Points) -> Integers:
        below, above = self.points.searchsorted(low), self.points.searchsorted(high, side="right")
        return np.array(self._documents[above] - self._documents[below])

    def bounds(self, values: Integers) -> list[Document]:
        """As chunks' bounds are written: a hashed field's part is the hash."""
        return [
            {
                column.name: column.value_at(rank, hashed=column.name == self.key.hashed_field)
                for column, rank in zip(self.columns, row, strict=True)
            }
            for row in self.ranks[values]
        ]

    def ranks_of(self, bounds: Sequence[Document]) -> Integers:
        """The reverse of `bounds`: a row of ranks for each bound. It may leave out the key's last fields."""
        rows = [
            [
                column.rank_of(bound[column.name], hashed=column.name == self.key.hashed_field)
                if column.name in bound
                else LOWEST
                for column in self.columns
            ]
            for bound in bounds
        ]
        return np.array(rows, np.int64).reshape(len(bounds), len(self.columns))

    def values_within(self, lower: Document, upper: Document) -> slice:
        return slice(*self.points.searchsorted(packed(self.ranks_of([lower, upper]))).tolist())


def combined(parts: Sequence[Integers]) -> Integers:
    """One number for each document, which sorts as its ranks do field by field."""
    codes: Integers = parts[0].astype(np.int64)
    for part in parts[1:]:
        width = int(part.max()) + 1
        if (int(codes.max()) + 1) * width >= 2**63:
            codes = np.unique(codes, return_inverse=True)[1]  # Numbers without gaps, which will not overflow.
        codes = codes * width + part
    return codes
