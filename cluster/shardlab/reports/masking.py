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
    """From the words after the program's name, without connection strings and `private` arguments."""

    def shown(word: str) -> str:
        if "mongodb://" in word or "mongodb+srv://" in word:
            return word[: word.index("mongodb")] + "URI"
        return next((word.removesuffix(each) + MASK for each in private if word.endswith(each)), word)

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
            replace(each, min=bounds[at], max=bounds[at + 1]) for at, each in enumerate(candidate.chunks)
        ],
        queries=[
            replace(each, name=each.title or MASK, filter="", refusal=each.refusal and MASK)
            for each in candidate.queries
        ],
    )
