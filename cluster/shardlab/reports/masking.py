"""A comparison without the values from the user's data, for a report that will be shared.

Values lie only in the fields that are replaced here. Findings and notes are written without any.
"""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from shardlab.advisor.results import Candidate, Comparison
from shardlab.errors import run_hint

MASK = "•••"


def recorded_command(words: Sequence[str], private: Sequence[str] = ()) -> str:
    """The command line, from the words after the program's name. URIs and `private` arguments are masked."""

    def shown(word: str) -> str:
        if "mongodb://" in word or "mongodb+srv://" in word:
            return word[: word.index("mongodb")] + "URI"
        return next((word.removesuffix(secret) + MASK for secret in private if word.endswith(secret)), word)

    return run_hint(shlex.join(map(shown, words)))


def masked(result: Comparison) -> Comparison:
    return replace(
        result,
        candidates=[*map(_masked, result.candidates)],
        alternatives=[*map(_masked, result.alternatives)],
    )


def _masked(candidate: Candidate) -> Candidate:
    bounds = ["the lowest", *[MASK] * (len(candidate.chunks) - 1), "the highest"]
    return replace(
        candidate,
        profile=candidate.profile and replace(candidate.profile, top_value=MASK),
        chunks=[
            replace(chunk, min=bounds[place], max=bounds[place + 1])
            for place, chunk in enumerate(candidate.chunks)
        ],
        queries=[
            replace(query, name=query.title or MASK, filter="", refusal=query.refusal and MASK)
            for query in candidate.queries
        ],
    )
