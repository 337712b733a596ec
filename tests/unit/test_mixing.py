"""The order in which a measurement sends its examples."""

from collections import Counter
from random import Random

import pytest

from shardlab.advisor.lab.mixing import evenly_mixed, position
from shardlab.keys.order import hashed
from shardlab.keys.shard_key import ShardKey


@pytest.mark.parametrize(
    ("key", "shard_of"),
    [
        ("user:1", lambda user: (user >= 50) + (user >= 600)),
        ("user:hashed", lambda user: (hashed(user) + 2**63) >> 62),
    ],
)
def test_every_round_gives_each_shard_its_share_however_uneven_that_is(key, shard_of):
    random = Random(3)
    # One user sends a third of the requests, and all of those come first.
    examples = [{"user": 7}] * 330 + [{"user": random.randrange(1000)} for _ in range(670)]
    mixed = evenly_mixed(examples, lambda example: position(example, ShardKey.parse(key)))
    assert Counter(map(id, mixed)) == Counter(map(id, examples))
    shares = Counter(shard_of(example["user"]) for example in examples)
    for first in range(0, 1000, 200):
        in_round = Counter(shard_of(example["user"]) for example in mixed[first : first + 200])
        assert all(abs(in_round[shard] - count / 5) <= 3 for shard, count in shares.items())
