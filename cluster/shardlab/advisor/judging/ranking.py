"""The one way in which keys, and whole designs, are ranked. Pure."""

from collections.abc import Callable, Iterable, Mapping
from statistics import geometric_mean
from typing import NamedTuple, TypeVar

from shardlab.advisor.inputs.goal import MOST_SHARDS
from shardlab.keys.shard_key import ShardKey

NOISE = 1.1  # Two measurements of the same requests differ by about a tenth.
ABOUT_EQUAL = 1.04  # Speed-ups this close count as a tie, since no measurement could tell them apart.
# Resharding copies a whole collection, so it must gain as much as a fifth shard adds to four.
WORTH_A_COPY = 1.25
SCALE = (2, 4, 8, 16, 32, MOST_SHARDS)  # The numbers of shards for which a result gives the speed-up.
# A key is poor with less than this part of the gain that could be had. On 2 shards that is a speed-up below
# 1.3, where one shard has over three times the other's work.
_POOR = 0.3

Option = TypeVar("Option")


class Score(NamedTuple):
    """Limits are not traded against gain. The worst kind of limit comes first."""

    gain: float  # See `lasting_gain`.
    refusals: int = 0  # Operations fail.
    overflow: int = 0  # One shard cannot hold its data.
    limits: int = 0  # Any other, such as a jumbo chunk.

    @property
    def broken(self) -> tuple[int, int, int]:
        return self.refusals, self.overflow, self.limits

    @property
    def order(self) -> tuple[float, ...]:
        """Lower is better."""
        return *self.broken, -self.gain

    def is_near(self, best: "Score", within: float = ABOUT_EQUAL) -> bool:
        return self._replace(gain=self.gain * within).order <= best.order


def lifetime(shards: int) -> tuple[int, ...]:
    """A key is kept for years, so it is judged on half, all and four times the planned number of shards."""
    return tuple(dict.fromkeys([max(2, shards // 2), shards, min(MOST_SHARDS, 4 * shards)]))


def lasting_gain(speedups: Mapping[int, float], shards: int) -> float:
    """The mean speed-up over a key's `lifetime`, in which the planned number of shards counts twice."""
    return geometric_mean([*speedups.values(), speedups[shards]])


def tolerance(key: ShardKey | None, present: ShardKey | None) -> float:
    """How much worse than the best it may be. To keep a key, or to refine it, copies nothing."""
    return WORTH_A_COPY if key and present and (key == present or key.extends(present)) else ABOUT_EQUAL


def first_near(
    simplest_first: Iterable[Option],
    score: Callable[[Option], Score],
    within: Callable[[Option], float],
    best: Score,
) -> Option | None:
    """The simplest option whose score is within its tolerance of the best."""
    return next((option for option in simplest_first if score(option).is_near(best, within(option))), None)


def is_poor(speedup: float, attainable: float) -> bool:
    return speedup - 1 < _POOR * (attainable - 1) and speedup * WORTH_A_COPY < attainable


def useful_shards(speedups: Mapping[int, float]) -> int:
    """The fewest shards that come so near to the best speed-up that more would not be worth their cost."""
    curve = {1: 1.0, **speedups}
    return min(shards for shards, speedup in curve.items() if speedup * WORTH_A_COPY > max(curve.values()))
