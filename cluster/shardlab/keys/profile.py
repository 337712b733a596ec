"""What a key's values are like, and the thresholds by which `shard` and the advisor judge them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from random import Random
from typing import Any, Literal

from msgspec import Struct

Trend = Literal["rises", "falls"]

_PAIRS = 2000
_CLEAR = 20  # A trend has so many steps one way for each step the other way.
TOO_FEW_VALUES, FEW_VALUES = 20, 100
DOMINANT_SHARE = 0.2
_NAMES_A_TIME = re.compile(
    r"(?i:(^|[._])(ts|time|timestamp|date|created|at))$|[a-z](At|Time|Timestamp|Date)$"
)


class KeyProfile(Struct, frozen=True, kw_only=True):
    """The key's values as the server orders them: after hashing, for a hashed field."""

    cardinality: int
    unhashed_cardinality: int  # Greater than `cardinality` when values collide under the hash.
    top_value: str
    top_share: float  # Of all documents, from 0 to 1.
    top_bytes: int
    monotonicity: float  # Rank correlation of key order with arrival order, from -1 to 1.
    trend: Trend | None = None
    write_points: int  # Separate places in the key's order at which fresh writes land.
    missing_share: float  # Documents in which a field of the key is absent or null.


def profile_of(
    places: Sequence[int],
    values: Sequence[int],
    sizes: Sequence[int],
    missing: Sequence[int],
    history: int,
    spell: Callable[[int], str],
) -> KeyProfile:
    """Each holds an entry for each document, in arrival order. The first `history` were there already.

    `places` sort as the key does, and `values` are equal where its values are before any hash.
    `missing` is true where a field of the key is. `spell` gives the key of the nth document.
    """
    import numpy as np  # Slow to load, and most commands never get here.

    _, place_of, counts = np.unique(places, return_inverse=True, return_counts=True)
    _, value_of, value_counts = np.unique(values, return_inverse=True, return_counts=True)
    first_top = int(value_counts[value_of].argmax())
    is_top = value_of == value_of[first_top]
    ranks = (np.cumsum(counts) - counts / 2)[place_of]  # Equal values share their mean rank.
    rising = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] if len(counts) > 1 else 0
    is_old, is_fresh = (
        np.bincount(part, minlength=len(counts)) > 0 for part in np.split(place_of, [history])
    )
    follows_old = np.concatenate([[True], is_old[:-1]])
    return KeyProfile(
        cardinality=len(counts),
        unhashed_cardinality=len(value_counts),
        top_value=spell(first_top),
        top_share=float(is_top.mean()),
        top_bytes=int(np.asarray(sizes)[is_top].sum()),
        monotonicity=round(float(rising), 4),
        trend=trend(places),
        # New values in a row fall into one gap between old ones.
        write_points=int((is_fresh & (is_old | follows_old)).sum()),
        missing_share=float(np.mean(missing)),
    )


def trend(values: Sequence[Any]) -> Trend | None:
    """Whether values rise or fall as documents arrive. They must be in arrival order, and comparable.

    It looks at random pairs that lie far apart. Those are in order even if some documents arrive late, and
    they fall in with no cycle, such as that of devices that report in turn.
    """
    return trend_of_pairs((values[first], values[second]) for first, second in _far_pairs(len(values)))


@lru_cache(8)
def _far_pairs(count: int) -> list[list[int]]:
    random = Random(0)
    pairs = (sorted(random.choices(range(count), k=2)) for _ in range(min(_PAIRS, 4 * count)))
    return [pair for pair in pairs if pair[1] - pair[0] >= count / _CLEAR]


def trend_of_pairs(pairs: Iterable[tuple[Any, Any]]) -> Trend | None:
    """For values of which only some orders are known. Each pair has the earlier one first."""
    steps = Counter(bool(later > earlier) for earlier, later in pairs if later != earlier)
    up, down = steps[True], steps[False]
    if max(up, down) < _CLEAR * max(1, min(up, down)):
        return None
    return "rises" if up > down else "falls"


def scarcity(values: int, documents: int) -> Literal["problem", "warning"] | None:
    """How much it matters that a key has so few values. They count as few only once they repeat."""
    if values < TOO_FEW_VALUES and documents >= 2 * values:
        return "problem"
    return "warning" if values < FEW_VALUES and documents >= 10 * values else None


def names_a_time(field: str) -> bool:
    return _NAMES_A_TIME.search(field) is not None
