"""The steps from the database as it is to the plan, and back. Pure."""

from collections.abc import Sequence

from shardlab.advisor.plan.results import CollectionPlan
from shardlab.common.wording import size
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.sharding.steps.calls import BY_URI, TaskCall
from shardlab.sharding.steps.step import PlanStep, PrintedStep
from shardlab.workload.refusals import WRITES_WITHOUT_KEY, Version

_CONVERTING = (
    "Start config servers and routers. Copy your users and roles to them: a cluster keeps its logins on the "
    "config servers, so the replica set's own do not work through a router. Give it the same default read "
    "and write concerns too.",
    "Restart each member of the replica set with --shardsvr, the primary last, and add the set as the first "
    "shard. Expect downtime: writes stop for the election, or for the restart if there is one member.",
    "Point every client at the routers, also backups and scripts. That usually takes a restart of each. "
    "Do it before you add a shard: a client that is left behind is then refused, or writes documents "
    "that the routers do not find.",
)


def roll_out(
    collections: Sequence[CollectionPlan], name: str, shards: int, *, zoned: bool, is_cluster: bool
) -> list[PrintedStep]:
    """`name` is the plan file's. `is_cluster` says that the source is a sharded cluster already."""
    rekeyed = _rekeyed(collections)
    is_applied = zoned or any(plan.action == "shard" or plan.moves for plan in collections)
    steps = [_indexing(name)] if _new_indexes(collections) else []
    if not (rekeyed or is_applied):
        return [step.printed() for step in steps]
    steps += [_testing(name), _step("Take a backup, and check that it restores.")]
    if not is_cluster:
        steps += map(_step, _CONVERTING)
    steps.append(_step(f"Add shards until there are {shards}. Set URI to the routers' connection string."))
    if any(plan.action == "reshard" for plan in rekeyed):
        steps.append(_step(_giving_both_keys("Before a reshard")))
    if rekeyed:
        steps.append(_rekeying(rekeyed))
    if is_applied:
        steps.append(_applying(name, moves=any(plan.moves for plan in collections)))
    return [step.printed() for step in steps]


def roll_back(
    collections: Sequence[CollectionPlan], version: Version, *, zoned: bool, is_cluster: bool
) -> list[PrintedStep]:
    """In the order in which they are taken, so the last step of the roll-out is undone first."""
    newly_sharded = [plan.collection for plan in collections if plan.action == "shard"]
    steps = []
    if zoned:
        steps.append(_step("To undo the zones, delete `together` from the plan and apply it again."))
    if newly_sharded:
        steps.append(_unsharding(newly_sharded, version))
    if rekeyed := _rekeyed(collections):
        text = "To return to a present key, reshard to it. That copies the collection, also after `refine`. "
        # The present key may be one that `reshard` would refuse as jumbo.
        tasks = [_with_key("reshard", plan.collection, plan.present_key, force=True) for plan in rekeyed]
        steps.append(_step(text + _giving_both_keys("First"), *tasks))
    if moved := [plan.collection for plan in collections if plan.moves]:
        text = "give every `place` in the plan the same number, and apply it again"
        steps.append(_step(f"To gather {', '.join(moved)} and the others on one shard, {text}."))
    if (newly_sharded or moved) and not is_cluster:
        steps.append(_leaving_the_cluster(version))
    if indexes := _new_indexes(collections):
        text = f"To undo an index, hide it first, and drop it if nothing gets slower: {'; '.join(indexes)}."
        steps.append(_step(text))
    return [step.printed() for step in steps]


def _new_indexes(collections: Sequence[CollectionPlan]) -> list[str]:
    return [
        f"{Index.parse(index.key)} on {plan.collection}"
        for plan in collections
        for index in plan.indexes
        if not index.unique
    ]


def _indexing(name: str) -> PlanStep:
    text = (
        "Build the indexes on the server that you have, at a quiet time. A build reads the whole collection, "
        "and reads and writes go on meanwhile. Set URI to the server's connection string. You may stop here."
    )
    runs = ({"indexes_only": True, "dry_run": True}, {"indexes_only": True})
    return _step(text, *(TaskCall("apply", flags, (_as_argument(name),), BY_URI) for flags in runs))


def _as_argument(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _testing(name: str) -> PlanStep:
    text = (
        "Change the application: every refusal, then what asks every shard most often. Run its tests under "
        "the plan. Save the findings that must stay, so that only new ones fail."
    )
    saving = {"plan": name, "write_allow_file": "allowed.txt"}
    gating = {"plan": name, "fail_on_scatter": True, "allow_file": "allowed.txt"}
    return _step(text, *(TaskCall("run", flags, after_dashes=("pytest",)) for flags in (saving, gating)))


def _giving_both_keys(when: str) -> str:
    version = ".".join(map(str, WRITES_WITHOUT_KEY))
    return (
        f"{when}, make the application's filters give both keys, the old and the new. MongoDB routes by the "
        "old key until the copy ends, and by the new one from that moment. A filter with only the other key "
        f"asks every shard, and before {version} a write of one document is then refused."
    )


def _rekeying(rekeyed: list[CollectionPlan]) -> PlanStep:
    text = "Change the keys, one at a time."
    if disk := max((plan.cost.free_bytes_per_shard for plan in rekeyed if plan.cost), default=0):
        text += f" Each shard needs {size(disk)} of free disk."
    if any(plan.action == "reshard" for plan in rekeyed):
        text += " A reshard takes five minutes or more, and writes wait for some seconds at its end."
    return _step(text, *(_with_key(plan.action, plan.collection, plan.key) for plan in rekeyed))


def _applying(name: str, *, moves: bool) -> PlanStep:
    text = (
        "Check the plan, then apply it. It builds an index for each key that has none. --presplit gives each "
        "shard one range, which is the layout that was scored, and can take days. Writes wait briefly after "
        "each chunk. The balancer alone would leave many small ranges, so that a query for one value may "
        "reach more shards."
    )
    if moves:
        text += (
            " Moving a collection copies it, and takes five minutes or more. Before MongoDB 8.0 a whole "
            "database moves, and its writes fail meanwhile."
        )
    runs = ({"presplit": True, "dry_run": True}, {"presplit": True})
    return _step(text, *(TaskCall("apply", flags, (_as_argument(name),), BY_URI) for flags in runs))


def _unsharding(names: list[str], version: Version) -> PlanStep:
    if version < (8, 0):
        return _step(
            "MongoDB before 8.0 cannot unshard. To undo `apply`, stop writes, dump what it sharded, "
            "drop that, and restore it unsharded. The application is down meanwhile."
        )
    text = (
        "To undo `apply`, unshard what it sharded. That copies each to one shard, which needs room for all."
    )
    return _step(text, *(TaskCall("unshard", {"collection": name}, cluster=BY_URI) for name in names))


def _leaving_the_cluster(version: Version) -> PlanStep:
    text = (
        "You can stop here: a cluster with nothing sharded works. To return to a plain replica set, remove "
        "all shards but the first, and create on it any users that were added since. Then stop the "
        "application, restart the members without --shardsvr, and point the clients at them. "
    )
    if version >= (8, 3):
        return _step(
            text + "This cannot be undone: that replica set can never be a shard again. To keep the choice, "
            "restore a dump into a new replica set instead."
        )
    return _step(text + "From MongoDB 8.3 on, such a replica set can never be a shard again.")


def _step(text: str, *tasks: TaskCall) -> PlanStep:
    return PlanStep(None, text, tasks=tasks)


def _with_key(task: str, collection: str, key: KeyDocument | None, **flags: object) -> TaskCall:
    spelled = ShardKey.parse(key or {}).spelled()
    return TaskCall(task, {"collection": collection, "key": spelled, **flags}, cluster=BY_URI)


def _rekeyed(collections: Sequence[CollectionPlan]) -> list[CollectionPlan]:
    return [plan for plan in collections if plan.action in ("refine", "reshard")]
