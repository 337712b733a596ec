"""How large a plan takes each collection to become, with no server."""

from datetime import timedelta

import pytest

from advisor_support import decided
from shardlab.advisor.inputs.goal import GB, GivenSizes
from shardlab.errors import ShardlabError
from written_workloads import INC, START, logged, op, shape, things


def projected(data, *shapes, size="1TB", schemas=None):
    with decided(
        {f"d.{name}": each for name, each in data.items()}, logged(*shapes), schemas, size=size
    ) as found:
        return {name[2:]: round(each / GB / 1024, 2) for name, each in found.measure.sizes.projected.items()}


def test_growth_comes_from_inserts_and_upserts_less_deletes():
    data = {name: things(50) for name in ("inserted", "upserted", "queue", "still")}
    shapes = [
        shape([op("inserted", "insert")], 3000),
        shape(
            [op("upserted", "update", filter={"_id": 1}, update=INC, upsert=True)],
            1000,
            written=1,
            upserted=1,
        ),
        *(shape([op("queue", kind)], 500) for kind in ("insert", "delete")),
    ]
    assert projected(data, *shapes) == {"inserted": 0.75, "upserted": 0.25, "queue": 0, "still": 0}
    assert projected(data, shape([op("inserted", "insert")], 20))["inserted"] == pytest.approx(
        0.625, abs=0.01
    )
    assert projected(data, *shapes, size=["1TB", "d.still=512GB"])["inserted"] == 0.37


def test_size_goes_to_what_arrives_now_and_what_expires_keeps_its_part():
    def dated(first, last):
        return things(100, at=lambda n, _: START + timedelta(days=first + (last - first) * n / 100))

    data = {
        "archive": dated(0, 100),
        "old": dated(0, 400),
        "new": dated(350, 400),
        "sessions": dated(399, 400),
    }
    expiring = {"d.sessions": {"indexes": [{"key": {"at": 1}, "name": "ttl", "expireAfterSeconds": 1}]}}
    found = projected(data, shape([op("sessions", "insert")], 9000), schemas=expiring)
    assert (found["archive"], found["sessions"]) == (0, 0.25) and found["new"] > 1.5 * found["old"] > 0


def test_a_size_is_given_once():
    assert GivenSizes.parse(["a.b=1GB", "2GB"]) == (2 * GB, {"a.b": GB}) and GivenSizes.parse(5) == (5, {})
    with pytest.raises(ShardlabError, match="twice"):
        GivenSizes.parse(["1GB", "2GB"])
