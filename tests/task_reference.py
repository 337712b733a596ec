"""Writes docs/tasks.md from the tasks themselves."""

from pathlib import Path

from shardlab.cli.flags import flags_of
from shardlab.cli.launch import Launch
from shardlab.cli.options import Lab, Output
from shardlab.cli.program import product_commands

PAGE = Path(__file__).parent.parent / "docs/tasks.md"
INTRODUCTION = """# Tasks

Run a task as `shardlab TASK` when installed, or as `./lab TASK` or `invoke TASK` in a checkout; one task to a
command. `TASK --help` prints its flags. A failure exits non-zero with one message. This page is generated.

Every task takes:
"""


def render():
    everywhere, of_up = [*flags_of(Lab), *flags_of(Output)], list(flags_of(Launch))
    parts = [INTRODUCTION, _table(everywhere)]
    for task in sorted(product_commands(), key=lambda task: task.name):
        parts += [f"## {task.name}\n", f"{task.description}\n"]
        own = [flag for flag in task.flags if flag not in everywhere]
        if task.name != "up" and all(flag in own for flag in of_up):
            own = [flag for flag in own if flag not in of_up]
            parts.append("It takes the flags of [`up`](#up).\n")
        if own:
            parts.append(_table(own))
    return "\n".join(parts)


def _table(flags):
    rows = [f"| `{flag.spelling}` | {flag.description.replace(' | ', ', ')} |\n" for flag in flags]
    return "| Argument | Meaning |\n|---|---|\n" + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(render())
