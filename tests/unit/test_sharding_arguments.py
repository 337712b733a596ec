"""No cluster runs under this name, so each message shows that arguments are checked before connecting."""

import pytest

from support import refuses


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("shard --key a:bogus", "must be 1 (ranged) or hashed"),
        ("shard --key a:hashed --unique", "cannot be unique"),
        ("shard --key a --collection config.chunks", "belongs to MongoDB itself"),
        ("shard --key a", " up"),
        ("explain --query {a:1}", "--query is not valid JSON"),
        ("split", "Say where to split"),
        ("balancer chunk-size --size-mb 0", "from 1 to 1024"),
        ("zone add --zone EU --collection a.b", "Say what to pin"),
        ("rules --only nope", "There is no rule 'nope'"),
    ],
)
def test_bad_arguments_get_one_message(words, cause):
    assert cause in refuses(*words.split(), "--name", "absent")
