"""How a plan keeps a transaction's documents on one shard, with no server."""

from datetime import timedelta
from random import Random

import pytest
from bson import ObjectId

from advisor_support import decided
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.model.links import Link
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.summary import other_plan
from written_workloads import (
    IDEAL,
    INC,
    START,
    logged,
    op,
    shape,
    unique,
    written,
)


def warehouses(names=("W", "S_W", "H_W")):
    """Loaded one warehouse after another. The log lacks the inserted history, as a real one does."""
    random, moment = Random(3), iter(range(10**6))

    def made(**fields):
        return {
            "_id": ObjectId(ObjectId.from_datetime(START).binary[:4] + next(moment).to_bytes(8)),
            **fields,
        }

    w, s_w, h_w = names
    data = {
        "d.warehouse": [made(**{w: n}) for n in range(1, 9)],
        "d.stock": [made(**{s_w: n}, item=item) for n in range(1, 9) for item in range(100)],
        "d.history": [
            made(**{h_w: n}, district=random.randint(1, 20)) for n in range(1, 9) for _ in range(100)
        ],
    }
    examples = [
        [
            op("warehouse", "update", filter={w: n}, update=INC, transaction="t"),
            op(
                "stock", "update", filter={s_w: n, "item": random.randrange(100)}, update=INC, transaction="t"
            ),
            op("history", "insert", transaction="t"),
        ]
        for n in [*range(1, 9)] * 12
    ]
    shapes = [shape(list(steps), len(examples)) for steps in zip(*examples, strict=True)]
    return data, logged(*shapes, transactions=[examples]), {"d.stock": unique(s_w, "item")}


@pytest.mark.parametrize("names", [("W", "S_W", "H_W"), ("lager", "depot", "site")])
def test_a_transactions_collections_are_zoned_together_whatever_the_loader_and_the_names(names):
    with decided(*warehouses(names)) as decisions:
        assert {each.key.parts[0] for each in decisions.design.values()} == {(name, 1) for name in names}
        assert decisions.measure.database.crossing(0, decisions.design, 4) == 0
        assert decisions.speedup == pytest.approx(IDEAL, rel=0.02)
        [group] = written(decisions).together
        assert (len(group.collections), group.split_at) == (3, [3, 5, 7])
        assert decisions.curve(decisions.design)[32] < 8
        assert Gains(decisions).obstacle(64) == "transactions fall on few shards"


def test_pinned_keys_that_a_loader_made_look_rising_are_not_condemned():
    pins = {"d.warehouse": "W:1", "d.stock": "S_W:1,item:1", "d.history": "H_W:1,_id:1"}
    with decided(*warehouses(), pinned=pins) as decisions:
        assert {each.why for each in collection_plans(decisions)} == {"pinned"}
        assert all(each.zones for each in decisions.design.values())


def test_keys_that_only_start_alike_do_not_hold_a_transaction_together():
    with decided(*warehouses()) as decisions:
        apart = {name: choice._replace(zones=None) for name, choice in decisions.design.items()}
        assert decisions.measure.database.crossing(0, apart, 4) == pytest.approx(15 / 16, abs=0.07)
        assert decisions.curve(apart)[4] < decisions.speedup / 2


def test_two_links_with_the_same_ranges_leave_no_collection_outside_the_zones():
    with decided(*warehouses()) as decisions:
        linking = decisions.measure.linking
        (whole,) = linking.links
        for left_out in whole.members:
            linking.links = [Link(tuple(each for each in whole.members if each != left_out)), whole]
            assert Decisions(decisions.measure, {}, {}).speedup == pytest.approx(IDEAL, rel=0.02)


def test_another_plan_is_told_which_decision_it_would_gain_by():
    with decided(*warehouses()) as decisions:
        apart = {name: each._replace(zones=None) for name, each in decisions.design.items()}
        (difference,) = other_plan(decisions, apart).differences
        assert f"kept together by zones, it would carry {IDEAL:.1f} times" in difference
        assert other_plan(decisions, decisions.design).differences == []


def test_an_insert_takes_its_tenant_from_another_step_where_the_likeliest_is_skipped():
    data, workload, schemas = warehouses(("W", "S_W", "S_W"))
    for example in workload.transactions[0].examples[::3]:
        del example[1]
    with decided(data, workload, schemas) as decisions:
        assert (
            decisions.measure.database.crossing(0, decisions.design, 4) == 0
            and len(decisions.members(*decisions.zones)) == 3
        )


def test_a_field_that_only_an_import_wrote_ties_no_insert():
    data, workload, schemas = warehouses()
    imported = [each | {"S_W": each["H_W"]} for each in data["d.history"]]
    later = ObjectId.from_datetime(START + timedelta(hours=1)).binary[:4]
    new = [{"_id": ObjectId(later + n.to_bytes(8)), "H_W": 1 + n % 8, "district": 1} for n in range(30)]
    with decided(data | {"d.history": imported + new}, workload, schemas) as decisions:
        assert [link.field("d.history") for link in decisions.measure.linking.links] == ["H_W"]
        assert decisions.design["d.history"].key.fields[0] == "H_W"
