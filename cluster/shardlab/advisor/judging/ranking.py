"""The one way in which keys, and whole designs, are ranked. Pure."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from shardlab.keys.shard_key import ShardKey

ABOUT_EQUAL = 1.04  # Well within the tenth by which two runs of the same requests differ.
WORTH_A_COPY = 1.25  # Resharding copies a whole collection. Less could be had from a fifth shard.

_Option = TypeVar("_Option")


class Score(NamedTuple):
    """Limits are not traded against speed-up. The worst kind comes first."""

    speedup: float
    refusals: int = 0  # Operations fail.
    overflow: int = 0  # One shard cannot hold its data.
    limits: int = 0  # Any other, such as a jumbo chunk.

    @property
    def order(self) -> tuple[float, ...]:
        """Lower is better."""
        return *self[1:], -self.speedup

    def is_near(self, best: "Score", within: float = ABOUT_EQUAL) -> bool:
        return self._replace(speedup=self.speedup * within).order <= best.order


def tolerance(key: ShardKey | None, present: ShardKey | None) -> float:
    """How much worse than the best it may be: to keep a key, or to refine it, copies nothing."""
    return WORTH_A_COPY if key and present and (key == present or key.extends(present)) else ABOUT_EQUAL


def first_near(
    simplest_first: Iterable[_Option],
    score: Callable[[_Option], Score],
    within: Callable[[_Option], float],
    best: Score,
) -> _Option | None:
    return next((each for each in simplest_first if score(each).is_near(best, within(each))), None)
