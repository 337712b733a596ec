"""The rules of sharding as they are usually taught, each with the trial that tests it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardlab.errors import ShardlabError
from shardlab.rules import balancer_trials, chunk_trials, key_trials
from shardlab.rules.context import Bench, Observation


class Rule(NamedTuple):
    id: str
    text: str
    trial: Callable[[Bench], Observation]
    # It mostly waits for the server, so it starts first and overlaps the others.
    waits: bool = False


RULES = (
    Rule("auto-split", "A growing chunk splits by itself", chunk_trials.growing_chunk),
    Rule("chunk-counts", "The balancer evens out chunk counts", balancer_trials.counts_or_sizes),
    Rule("balancer-host", "The balancer runs on the config primary", balancer_trials.where_balancer_runs),
    Rule(
        "no-overlap", "Chunks never overlap; a document is in exactly one", chunk_trials.chunks_tile_the_key
    ),
    Rule("no-arrays", "A key cannot be an array", key_trials.array_as_key),
    Rule("enable-first", "enableSharding comes first", key_trials.shard_without_enabling),
    Rule(
        "index-first",
        "A collection with data needs the index first; an empty one does not",
        key_trials.shard_without_index,
    ),
    Rule("hashed-unique", "A hashed key cannot be unique", key_trials.unique_hashed_key),
    Rule("hashed-compound", "A hashed key cannot be compound", key_trials.compound_hashed_key),
    Rule("hashed-floats", "Floats are truncated before hashing", key_trials.hashed_floats),
    Rule("fixed-key", "A key can never change", key_trials.changing_the_key, True),
    Rule("scatter", "A query without the key goes to every shard", key_trials.query_without_key),
    Rule(
        "ranged-id",
        "Ranged _id makes one hot shard and endless balancing",
        balancer_trials.ranged_object_ids,
        True,
    ),
    Rule(
        "few-values",
        "A key with few values, or one very frequent value, cannot spread",
        chunk_trials.one_frequent_value,
    ),
    Rule("direct-writes", "Documents written straight to a shard go missing", chunk_trials.direct_write),
    Rule("zones", "Tags pin ranges to shards", chunk_trials.zoned_range),
)


def choose_rules(ids: Sequence[str]) -> list[Rule]:
    """The rules with these ids, or all if none is given."""
    known = [rule.id for rule in RULES]
    if unknown := [rule_id for rule_id in ids if rule_id not in known]:
        raise ShardlabError(f"There is no rule {unknown[0]!r}. The rules are {', '.join(known)}.")
    return [rule for rule in RULES if not ids or rule.id in ids]
