from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from bson import ObjectId

from shardlab.data.generators import Fields, generate
from shardlab.errors import ShardlabError


def documents(fields, count=5, seed=1):
    return list(generate(msgspec.convert(fields, Fields), count, seed))


def values(count=5, **field):
    return [document["f"] for document in documents({"f": field}, count)]


def test_sequence_cycles_and_spells():
    assert values(type="sequence", start=10, step=5) == [10, 15, 20, 25, 30]
    assert values(3, type="sequence", cycle=2, prefix="d-", digits=3) == ["d-001", "d-002", "d-001"]


def test_clock_runs_from_its_start_or_up_to_its_end():
    noon, minute = datetime(2024, 5, 1, 12, tzinfo=UTC), timedelta(minutes=1)
    assert values(2, type="clock", start="2024-05-01T12:00:00", step=60) == [noon, noon + minute]
    assert values(2, type="clock", until="2024-05-01T14:00+02:00", step=60) == [
        noon - 2 * minute,
        noon - minute,
    ]


def test_jitter_disorders_a_clock_within_its_bound():
    exact, loose = values(100, type="clock"), values(100, type="clock", jitter=5)
    assert loose != sorted(loose)
    assert all(0 <= (one - other).total_seconds() <= 5 for one, other in zip(exact, loose, strict=True))


def test_a_clock_that_leaves_the_calendar_is_refused():
    with pytest.raises(ShardlabError, match="runs off the calendar"):
        values(1000, type="clock", step=1e9)


def test_object_ids_rise_and_uuids_do_not():
    ids, uuids = values(500, type="objectid"), [each.as_uuid() for each in values(500, type="uuid")]
    assert ids == sorted(set(ids))
    assert uuids != sorted(uuids) and len(set(uuids)) == 500 and uuids[0].version == 4


def test_uniform_gives_whole_numbers_unless_an_end_is_a_float():
    assert set(values(200, type="uniform", min=1, max=3)) == {1, 2, 3}
    assert all(1 <= each <= 3 and each % 1 for each in values(200, type="uniform", min=1.0, max=3))


def test_zipf_and_choice_follow_their_weights():
    zipf = Counter(values(11_000, type="zipf", values=3))
    assert [zipf[rank] for rank in (1, 2, 3)] == pytest.approx([6000, 3000, 2000], rel=0.06)
    choice = Counter(values(4000, type="choice", values=["a", "b", "c"], weights=[3, 1, 0]))
    assert choice == pytest.approx({"a": 3000, "b": 1000}, rel=0.1)


def test_nested_padding_and_literals():
    inner = {"pad": {"type": "padding", "bytes": 3}, "id": {"type": "constant", "value": {"$oid": "a" * 24}}}
    assert values(1, type="nested", fields=inner) == [{"pad": "xxx", "id": ObjectId("a" * 24)}]


def test_the_seed_alone_decides_a_fields_values():
    name = {"name": {"type": "text"}}
    assert documents(name) == documents(name) != documents(name, seed=2)
    with_another = documents({"other": {"type": "text"}} | name)
    assert [each["name"] for each in with_another] == [each["name"] for each in documents(name)]
    assert with_another[0]["other"] != with_another[0]["name"]
