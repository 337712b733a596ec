"""What `load` did, in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from shardlab.common.wording import counted, printable
from shardlab.data.loader import LoadResult
from shardlab.data.readers.records import place
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.terminal import plain, table

_PROBLEMS_SHOWN = 20


def load_view(result: LoadResult) -> RenderableType:
    return Group(*_columns(result), *_collections(result), *_problems(result), *_summary(result))


def shortfall(result: LoadResult) -> str:
    """The one message of a load that did not write everything."""
    if result.stopped:
        return printable(f"{result.stopped} The load stopped there, with {result.written:,} written.")
    if not result.problems:
        return printable(result.not_built[0])
    first = result.problems[0]
    return printable(
        f"{result.not_written:,} of {result.written + result.not_written:,} records not written, "
        f"starting with {first.file}, {place(first.line, first.record)}: {first.reason.rstrip('.')}."
    )


def _columns(result: LoadResult) -> Iterator[RenderableType]:
    if result.columns:
        columns = table("Column", "Type", "Example", "Note")
        for column in result.columns:
            columns.add_row(*map(plain, (column.name, column.type, column.example, column.note)))
        yield from (columns, plain("To change a type: --type COLUMN=TYPE\n", "dim"))


def _collections(result: LoadResult) -> Iterator[RenderableType]:
    if len(result.collections) > 1 or any(loaded.indexes for loaded in result.collections):
        restored = table("Restored", "Kind", "Written", "Indexes")
        for loaded in result.collections:
            written = {"view": "", "time series": counted(loaded.written, "bucket")}.get(
                loaded.kind, f"{loaded.written:,}"
            )
            restored.add_row(
                *map(plain, (loaded.collection, loaded.kind, written, ", ".join(loaded.indexes)))
            )
        yield from (restored, "")
    if result.left_aside:
        yield plain(f"Left aside, as MongoDB's own: {', '.join(result.left_aside)}", "dim")
    yield from (plain(failure, "red") for failure in result.not_built)


def _problems(result: LoadResult) -> Iterator[RenderableType]:
    if not result.problems:
        return
    shown = result.problems[:_PROBLEMS_SHOWN]
    problems = table("Not written", "Kind", "Why")
    for problem in shown:
        file = f"{problem.file}, ".removeprefix(result.source).lstrip("/, ")
        problems.add_row(
            *map(plain, (file + place(problem.line, problem.record), problem.kind, problem.reason))
        )
    yield problems
    if more := result.not_written - len(shown):
        yield plain(f"…and {more:,} more; --json lists up to 1,000.", "dim")
    yield ""


def _summary(result: LoadResult) -> Iterator[RenderableType]:
    sharding = f", sharded on {ShardKey.parse(result.key)}" if result.key else ""
    if result.collection:
        yield plain(f"{'Replaced' if result.dropped else 'Collection'} {result.collection}{sharding}")
    elif result.dropped:
        yield plain(f"Replaced {sum(loaded.dropped for loaded in result.collections)} of them")
    counts = f"{result.written:,} written, {result.not_written:,} not written"
    if kinds := [f"{count:,} {kind}" for kind, count in result.not_written_by_kind.items()]:
        counts += f" ({', '.join(kinds)})"
    if result.unconfirmed:
        counts += f", {result.unconfirmed:,} sent but not confirmed"
    yield plain(counts, "bold green" if result.complete else "bold red")
