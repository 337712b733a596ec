"""A plan in the terminal: the decisions and the worst problems. The page and the JSON hold the rest."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from shardlab.advisor.plan.results import CollectionPlan, Plan, Problem
from shardlab.common.wording import counted
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.terminal import plain, size, table

_MOST_PROBLEMS = 8
_EXPLAINED = (
    "unique index",
    "no possible key",
    "refused",
    "gains nothing",
    "better key",
    "pinned, not the best",
)
_STYLES = {
    "refused": "bold red",
    "limit": "bold yellow",
    "not-judged": "bold",
}  # These kinds are always shown.


def key_text(collection: CollectionPlan) -> str:
    return str(ShardKey.parse(collection.key)) if collection.key else ""


def share_text(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def by_urgency(problems: list[Problem]) -> list[Problem]:
    """Refusals first, however rare, and what was not judged last. Otherwise still by share."""
    return sorted(problems, key=lambda each: (each.kind != "refused", each.kind == "not-judged"))


def senders_text(problem: Problem) -> str:
    named = (("appName", problem.applications), ("comment", problem.comments))
    return "; ".join(f"{label}: {', '.join(values)}" for label, values in named if values)


def curves_of(plan: Plan) -> dict[str, dict[int, float]]:
    others = {"the present keys": plan.present, "your plan": plan.against}
    curves = {"this plan": plan.speedup} | {label: each.speedup for label, each in others.items() if each}
    return {label: {each.shards: each.factor for each in points} for label, points in curves.items()}


def cost_text(plan: Plan) -> str:
    cost = plan.cost
    indexes = (
        f"{len(cost.indexes)} to build, about {size(cost.index_bytes)}" if cost.indexes else "none to build"
    )
    return (
        f"It moves {size(cost.moved_bytes)}, and each shard needs {size(cost.free_bytes_per_shard)} of free "
        f"disk, before compression. Indexes: {indexes}."
    )


def plan_view(plan: Plan) -> RenderableType:
    """The verdict comes last, so that it is what stays on the screen."""
    decisions = table("Collection", "Decision", "Why", ">Work", f">At {size(plan.size_bytes)}")
    for each in plan.collections:
        word = each.action + " on" * (each.action == "shard") + " to" * (each.action in ("refine", "reshard"))
        decision = plain(f"{word} {key_text(each)}", "green") if each.key else plain("leave", "dim")
        cells = (each.why, share_text(each.work_share), size(each.projected_bytes))
        decisions.add_row(plain(each.collection), decision, *map(plain, cells))
    if plan.transactions.count:
        commits = 1 - sum(each.work_share for each in plan.collections)
        decisions.add_row(plain("commits of transactions", "dim"), "", "", plain(share_text(commits), "dim"))
    remarks = [
        f"{each.collection}: {' '.join(each.reasons[:2])}"
        for each in plan.collections
        if each.why in _EXPLAINED
    ]
    remarks += [
        f"{each.collection}: these then ask more shards: {'; '.join(each.gets_worse)}"
        for each in plan.collections
        if each.gets_worse
    ]
    remarks += [f"{', '.join(group.fields)}: {group.reasons[0]}" for group in plan.groups]
    if plan.against:
        remarks += [f"Your plan: {each}" for each in (*plan.against.limits, *plan.against.differences)]
    ordered = by_urgency(plan.problems)
    shown = [each for place, each in enumerate(ordered) if place < _MOST_PROBLEMS or each.kind in _STYLES]
    shown = shown[: 3 * _MOST_PROBLEMS]
    parts: list[RenderableType] = [decisions, "", *(part for each in remarks for part in (plain(each), ""))]
    if shown:
        parts += [
            plain("What breaks: refusals, then by share of the workload", "bold"),
            *map(_problem, shown),
            "",
        ]
    if hidden := len(plan.problems) - len(shown):
        parts.append(plain(f"{counted(hidden, 'more problem')} in --report and --json.", "dim"))
    where = f"Measured by replay on {plan.lab_shards} shards. Sizes, keys and speed-ups are modelled."
    parts += [*(plain(note, "dim") for note in (*plan.notes, where)), ""]
    curves = table("Times the load of one server, by shards", *(f">{each.shards}" for each in plan.speedup))
    for label, points in curves_of(plan).items():
        curves.add_row(label, *(f"{factor:.1f}" for factor in points.values()))
    parts += [curves, "", plain(plan.verdict, "bold"), *[plain(cost_text(plan))] * bool(plan.roll_out)]
    if change := plan.best_change:
        parts.append(
            plain(
                f"The change that would gain most, to {change.speedup_if_cured:.1f} times: "
                f"{change.subject}. {change.effect} {change.remedy}"
            )
        )
    return Group(*parts)


def _problem(problem: Problem) -> RenderableType:
    kind = problem.kind + " (modelled)" * (problem.evidence == "modelled")
    heading = Text.assemble(
        f"{share_text(problem.share):>4} ",
        (kind, _STYLES.get(problem.kind, "yellow")),
        " ",
        plain(problem.subject),
    )
    lines = filter(None, (senders_text(problem), f"{problem.effect} {problem.remedy}"))
    return Group(heading, *(Padding(plain(line, "dim"), (0, 0, 0, 5), expand=False) for line in lines))
