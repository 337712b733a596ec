"""What --help prints: tasks by job, and a task's flags by subject."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence

from shardlab.cli.flags import Flag
from shardlab.errors import run_hint

# In the order in which a new user needs them.
JOBS = {
    "Get a cluster": "up status uri shell down destroy clusters",
    "Plan sharding, or find what is wrong": "example capture plan compare diagnose repair workload explain",
    "Test on a sharded cluster": "run",
    "Learn": "scenario scenarios rules",
    "Shard collections": "shard apply refine reshard unshard",
    "Place data": "chunks split move zone balancer",
    "Move data in and out": "load export partition snapshot snapshots",
    "Change or break a cluster": "add-shard remove-shard convert upgrade node drill",
    "Look into a failure": "logs doctor",
    "Run a cluster elsewhere": "image compose kubernetes",
    "Work on shardlab itself": "test bench soak",
}
# Fewer flags are quicker to read as one list.
_GROUPED_FROM = 12


def tasks_help(descriptions: Mapping[str, str]) -> str:
    """`descriptions` are by the name of the task."""
    summaries = {name: description.partition("\n")[0] for name, description in descriptions.items()}
    groups = {
        job: [(name, summaries.pop(name)) for name in names.split() if name in summaries]
        for job, names in JOBS.items()
    }
    usage = f"Usage: {run_hint('TASK')} [flags]. For a task's flags: {run_hint('TASK --help')}"
    return _page(usage, groups | {"Other": list(summaries.items())})


def flags_help(task: str, description: str, flags: Sequence[Flag]) -> str:
    arguments = [_as_argument(flag) for flag in flags if flag.positional]
    groups: dict[str, list[tuple[str, str]]] = {"": []}
    for flag in flags:
        heading = flag.heading if len(flags) >= _GROUPED_FROM else ""
        groups.setdefault(heading, []).append((flag.spelling, flag.description))
    usage = " ".join(["Usage:", run_hint(task), *arguments, "[flags]"])
    return _page(f"{usage}\n\n{description}", groups)


def _as_argument(flag: Flag) -> str:
    if flag.repeats:
        return f"{flag.spelling}..."
    return f"[{flag.spelling}]" if flag.default is None else flag.spelling


def _page(opening: str, groups: dict[str, list[tuple[str, str]]]) -> str:
    column = 4 + max((len(name) for rows in groups.values() for name, _ in rows), default=0)
    # A pipe gets whole lines, for grep.
    width = shutil.get_terminal_size((1000, 0)).columns
    wrapper = textwrap.TextWrapper(
        max(width, column + 30), subsequent_indent=" " * column, break_on_hyphens=False
    )
    parts = [opening]
    for heading, rows in groups.items():
        lines = [wrapper.fill(f"  {name}".ljust(column) + text) for name, text in rows]
        if lines:
            parts.append("\n".join([f"{heading}:", *lines] if heading else lines))
    return "\n\n".join(parts)
