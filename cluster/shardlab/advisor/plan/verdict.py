"""What a person must decide, in a few sentences. Pure."""

from collections.abc import Iterator

from shardlab.advisor.inputs.goal import MOST_SHARDS, ONE_SERVER
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.judging.reasons import carries
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.results import Plan
from shardlab.common.wording import counted, size

_IDLE_CORES = 0.5  # Any server that would be sharded has several.


def why_not_yet(decisions: Decisions) -> str:
    """Only a log of every operation can show that a server is idle."""
    measure, workload = decisions.measure, decisions.measure.workload
    held = (
        measure.sizes.total if measure.is_size_given else sum(one.bytes for one in measure.sampled.values())
    )
    if decisions.present or held > ONE_SERVER or not (workload.is_complete and workload.seconds):
        return ""
    seconds = sum(each.effort.cpu_seconds for each in workload.shapes) or measure.database.one_server / 1e6
    if (cores := seconds / workload.seconds) >= _IDLE_CORES:
        return ""
    larger = "" if measure.is_size_given else " If production is larger, say so with --size."
    return (
        f"Do not shard yet: the data is {size(held)}, and the log shows {max(cores, 0.01):.0%} of one core "
        f"at work.{larger}"
    )


def verdict_of(plan: Plan, decisions: Decisions) -> str:
    not_yet = why_not_yet(decisions)
    return " ".join(
        [*[not_yet] * bool(not_yet), *_decision(plan, decisions), *_consequences(plan), *_others(plan)]
    )


def _decision(plan: Plan, decisions: Decisions) -> Iterator[str]:
    shards, speedup, actions = (
        plan.for_shards,
        decisions.score.speedup,
        [each.action for each in plan.collections],
    )
    if set(actions) == {"leave"}:
        yield f"Shard nothing: on {shards} shards no plan was found that carries more than one server does."
    else:
        sentence = carries(speedup, shards, "this plan", plan.useful_shards)
        yield sentence + (
            f", because {Gains(decisions).obstacle(MOST_SHARDS)}."
            if plan.useful_shards < MOST_SHARDS
            else "."
        )
        if plan.present:
            changes = (
                f"{action} {actions.count(action)}"
                for action in ("keep", "refine", "reshard", "shard")
                if action in actions
            )
            yield f"{', '.join(changes).capitalize()} of {counted(len(actions), 'collection')}."
        else:
            yield f"Shard {actions.count('shard')} of {counted(len(actions), 'collection')}."
        if speedup < ABOUT_EQUAL:
            yield "That spreads the data, but not the work."
    if ordered := Gains(decisions).as_ordered():
        yield f"First make its batch inserts unordered, or it may carry as little as {ordered:.1f} times."
    if broken := decisions.scored(decisions.design).limits:
        yield f"It breaks {counted(len(broken), 'limit')}. {broken[-1]}"


def _others(plan: Plan) -> Iterator[str]:
    for name, other in (("The present keys carry", plan.present), ("Your plan carries", plan.against)):
        if other:
            factor = next(each.factor for each in other.speedup if each.shards == plan.for_shards)
            limits = f", with {counted(len(other.limits), 'limit')} broken" * bool(other.limits)
            yield f"{name} {factor:.1f} times{limits}."


def _consequences(plan: Plan) -> Iterator[str]:
    if not plan.operations:
        yield "With no workload, only inserts were modelled, and nothing was replayed."
    if refused := sum(each.outcome == "refused" for each in plan.operations):
        yield f"First change {counted(refused, 'operation')} that MongoDB will refuse."
    for outcome, text in (("scatter", "will ask every shard"), ("not-judged", "could not be judged")):
        if share := sum(each.share for each in plan.operations if each.outcome == outcome):
            yield f"{max(0.01, share):.0%} of operations {text}."
    if crossing := plan.transactions.cross_shard_at_scale:
        yield f"About {max(0.01, crossing / plan.transactions.count):.0%} of transactions will cross shards."
