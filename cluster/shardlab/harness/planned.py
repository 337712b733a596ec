"""Putting tests under a plan."""

from collections.abc import Collection

from msgspec.structs import replace

from shardlab.common.connections import Client, Namespace
from shardlab.harness.spreading import use_once
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.plan_file import PlanFile


def apply_for_tests(client: Client, plan: PlanFile, but: Collection[str] = ()) -> None:
    """`but` names the collections to which a flag or a marker gives a key of its own."""
    groups = (
        replace(group, collections=[name for name in group.collections if name not in but])
        for group in plan.together
    )
    together = [group for group in groups if len(group.collections) > 1]
    if collections := {name: planned for name, planned in plan.collections.items() if name not in but}:
        apply_plan(client, replace(plan, collections=collections, together=together), for_tests=True)
    for name, planned in collections.items():
        if planned.key or planned.place:
            use_once(client, Namespace.parse(name))


def apply_again(client: Client, plan: PlanFile, name: str, but: Collection[str] = ()) -> None:
    """To one collection that was dropped, and so to those that share its shards."""
    group = plan.group_of(name)
    apply_for_tests(
        client, plan, but={*but, *(plan.collections.keys() - {name, *(group.collections if group else ())})}
    )
