"""The steps from the database as it is to the plan, and back. Pure."""

import shlex
from collections.abc import Sequence

from shardlab.advisor.plan.results import CollectionPlan, Step
from shardlab.common.hints import hint, hints_for
from shardlab.common.wording import size
from shardlab.errors import run_hint
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.workload.refusals import Version


def roll_out(collections: Sequence[CollectionPlan], name: str, shards: int, *, zoned: bool) -> list[Step]:
    plan, changed = shlex.quote(name), [each for each in collections if each.action in ("refine", "reshard")]
    is_applied = zoned or any(each.action == "shard" for each in collections)
    if not (changed or is_applied):
        return []
    test = (
        "Change the application: every refusal, then what asks every shard most often. Run its tests under "
        "the plan. Save the findings that must stay, so that only new ones fail."
    )
    gates = ("--write-allow-file allowed.txt", "--fail-on-scatter --allow-file allowed.txt")
    convert = (
        "Start config servers and routers, add the replica set as the first shard, and point the application "
        "at the routers. Nothing is sharded yet."
    )
    disk = max((each.cost.free_bytes_per_shard for each in changed if each.cost), default=0)
    rekey = f"Change the keys, one at a time. Each shard needs {size(disk)} of free disk."
    apply = (
        "Check the plan, then apply it. It builds an index for each key that has none. --presplit gives each "
        "shard one range, which is the layout that was scored, and can take days. The balancer alone would "
        "leave many small ranges, so that a query for one value may reach more shards."
    )
    return [
        Step(test, [run_hint(f"run --plan {plan} {flags} -- pytest") for flags in gates]),
        Step("Take a backup, and check that it restores."),
        *[Step(convert)] * (not any(each.present_key for each in collections)),
        Step(f"Add shards until there are {shards}. Set URI to the routers' connection string."),
        *[Step(rekey, [_rekeying(each.action, each.collection, each.key) for each in changed])]
        * bool(changed),
        *[Step(apply, [run_hint(f'apply {plan} --uri "$URI" --presplit{dry}') for dry in (" --dry-run", "")])]
        * is_applied,
    ]


def roll_back(collections: Sequence[CollectionPlan], version: Version, *, zoned: bool) -> list[Step]:
    new = [each.collection for each in collections if each.action == "shard"]
    changed = [each for each in collections if each.action in ("refine", "reshard")]
    steps = []
    if new and not any(each.present_key for each in collections):
        steps.append(
            Step(
                "Before `apply`, all the data is on the first shard: remove the others, and make it a "
                "plain replica set again."
            )
        )
    if zoned:
        steps.append(
            Step("To undo the zones, delete `together` from the plan and apply it again. Do that first.")
        )
    if new and version >= (8, 0):
        text = (
            "After `apply`, unshard what it sharded. That copies each to one shard, which needs room for "
            "all of it."
        )
        steps.append(Step(text, [_on_uri("unshard", collection=name) for name in new]))
    elif new:
        steps.append(
            Step(
                "After `apply`, MongoDB before 8.0 cannot unshard. Stop writes, dump what it sharded, "
                "and restore that unsharded."
            )
        )
    if changed:
        text = "To return to a present key, reshard to it. That copies the collection, also after `refine`."
        steps.append(
            Step(text, [_rekeying("reshard", each.collection, each.present_key) for each in changed])
        )
    return steps


def _rekeying(task: str, collection: str, key: KeyDocument | None) -> str:
    return _on_uri(task, collection=collection, key=ShardKey.parse(key or {}).spelled())


def _on_uri(task: str, **flags: str) -> str:
    with hints_for(None):
        return hint(task, **flags).removesuffix("URI") + '"$URI"'
