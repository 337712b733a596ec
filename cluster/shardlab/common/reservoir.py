"""A fair sample of a stream of any length, in bounded memory."""

import heapq
from random import Random
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    """Each item draws a random lot, and those with the highest stay. So samples can be cut and merged.

    Use `offer(item)`, or `if reservoir.admits(): reservoir.keep(item)` where an item is costly to make.
    """

    __slots__ = ("_floor", "_kept", "_lot", "_random", "seen", "size")

    def __init__(self, size: int, random: Random) -> None:
        self.size = size
        self.seen = 0
        self._random = random
        self._kept: list[tuple[float, int, Item]] = []  # A heap, by lot.
        self._floor = -1.0  # The highest lot that was dropped.
        self._lot = 0.0

    def __len__(self) -> int:
        return len(self._kept)

    def admits(self) -> bool:
        """Counts the next item, and tells whether to `keep` it."""
        self.seen += 1
        self._lot = self._random.random()
        return self._lot > self._floor

    def keep(self, item: Item) -> Item | None:
        """Returns the item that lost its place, which may be this one."""
        heapq.heappush(self._kept, (self._lot, self.seen, item))
        return self._drop() if len(self._kept) > self.size else None

    def offer(self, item: Item) -> None:
        if self.admits():
            self.keep(item)

    def items(self) -> list[Item]:
        """In the order in which they came."""
        return [item for _, _, item in sorted(self._kept, key=lambda kept: kept[1])]

    def shrink(self, size: int) -> None:
        self.size = size
        while len(self._kept) > size:
            self._drop()

    def merge(self, other: "Reservoir[Item]") -> None:
        """Becomes a fair sample of both streams. Their lots must not come from one seed twice."""
        self._floor = max(self._floor, other._floor)
        theirs = [(lot, self.seen + place, item) for lot, place, item in other._kept]
        self._kept = [kept for kept in self._kept + theirs if kept[0] > self._floor]
        heapq.heapify(self._kept)
        self.seen += other.seen
        self.shrink(max(self.size, other.size))

    def _drop(self) -> Item:
        self._floor, _, item = heapq.heappop(self._kept)
        return item
