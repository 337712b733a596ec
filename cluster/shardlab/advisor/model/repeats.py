"""How many things a workload asks for, judged by the repeats among a fair sample of its requests. Pure."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate
from statistics import fmean


def fewest_to_keep(asked: Sequence[Hashable], missed: float) -> float:
    """A cache with fewer things than this would miss more than the share `missed` of the requests.

    `asked` has what each sampled request asked for, in the order of time. Say that of 1,000 requests, 800
    ask for something that comes up once, and the rest for 100 things that come up twice. Then the next
    request is for something unseen 8 times in 10 (Good and Turing), and there are at least
    800² / (2 * 100) = 3,200 such things (Chao). A cache that is to serve half of those requests needs a
    quarter of them, however uneven their popularity is.
    """
    counts = Counter(asked)
    served = accumulate(sorted(counts.values(), reverse=True))
    seen = sum(total <= (1 - missed) * len(asked) for total in served)
    how_many = Counter(counts.values())
    once, twice = how_many[1], how_many[2]
    twice_at_most = twice + 2 * math.sqrt(twice) + 3  # Luck may have given too few.
    unseen = max(0, once - missed * len(asked)) ** 2 / (2 * twice_at_most)
    return (seen + unseen) * _lasting(asked, counts)


def unseen_share(asked: Sequence[Hashable]) -> float:
    """At most this share of all requests is for something that the sample lacks."""
    once = sum(count == 1 for count in Counter(asked).values())
    return (once + 2 * math.sqrt(once) + 3) / max(1, len(asked))


def _lasting(asked: Sequence[Hashable], counts: Counter[Hashable]) -> float:
    """For what part of the log a thing stays in demand. A session that lasts an hour of a day gives 1/24.

    If it always does, then the first and the last of its k requests lie (k - 1) / (k + 1) of the log apart.
    """
    last = {thing: place for place, thing in enumerate(asked)}
    first = {thing: place for place, thing in reversed(list(enumerate(asked)))}
    lives = [
        (last[thing] - first[thing]) / len(asked) * (count + 1) / (count - 1)
        for thing, count in counts.items()
        if count > 1
    ]
    return min(1, fmean(lives)) if lives else 1
