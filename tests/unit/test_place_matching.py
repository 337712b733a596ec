import random
from itertools import permutations

from shardlab.sharding.steps.place_matching import shards_for_places

SHARDS = ["rs0", "b", "c", "d"]


def test_with_no_data_place_n_is_the_nth_shard():
    assert shards_for_places({3: {}, 2: {}}, SHARDS) == {2: "b", 3: "c"}


def test_places_share_a_shard_only_if_there_are_too_few():
    assert shards_for_places({1: {}, 3: {}}, ["a", "b"]) == {1: "a", 3: "b"}
    assert shards_for_places({1: {}, 2: {}, 3: {}}, ["a", "b"]) == {1: "a", 2: "b", 3: "a"}


def test_a_converted_replica_set_keeps_its_largest_part():
    held = {1: {"rs0": 5}, 2: {"rs0": 7}, 3: {"rs0": 6}}
    assert shards_for_places(held, SHARDS) == {1: "b", 2: "rs0", 3: "c"}


def test_the_fewest_bytes_move_and_a_second_run_moves_none():
    chance = random.Random(1)
    for _ in range(500):
        held = {
            place: {shard: chance.randint(1, 4) for shard in [*SHARDS, "draining"] if chance.random() < 0.4}
            for place in chance.sample(range(1, 7), chance.randint(1, 4))
        }
        chosen = shards_for_places(held, SHARDS)
        most = max(
            sum(held[place].get(shard, 0) for place, shard in zip(held, order, strict=False))
            for order in permutations(SHARDS)
        )
        assert sum(held[place].get(shard, 0) for place, shard in chosen.items()) == most
        assert len(set(chosen.values())) == len(held)
        after = {place: {chosen[place]: sum(sizes.values())} for place, sizes in held.items()}
        assert shards_for_places(after, SHARDS) == chosen
