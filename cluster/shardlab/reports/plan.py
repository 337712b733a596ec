"""A plan in the terminal: the answer first, and the rest on request."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shardlab.advisor.plan.results import CollectionPlan, Plan, Problem
from shardlab.advisor.plan.verdict import factor_at, memory_text
from shardlab.common.wording import counted, size
from shardlab.harness.work_meter import MeasuredSpeedup
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.terminal import plain, table

_MOST_COLLECTIONS = 8
_VERBS = {"shard": "", "keep": "keep ", "refine": "refine to ", "reshard": "reshard to "}
_URGENT = ("refused", "index", "unique-order", "broken-limit", "different-answer")
_OTHERWISE = {
    "refused": "or MongoDB refuses it",
    "unique-order": "or MongoDB refuses the key",
    "broken-limit": "or the plan breaks a limit",
    "different-answer": "or it works differently once sharded",
}
_STYLES = dict.fromkeys(_URGENT, "bold red") | {"not-judged": "bold"}


def key_text(collection: CollectionPlan) -> str:
    return str(ShardKey.parse(collection.key)) if collection.key else ""


def runner_up_text(collection: CollectionPlan) -> str:
    return (
        f"{ShardKey.parse(collection.runner_up)} ({collection.why_not_runner_up})"
        if collection.runner_up
        else ""
    )


def share_text(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def by_urgency(problems: list[Problem]) -> list[Problem]:
    """What fails comes first, however rare, and what was not judged last. Otherwise still by share."""
    places = {kind: place for place, kind in enumerate(_URGENT)} | {"not-judged": len(_URGENT) + 1}
    return sorted(problems, key=lambda problem: places.get(problem.kind, len(_URGENT)))


def senders_text(problem: Problem) -> str:
    named = (("appName", problem.applications), ("comment", problem.comments))
    return "; ".join(f"{label}: {', '.join(values)}" for label, values in named if values)


def curves_of(plan: Plan) -> dict[str, dict[int, float]]:
    changed = None if plan.with_changes and plan.with_changes.is_written else plan.with_changes
    others = {"as it is sharded today": plan.present, "your plan": plan.against, "with changed code": changed}
    curves = {"this plan": plan.speedup} | {label: other.speedup for label, other in others.items() if other}
    return {
        label: {point.shards: point.factor for point in points} for label, points in curves.items() if points
    }


def index_texts(plan: Plan) -> list[str]:
    return [
        f"{'unique ' if index.unique else ''}{Index.parse(index.key)} on {collection.collection}"
        for collection in plan.collections
        for index in collection.indexes
    ]


def changes_heading(plan: Plan) -> str:
    """It names the keys that the changed code would get, where they are others."""
    own = {collection.collection: collection.key for collection in plan.collections}
    keys = plan.with_changes.keys if plan.with_changes else {}
    others = [f"{ShardKey.parse(key)} on {name}" for name, key in keys.items() if key != own[name]]
    is_needed = plan.with_changes and (plan.with_changes.is_written or plan.with_changes.lifts_limits)
    heading = "Changes to the code" if is_needed else "Optional changes to the code"
    return f"{heading}, which allow {_names(others, 3)}:" if others else f"{heading}:"


def unsharded_text(collection: CollectionPlan) -> str:
    """Why it is left, and where."""
    if collection.place is None:
        return collection.why
    return f"{collection.why}; {'move to' if collection.moves else 'on'} shard {collection.place}"


def rungs_of(plan: Plan) -> dict[str, float]:
    """Each cure with the speed-up up to it, the cheapest first. Empty if no cure gains."""
    if not (plan.without_sharding and plan.speedup):
        return {}
    rungs, shards = {"today": 1.0}, plan.for_shards
    if plan.without_sharding.factor > 1:
        rungs["with the indexes"] = plan.without_sharding.factor
    if any(collection.key or collection.place for collection in plan.collections):
        rungs[f"and on {shards} shards"] = factor_at(plan.speedup, shards)
    if plan.with_changes and not plan.with_changes.is_written:
        rungs["and with changed code"] = factor_at(plan.with_changes.speedup, shards)
    return rungs if len(rungs) > 1 else {}


def cost_text(plan: Plan) -> str:
    cost = plan.cost
    indexes = (
        f"{len(cost.indexes)} to build, about {size(cost.index_bytes)}" if cost.indexes else "none to build"
    )
    return (
        f"It moves {size(cost.moved_bytes)}, and each shard needs {size(cost.free_bytes_per_shard)} of free "
        f"disk, before compression. Indexes: {indexes}."
    )


def measured_text(measured: MeasuredSpeedup, shards: Sequence[str]) -> str:
    """What `run --measure` prints."""
    work = [f"  {shard}: {share:.0%}" for shard, share in zip(shards, measured.work_by_shard, strict=True)]
    spread = f"{measured.low:.1f} to {measured.high:.1f}, " if measured.rounds > 1 else ""
    doubt = (
        "" if measured.is_steady or measured.rounds == 1 else " A longer load would give a steadier figure."
    )
    return "\n".join(
        [
            "CPU time under the plan, as a share of the unsharded run's:",
            *work,
            f"  all shards: {measured.total_work:.0%}, routers: {measured.router_work:.0%}",
            f"On {measured.shards} shards it carries {measured.factor:.2f} times the load of one server "
            f"({spread}{counted(measured.rounds, 'round')}).{doubt}",
        ]
    )


def plan_view(plan: Plan, *, details: bool = False) -> RenderableType:
    """One screen: the decision, its gain, the keys, and the first things to change.

    `details` adds the rest.
    """
    decision, *others = plan.verdict_lines
    parts: list[RenderableType] = [
        plain(decision, "bold"),
        *map(plain, others),
        *_keys(plan, details=details),
    ]
    if changes := [change for change in plan.changes if _comes_first(change, plan)]:
        parts += [plain("Change these first:", "bold"), _numbered(map(_change, changes))]
    if plan.with_changes:
        parts += [plain(changes_heading(plan), "bold"), _numbered(map(plain, plan.with_changes.changes))]
    if details:
        return Group(*parts, "", *_details(plan))
    problems = f"{counted(len(plan.problems), 'problem')}, " if plan.problems else ""
    more = f"--details or --report gives {problems}the reasons and the cost."
    return Group(*parts, plain(more, "dim"))


def _comes_first(change: Problem, plan: Plan) -> bool:
    """The changes that were searched together take the place of single ones that would gain no more."""
    if change.kind in _URGENT or not plan.with_changes:
        return True
    return (change.speedup_if_cured or 0) > factor_at(plan.with_changes.speedup, plan.for_shards)


def _keys(plan: Plan, *, details: bool) -> Iterator[RenderableType]:
    by_work = sorted(plan.collections, key=lambda collection: -collection.work_share)
    sharded, left = [one for one in by_work if one.key], [one for one in by_work if not one.key]
    most = len(by_work) if details else _MOST_COLLECTIONS
    if indexes := index_texts(plan):
        yield plain(f"New indexes: {'; '.join(indexes)}", "green")
    if sharded:
        keys = table("Collection", ">Work", "Key", "Runner-up")
        for collection in sharded[:most]:
            cells = plain(collection.collection), plain(share_text(collection.work_share))
            key = plain(f"{_VERBS[collection.action]}{key_text(collection)}", "green")
            keys.add_row(*cells, key, plain(runner_up_text(collection), "dim"))
        if sharded[most:]:
            keys.add_row(plain(f"and {len(sharded[most:])} more", "dim"))
        yield keys
    for group in plan.groups:
        if group.zones:
            yield plain(
                f"Kept together by zones: {_names([name.partition('.')[2] for name in group.fields], most)}"
            )
    if left:
        has_several = len({collection.collection.partition(".")[0] for collection in plan.collections}) > 1
        left.sort(key=lambda collection: not collection.moves)
        named = [
            f"{one.collection if has_several else one.collection.partition('.')[2]} ({unsharded_text(one)})"
            for one in left
        ]
        yield plain(f"Unsharded: {_names(named, most)}")


def _names(names: list[str], most: int) -> str:
    return ", ".join([*names[:most], *([f"and {len(names[most:])} more"] if names[most:] else [])])


def _numbered(items: Iterable[Text]) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    for number, item in enumerate(items, start=1):
        grid.add_row(f"{number}.", item)
    return grid


def _change(change: Problem) -> Text:
    action = change.remedy.partition(". ")[0].rstrip(".")  # The other sentences add the caveats.
    gain = change.speedup_if_cured
    result = f"then {gain:.1f} times" if gain else _OTHERWISE.get(change.kind, change.kind.replace("-", " "))
    return Text.assemble(
        plain(change.subject, _STYLES.get(change.kind, "yellow")), plain(f": {action} ({result}).")
    )


def _details(plan: Plan) -> Iterator[RenderableType]:
    curves = table("Times the load of one server, by shards", *(f">{point.shards}" for point in plan.speedup))
    for label, points in curves_of(plan).items():
        curves.add_row(label, *(f"{factor:.1f}" for factor in points.values()))
    if plan.speedup:
        yield from (curves, "")
    if plan.memory:
        yield from (plain(memory_text(plan.memory, plan.for_shards)), "")
    for collection in plan.collections:
        yield plain(f"{collection.collection}: {' '.join(collection.reasons)}")
    yield from (plain(f"{', '.join(group.fields)}: {' '.join(group.reasons)}") for group in plan.groups)
    if plan.against:
        yield from (plain(f"Your plan: {text}") for text in (*plan.against.limits, *plan.against.differences))
    if plan.problems:
        yield from ("", plain("What breaks: refusals and broken limits, then by share of the work", "bold"))
        yield from map(_problem, by_urgency(plan.problems))
    yield ""
    if plan.roll_out:
        yield plain(cost_text(plan))
    yield from (plain(note, "dim") for note in plan.notes)


def _problem(problem: Problem) -> RenderableType:
    kind = f"{problem.kind} (modelled)" if problem.evidence == "modelled" else problem.kind
    share = f"{share_text(problem.share):>4} "
    heading = Text.assemble(share, (kind, _STYLES.get(problem.kind, "yellow")), " ", plain(problem.subject))
    gain = f" Then it carries {problem.speedup_if_cured:.1f} times." if problem.speedup_if_cured else ""
    lines = filter(None, (senders_text(problem), f"{problem.effect} {problem.remedy}{gain}"))
    return Group(heading, *(Padding(plain(line, "dim"), (0, 0, 0, 5), expand=False) for line in lines))
