"""A result without the values from the user's data, for a report that will be shared."""

import re
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from shardlab.advisor.inputs.examples import SPELLING_ADVICE, title_of
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.results import Candidate, Comparison
from shardlab.errors import run_hint

MASK = "•••"
# A server quotes values in braces or quotation marks.
_QUOTED = re.compile(r"\{.*\}|\{.*|\"[^\"]*\"|'[^']*'", re.DOTALL)
_CONNECTION_STRING = re.compile(r"mongodb(\+srv)?://.*", re.DOTALL)
_REFUSED = re.compile(r"(MongoDB refused it: |MongoDB refuses .*?[})\"]: )(.*)", re.DOTALL)


def mask_message(text: str) -> str:
    """For a server's own words."""
    return _QUOTED.sub(MASK, text)


def recorded_command(words: Sequence[str]) -> str:
    """From the words after the program's name. A connection string is left out whole."""
    return run_hint(shlex.join(_CONNECTION_STRING.sub("URI", word) for word in words))


def masked(result: Comparison) -> Comparison:
    """Findings are written without values, apart from what they quote of a server."""
    names = {query.name: query.title for each in result.candidates for query in each.queries}

    def text(sentence: str) -> str:
        for name, title in names.items():
            sentence = sentence.replace(name, title or name)
        if SPELLING_ADVICE in sentence:
            return sentence.partition(SPELLING_ADVICE)[0]
        return _REFUSED.sub(lambda found: found[1] + mask_message(found[2]), sentence)

    def candidate(each: Candidate) -> Candidate:
        last = len(each.chunks) - 1
        return replace(
            each,
            findings=[*map(text, each.findings)],
            finding_details=[replace(finding, text=text(finding.text)) for finding in each.finding_details],
            profile=each.profile and replace(each.profile, top_value=MASK),
            chunks=[
                replace(
                    chunk, min=MASK if place else "the lowest", max=MASK if place < last else "the highest"
                )
                for place, chunk in enumerate(each.chunks)
            ],
            queries=[
                replace(
                    query,
                    name=query.title or MASK,
                    filter="",
                    refusal=query.refusal and mask_message(query.refusal),
                )
                for query in each.queries
            ],
        )

    return replace(
        result,
        reasons=[*map(text, result.reasons)],
        notes=[*map(text, result.notes)],
        candidates=[*map(candidate, result.candidates)],
        alternatives=[*map(candidate, result.alternatives)],
        expectations=[replace(each, expected=text(each.expected)) for each in result.expectations],
        command=masked_command(result.command),
    )


def masked_command(command: str) -> str:
    """Each --query gives way to its shape."""
    words = shlex.split(command)
    for place, word in enumerate(words):
        if word.startswith("--query="):
            words[place] = f"--query={title_of(parse_query(word.partition('=')[2]))}"
        elif place and words[place - 1] in ("--query", "-q"):
            words[place] = title_of(parse_query(word))
    return shlex.join(words)
