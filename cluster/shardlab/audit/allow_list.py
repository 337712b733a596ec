"""The findings that a team has accepted.

A line accepts one outcome, which it names at its end, as in `update app.users {email: ?} (refused)`.
A line that names none accepts going to every shard.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path
from typing import get_args

from shardlab.audit.first_shapes import first_shape_of
from shardlab.common.connections import Document
from shardlab.errors import ShardlabError
from shardlab.workload.answers.difference import DifferenceKind
from shardlab.workload.operation import Kind, Via

MAX_BYTES = 1_000_000
_VERBS = (*get_args(Kind), *get_args(Via), "bulkWrite", "createIndexes", "renameCollection", "command")
_OUTCOMES = ("scatter", "refused", "unsharded", *get_args(DifferenceKind))
_ENDING = re.compile(r"\s+\(([a-z*-]+)\)$")
# Earlier releases wrote this for the shape of a write that mongos had refused.
_UNSEEN_SHAPE = "{not logged}"
_FORM = re.compile(r"(\S+)\s+[^\s{]+\s*(\{.*|\*)|([^\s{]*[.*][^\s{]*)")
# What a pattern would take for a wildcard, a comment or the end of a line, and also for the end of a name.
_SPECIAL = re.compile(r"[*\x00-\x1f\x7f-\x9f\u2028\u2029]|(?:(?<=\s)|^)#")
_SPECIAL_IN_NAME = re.compile(rf"{_SPECIAL.pattern}|[\s{{]")
# The first release kept a filter's $comment in its shape.
_COMMENT_FIELD = re.compile(r"\$comment:\?,|,?\$comment:\?")


class AllowList:
    """Remembers which of its patterns were of use."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._is_used = dict.fromkeys(patterns, False)
        self._has = lru_cache(maxsize=10_000)(self._look_up)

    def accepts(
        self,
        verb: str,
        collection: str,
        shape: str,
        outcome: str,
        *,
        query: Document | None = None,
        may_scatter: bool = False,
    ) -> bool:
        """`query` is a filter of that shape."""
        if not self._is_used:
            return False
        # Lists from before lines named an outcome have bare lines for refusals too. Where the shape cannot
        # scatter, such a line can have been written for nothing else.
        takes_bare = outcome in ("refused", "unsharded") and not may_scatter
        if self._has(verb, collection, shape, outcome, takes_bare):
            return True
        if outcome == "refused" and self._has(verb, collection, _UNSEEN_SHAPE, outcome, True):
            return True
        return query is not None and self._has(verb, collection, first_shape_of(query), outcome, takes_bare)

    def unused(self) -> list[str]:
        return [pattern for pattern, is_used in self._is_used.items() if not is_used]

    def _look_up(self, verb: str, collection: str, shape: str, outcome: str, takes_bare: bool) -> bool:
        matching = []
        for line in self._is_used:
            pattern, named = _split(line)
            if named:
                is_for_it = named in (outcome, "*")
            elif outcome == "scatter":
                is_for_it = True
            else:  # A wildcard in place of a shape may well have been meant for others that scatter.
                is_for_it = takes_bare and pattern.endswith("}") and "*" not in pattern.partition("{")[2]
            if is_for_it and allows(pattern, verb, collection, shape):
                matching.append(line)
        self._is_used |= dict.fromkeys(matching, True)
        return bool(matching)


def with_outcome(pattern: str, outcome: str) -> str:
    return pattern if outcome == "scatter" else f"{pattern} ({outcome})"


def _split(line: str) -> tuple[str, str | None]:
    """Its pattern, and the outcome that it names."""
    ending = _ENDING.search(line)
    return (line[: ending.start()], ending[1]) if ending else (line, None)


def read_allow_list(patterns: Iterable[str], file: Path | None = None) -> list[str]:
    """Check the patterns given outright and those in a file, and return them together."""
    sources = [("The allow-list", list(patterns))]
    if file is not None:
        sources.append((str(file), _lines_of(file)))
    uncommented = ((source, re.sub(r"(^|\s)#.*", "", line)) for source, lines in sources for line in lines)
    return [_checked(line.strip(), source) for source, line in uncommented if line.strip()]


def allows(pattern: str, verb: str, collection: str, shape: str) -> bool:
    """Only * is special, and spaces inside a shape do not count."""
    globs = _globs(pattern)
    return any(all(map(fnmatchcase, words, globs)) for words in _spellings(verb, collection, shape))


def exact_pattern(verb: str, collection: str, shape: str) -> str:
    """The line that allows this finding and no other, whatever its names hold."""
    return f"{verb} {_SPECIAL_IN_NAME.sub(_escape, collection)} {_SPECIAL.sub(_escape, shape)}"


def _escape(character: re.Match[str]) -> str:
    return f"\\x{ord(character[0]):02x}"


@lru_cache(maxsize=1)
def _spellings(verb: str, collection: str, shape: str) -> set[tuple[str, ...]]:
    escaped = exact_pattern(verb, collection, shape).split(maxsplit=2)
    return {tuple("".join(word.split()) for word in words) for words in ((verb, collection, shape), escaped)}


@cache
def _globs(pattern: str) -> list[str]:
    if len(words := pattern.replace("{", " {", 1).split(maxsplit=2)) == 1:
        words = ["*", pattern, "*"]
    bare = (_COMMENT_FIELD.sub("", "".join(word.split())) for word in words)
    return [re.sub(r"[?\[]", r"[\g<0>]", word) for word in bare]


def _checked(line: str, source: str) -> str:
    pattern, outcome = _split(line)
    if outcome not in (None, "*", *_OUTCOMES):
        raise ShardlabError(f"{source} has {line!r}, but an outcome is * or one of {', '.join(_OUTCOMES)}.")
    form = _FORM.fullmatch(pattern)
    if not form:
        raise ShardlabError(
            f"{source} has {pattern!r}, which is not a pattern. Write a line as the audit prints it, as in "
            "'find app.users {email: ?}', or a collection alone, as in 'app.users'. * matches anything."
        )
    if form[1] and form[1] not in ("*", *_VERBS):
        raise ShardlabError(f"{source} has {pattern!r}, but an operation is * or one of {', '.join(_VERBS)}.")
    return line


def _lines_of(file: Path) -> list[str]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ShardlabError(f"{file} is over the limit of {MAX_BYTES:,} bytes for an allow-list.")
        return file.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ShardlabError(f"Cannot read the allow-list {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ShardlabError(f"{file} is not plain text in UTF-8. Save it as UTF-8.") from error
