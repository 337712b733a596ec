"""Field paths without the data in them, as `grants.?` for `grants.64f0c2…`. Pure.

A step of a path is data if it looks like no field's name, or if operations that are otherwise alike keep
naming others in its place. The second takes a whole workload to see.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

Mask = Callable[[str], str]

# An id in hexadecimal, a long number, or letters and digits that take turns, as in a random token.
_ID = r"(?=[a-f-]*\d)[\da-f-]{12,}|\d{5}|(?:\d+[^\W\d_]+){3}"
_DATA_ON_TOP = re.compile(rf"{_ID}|^[\d\W]+$|.@", re.IGNORECASE)
# Fields on top may be a table's columns, such as "Sales 2024". Those inside are named as in a program.
_DATA_INSIDE = re.compile(rf"{_ID}|^\W*\d|\d{{4}}|.@|[^\w$@\[\]-]|^(?=.*\d)[\da-f]{{8,}}$", re.IGNORECASE)
_DATA_WORD = re.compile(rf"[^\s=,;:\"'()]*(?:{_ID}|\w@\w|\d\.\d+\.\d+\.\d)[^\s=,;:\"'()]*", re.IGNORECASE)
_ADDRESS = re.compile(r"[^.]@")
_DIGITS = re.compile(r"\d+")

# How many names in one place make it a map. On top, they may well be the columns of a wide table.
_NAMES_INSIDE, _NAMES_ON_TOP = 8, 100
# A name beside a map's keys is a field all the same, if this many operations always name it.
_FIXED_OPERATIONS = 20
_FIXED_SHARE_ON_TOP = 0.05


@lru_cache(maxsize=10_000)
def masked_path(path: str) -> str:
    """By the look of each step alone."""
    first, *rest = path.split(".")
    if _ADDRESS.search(path):  # An e-mail address has dots of its own, so its ends are unknown.
        return "?" if _DATA_ON_TOP.search(first) else f"{first}.?"
    steps = ["?" if _DATA_ON_TOP.search(first) else first]
    for step in rest:
        if not _DATA_INSIDE.search(step):
            steps.append(step)
        elif steps[-1] != "?":
            steps.append("?")
    return ".".join(steps)


def masked_words(text: str) -> str:
    """Free text, such as a comment, without the words that look like ids or addresses."""
    return _DATA_WORD.sub("?", text)


class Use(NamedTuple):
    """The paths that some operations name. Those of one `setting` are alike in all else."""

    setting: Hashable
    paths: set[str]
    operations: int


class MapKeys(Struct):
    """The places in one collection's documents where names are data."""

    varying: set[str] = set()  # As `votes.?`, or `day_?` where only a number varies.
    fixed: set[str] = set()  # Fields in those places.

    def masked(self, path: str) -> str:
        if not self.varying:
            return masked_path(path)
        shown = ""
        for step in masked_path(path).split("."):
            if shown + step not in self.fixed:
                step = next((pattern for pattern in _patterns(step) if shown + pattern in self.varying), step)
            shown += f"{step}."
        return shown[:-1]

    def learn(self, uses: Iterable[Use], *, on_top: bool = False) -> bool:
        """Whether it found a new place. Paths come as `masked` gives them."""
        operations = Counter[Hashable]()
        names: dict[tuple[Hashable, str], Counter[str]] = defaultdict(Counter)
        at_once = Counter[tuple[Hashable, str]]()
        for setting, paths, count in uses:
            operations[setting] += count
            named = {pair for path in paths for pair in _places(path) if (pair[0] == "?") == on_top}
            for place, name in named:
                names[setting, place][name] += count
            at_once |= Counter((setting, place) for place, _ in named)
        least = _NAMES_ON_TOP if on_top else _NAMES_INSIDE
        # An update that sets all of a part's fields names many too, but the same each time.
        found = {key[1] for key, seen in names.items() if len(seen) >= max(least, 2 * at_once[key])}
        found -= self.varying
        for (setting, place), seen in names.items():
            if place in found:
                often = max(_FIXED_OPERATIONS, operations[setting] * (_FIXED_SHARE_ON_TOP if on_top else 1))
                self.fixed |= {name for name, count in seen.items() if count >= often or name == "_id"}
        self.varying |= found
        return bool(found)


def stem_of(path: str) -> str:
    """What stays of a path whichever of its inner steps or numbers vary."""
    return _DIGITS.sub("?", path.partition(".")[0])


def _patterns(step: str) -> list[str]:
    if "?" in step or step.startswith("$"):
        return []
    return ["?"] if (numbered := _DIGITS.sub("?", step)) == step else ["?", numbered]


def _places(path: str) -> Iterator[tuple[str, str]]:
    """Each pattern that a step fits, and the path up to that step."""
    before = ""
    for step in path.split("."):
        yield from ((before + pattern, before + step) for pattern in _patterns(step))
        before += f"{step}."
