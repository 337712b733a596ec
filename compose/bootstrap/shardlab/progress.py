"""How long work tells of itself, without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Advance = Callable[[float], None]
Unit = Literal["items", "bytes"]


class Progress:
    """Says nothing. The command line passes a subclass that writes to stderr."""

    def say(self, message: str) -> None:
        """Tell of a step."""

    def warn(self, message: str) -> None:
        """Tell of something the user should act on."""

    @contextmanager
    def bar(self, label: str, total: float | None, unit: Unit = "items") -> Iterator[Advance]:
        """Yield a function that takes the amount just completed."""
        yield lambda amount: None


SILENT = Progress()
