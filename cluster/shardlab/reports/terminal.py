"""What every terminal view shares. Markup is off throughout, so users' values stay text."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardlab.common.wording import printable
from shardlab.progress import Advance, Progress, Unit

_PIPE_WIDTH = 110


def console(*, stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = max(screen.width, _PIPE_WIDTH)
    return screen


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style=style)


def table(*headers: str) -> Table:
    """A table in the house style. A header that starts with ">" makes a right-aligned column."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        justify_right = header.startswith(">")
        result.add_column(
            plain(header.removeprefix(">")), justify="right" if justify_right else "left", overflow="fold"
        )
    return result


def share_bar(part: float, whole: float, width: int = 20) -> Text:
    filled = round(width * part / whole) if whole else 0
    full, empty = ("#", ".") if Console().options.ascii_only else ("█", "·")
    return Text.assemble((full * filled, "cyan"), (empty * (width - filled), "dim"))


class TerminalProgress(Progress):
    """Progress on stderr, which leaves stdout to the result."""

    def __init__(self) -> None:
        self._console = console(stderr=True)

    def say(self, message: str) -> None:
        self._console.print(plain(message, "dim"), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(plain(f"Warning: {message}", "yellow"), soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: float | None, unit: Unit = "items") -> Iterator[Advance]:
        if not self._console.is_terminal:
            self.say(label)
            yield lambda amount: None
            return
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn() if unit == "bytes" else progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(
            *columns, console=self._console, transient=True, redirect_stdout=False
        ) as bars:
            task = bars.add_task(printable(label), total=total)
            yield lambda amount: bars.advance(task, amount)
