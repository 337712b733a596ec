"""Shapes hold no data, also where it is a part of a field's path."""

from functools import partial
from itertools import product

import pytest

from log_lines import FIND, counts, line, read_texts
from planted import Planter, marks_in
from shardlab.reports.json_output import to_json
from shardlab.workload.field_paths import masked_path, masked_words
from shardlab.workload.listing import listing_of
from shardlab.workload.logs import shape_table
from shardlab.workload.shapes import shape_of
from shardlab.workload.stand_ins import without_values

NAMES = ["".join(letters) for letters in product("klmnopqrstuv", repeat=3)]


@pytest.fixture
def read(tmp_path):
    return partial(read_texts, tmp_path)


def find(query, **more):
    return line({"find": "orders", "filter": query} | more)


def update(query, changed):
    return line({"q": query, "u": {"$set": dict.fromkeys(changed, 1)}}, type="update")


@pytest.mark.parametrize(
    ("path", "masked"),
    [
        ("grants.64f0c2aa9b1e8a0012345678.role", "grants.?.role"),
        ("grants.ann.lee@example.co.uk", "grants.?"),
        ("seen.3f2b8c1e-9d4a-4c6b-8e2f-1a2b3c4d5e6f", "seen.?"),
        ("items.3.price", "items.?.price"),
        ("hits.10.0.0.1", "hits.?"),
        ("days.2025-01-31", "days.?"),
        ("votes.O'Brien", "votes.?"),
        ("phones.+4915112345678", "phones.?"),
        ("carts.cus_N4f9Xk2Lq8Zr", "carts.?"),
        ("64f0c2aa9b1e8a0012345678", "?"),
        ("user_1234567.name", "?.name"),
    ],
)
def test_a_step_that_looks_like_data_is_masked(path, masked):
    assert masked_path(path) == masked


@pytest.mark.parametrize(
    "path",
    ["address.line1", "hash.sha256", "a.b1", "@timestamp", "Sales 2024", "items.$[line].größe", "o.$id"],
)
def test_a_field_s_name_stays(path):
    assert masked_path(path) == path


def test_a_comment_keeps_its_place_in_the_code_and_loses_its_ids():
    comment = "cart.py:1204 user=ann@example.com trace 64f0c2aa9b1e8a00 from 10.0.0.7"
    assert masked_words(comment) == "cart.py:1204 user=? trace ? from ?"


@pytest.mark.parametrize("keys", [8, 1500])
def test_a_map_s_keys_make_no_shapes_and_are_masked_wherever_they_are(read, keys):
    log = find({"votes.total": 1, "address.city": 1}) * 20
    log += "".join(update({"_id": 1, f"votes.{name}": 0}, [f"seen.{name}.at"]) for name in NAMES[:keys])
    log += find({"votes.zed": 1}, sort={"seen.zed.at": 1}, txnNumber=1, autocommit=False)
    workload = read(log)
    assert {(shape.shape, shape.detail): shape.count for shape in workload.shapes} == {
        ("{address.city: ?, votes.total: ?}", ""): 20,
        ("{_id: ?, votes.?: ?}", "sets seen.?.at"): keys,
        ("{votes.?: ?}", "sorted by seen.?.at"): 1,
    }
    assert workload.transactions[0].steps == ["find shop.orders {votes.?: ?}"]
    (written,) = (shape for shape in workload.shapes if shape.kind == "update")
    assert len({str(example.filter) for example in written.examples}) >= min(keys, 900)
    assert written.effort.operations == keys


def test_names_on_top_are_data_only_if_numbered_or_very_many(read):
    assert len(read("".join(find({name: 1}) for name in NAMES[:50])).shapes) == 50
    assert counts(read("".join(find({"_id": 1, name: 1}) for name in NAMES))) == {"find {?: ?, _id: ?}": 1728}
    assert counts(read("".join(find({f"day_{day}": 1}) for day in range(10)))) == {"find {day_?: ?}": 10}


def test_the_many_fields_of_one_part_are_no_map(read):
    fields = [f"profile.{name}" for name in NAMES[:12]]
    workload = read(update({"_id": 1}, fields) + update({"_id": 1}, fields[:3]))
    assert "?" not in "".join(shape.detail for shape in workload.shapes)


def test_expressions_have_shapes_by_their_structure(read):
    def prisma(field, *values):
        terms = [{"$eq": [f"${field}", {"$literal": value}]} for value in values]
        return {"$expr": {"$and": [{"$or": terms}, {"$ne": [f"${field}", "$$REMOVE"]}]}}

    log = (
        find(prisma("email", "$ann"))
        + find(prisma("email", "bo", {"$oid": "0" * 24}))
        + find(prisma("id", 1))
    )
    assert counts(read(log)) == {
        "find {$expr: {$and: [{$ne: [$email, $$REMOVE]}, {$or: [{$eq: [$email, ?]}]}]}}": 2,
        "find {$expr: {$and: [{$ne: [$id, $$REMOVE]}, {$or: [{$eq: [$id, ?]}]}]}}": 1,
    }
    assert shape_of(without_values(prisma("id", "?number"))) == shape_of(prisma("id", 1))
    assert shape_of({"$expr": {"$in": ["$a.7", [1, {"ann": 2}]]}}) == "{$expr: {$in: [$a.?, ?]}}"


def test_the_databases_of_many_tenants_are_counted_together(read, monkeypatch):
    monkeypatch.setattr(shape_table, "MAX_SHAPES", 20)
    inside = {"txnNumber": 1, "autocommit": False}
    log = line(FIND) * 5
    log += "".join(
        line(FIND | inside | {"txnNumber": n}, ns=f"{name}.orders") for n, name in enumerate(NAMES[:100])
    )
    workload = read(log)
    listed = {shape.collection: shape.count for shape in workload.shapes}
    assert (
        listed == {"*.orders": 99, "shop.orders": 5, "kkk.orders": 1} and "--database" in workload.warnings[0]
    )
    assert {example.collection for example in workload.shapes[0].examples} == {"*.orders"}
    assert [one.count for one in workload.transactions] == [99, 1] and workload.has_merged_databases
    assert counts(read(log, database=NAMES[70])) == {"find {tenant: ?}": 1}


@pytest.mark.parametrize("seed", range(10))
def test_no_planted_value_is_listed(read, seed):
    workload = read(Planter(seed).log())
    assert not marks_in(to_json(listing_of(workload)))
    assert len(workload.shapes) < 25 and not workload.skipped and marks_in(repr(workload))
