"""Which shard each `place` of a plan stands for. Pure.

A place is a label, and no position: any shards will do, so long as different places get different ones.
"""

from collections import Counter
from collections.abc import Mapping, Sequence


def shards_for_places(held: Mapping[int, Mapping[str, int]], shards: Sequence[str]) -> dict[int, str]:
    """The choice that moves the fewest bytes. `held` has each place's bytes, by the shard that has them now.

    Where bytes do not decide, place N gets the Nth shard. With more places than shards, they take turns.
    """
    places = sorted(held)
    sharing = {place: places[turn :: len(shards)] for turn, place in enumerate(places[: len(shards)])}
    worth, with_data = {}, []
    for first, together in sharing.items():
        sizes = sum((Counter(held[place]) for place in together), Counter[str]())
        own = shards[(first - 1) % len(shards)]
        # One byte that stays is worth more than every place getting the shard of its own number.
        worth[first] = {shard: sizes[shard] * (len(shards) + 1) + (shard == own) for shard in shards}
        if sizes:
            with_data.append(first)
    # Empty places choose last, from what is left, so that they choose alike once the data has moved.
    chosen = _best_matching({place: worth[place] for place in with_data}, shards)
    left = [shard for shard in shards if shard not in chosen.values()]
    chosen |= _best_matching({place: worth[place] for place in sharing if place not in chosen}, left)
    return {place: chosen[first] for first, together in sharing.items() for place in together}


def _best_matching(worth: Mapping[int, Mapping[str, int]], shards: Sequence[str]) -> dict[int, str]:
    """A shard of its own for each place, with the greatest total worth.

    Places join one by one. A newcomer may take another's shard, which then takes a third's, and so on until
    a free shard is reached. The best such chain keeps the whole matching the best.
    """
    chosen: dict[int, str] = {}
    for newcomer in worth:
        # By the shard at which a chain ends: what the chain gains, and who moves where.
        gains = {shard: worth[newcomer][shard] for shard in shards}
        chains = {shard: {newcomer: shard} for shard in shards}
        for _ in chosen:
            for place, home in chosen.items():
                for shard in shards:
                    gain = gains[home] - worth[place][home] + worth[place][shard]
                    if gain > gains[shard]:
                        gains[shard], chains[shard] = gain, chains[home] | {place: shard}
        free = [shard for shard in shards if shard not in chosen.values()]
        chosen |= chains[max(free, key=gains.__getitem__)]
    return chosen
