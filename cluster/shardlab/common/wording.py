"""Phrases that messages share."""

import re
from collections.abc import Callable, Iterable

from shardlab.common.passwords import without_given_passwords

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, with which a value from a user's data could drive the terminal."""
    text = without_given_passwords(text)
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(byte_count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if byte_count < 1024:
            return f"{byte_count:.0f} B" if unit == "B" else f"{byte_count:.1f} {unit}"
        byte_count /= 1024
    return f"{byte_count:.1f} TB"


def did_you_mean(word: str, known: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """A sentence to append, with its leading space, or nothing."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {spell(by_lower[close[0]])}?" if close else ""
