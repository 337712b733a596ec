"""What a scenario expects of its result, and whether that came true. Pure."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from shardlab.advisor.model.chance import busiest_share
from shardlab.advisor.results import Candidate, Outcome, QueryCost
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey

KeySpelling = str | dict[str, int | str]
Measure = Literal[
    "write_share",
    "storage_share",
    "jumbo_chunks",
    "migrations",
    "cardinality",
    "top_share",
    "misplaced",
    "shards",
    "docs_examined",
    "in_memory_sort",
]


_OF_KEY: dict[str, Callable[[Candidate], float | None]] = {
    "write_share": lambda candidate: busiest_share(candidate.fresh_writes),
    "storage_share": lambda candidate: busiest_share(candidate.stored_bytes),
    "jumbo_chunks": lambda candidate: candidate.jumbo_chunks,
    "migrations": lambda candidate: candidate.migrations,
    "cardinality": lambda candidate: candidate.profile.cardinality if candidate.profile else None,
    "top_share": lambda candidate: candidate.profile.top_share if candidate.profile else None,
    "misplaced": lambda candidate: sum(zone.misplaced for zone in candidate.zones),
}
_OF_QUERY: dict[str, Callable[[QueryCost], float]] = {
    "shards": lambda query: query.shards,
    "docs_examined": lambda query: query.docs_examined,
    "in_memory_sort": lambda query: int(query.in_memory_sort),
}


class Expectation(Struct, forbid_unknown_fields=True, kw_only=True):
    """Either the `recommended` key (or none), or bounds on a `measure` of `key` (the recommended one)."""

    recommended: KeySpelling | None = None
    measure: Measure | None = None
    key: KeySpelling | None = None
    query: str | None = None
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.recommended is not None:
            if any(given is not None for given in (self.measure, self.key, self.query, self.min, self.max)):
                raise ValueError("`recommended` stands alone: put `measure` in an expectation of its own")
        elif self.measure is None or (self.min is None and self.max is None):
            raise ValueError("Give `recommended`, or a `measure` with `min` or `max`")
        elif (self.measure in _OF_QUERY) != (self.query is not None):
            raise ValueError(f"`query` goes with these measures, and only these: {', '.join(_OF_QUERY)}")
        try:
            self.named_key()
        except ShardlabError as error:
            raise ValueError(str(error).rstrip(".")) from error

    def named_key(self) -> ShardKey | None:
        spelling = self.key if self.recommended is None else self.recommended
        return None if spelling is None or str(spelling).lower() == "none" else ShardKey.parse(spelling)


def outcome(expectation: Expectation, candidates: list[Candidate], winner: Candidate | None) -> Outcome:
    key = expectation.named_key()
    if expectation.measure is None:
        wanted, found = str(key or "none"), str(ShardKey.parse(winner.key)) if winner else "none"
        return Outcome(f"the recommended key is {wanted}", found, wanted == found)
    subject = (
        next(candidate for candidate in candidates if ShardKey.parse(candidate.key) == key) if key else winner
    )
    low, high = expectation.min, expectation.max
    bounds = [f"{word} {bound:g}" for word, bound in (("least", low), ("most", high)) if bound is not None]
    titles = {query.name: query.title for candidate in candidates for query in candidate.queries}
    of_query = f' of "{titles.get(expectation.query, expectation.measure)}"' if expectation.query else ""
    what = f"{expectation.measure}{of_query} under {key or 'the recommended key'}"
    expected = f"{what} is at {' and at '.join(bounds)}"
    if subject is None:
        return Outcome(expected, "no key is recommended", False)
    if (value := _measured(expectation.measure, expectation.query, subject)) is None:
        return Outcome(expected, "not measured", False)
    met = (low is None or low <= value) and (high is None or value <= high)
    return Outcome(expected, f"{round(value, 4):,}", met)


def _measured(measure: str, query: str | None, candidate: Candidate) -> float | None:
    if candidate.rating == "impossible":
        return None
    if query is None:
        return _OF_KEY[measure](candidate)
    cost = next((cost for cost in candidate.queries if cost.name == query), None)
    return None if cost is None or cost.refusal else _OF_QUERY[measure](cost)
