"""Whether a dump holds documents that its own time to live would delete."""

import json
from datetime import UTC, datetime, timedelta

import bson
import pytest
from bson import DatetimeMS

from shardlab.data.sources import PreviewedDump
from shardlab.errors import ShardlabError

OLD, NEW = datetime(2020, 1, 1), datetime.now(UTC) + timedelta(days=1)


def dump_with(folder, field, document):
    (folder / "shop").mkdir()
    (folder / "shop/visits.bson").write_bytes(bson.encode({"_id": 1}) + bson.encode(document))
    index = {"key": {field: 1}, "name": "ttl", "expireAfterSeconds": 60}
    (folder / "shop/visits.metadata.json").write_text(json.dumps({"indexes": [index]}))
    return folder


@pytest.mark.parametrize(
    ("field", "document"),
    [
        ("at", {"at": OLD}),
        ("at", {"at": [NEW, OLD]}),
        ("at", {"at": DatetimeMS(-(2**60))}),
        ("steps.at", {"steps": [{"at": NEW}, {"at": OLD}]}),
    ],
)
def test_one_expired_document_stops_the_load(tmp_path, field, document):
    with pytest.raises(ShardlabError, match=r"shop\.visits that are past.*--expired keep"):
        PreviewedDump(dump_with(tmp_path, field, document))


@pytest.mark.parametrize(
    "document", [{"at": NEW}, {"at": "2020-01-01"}, {"at": {"day": OLD}}, {"other": OLD}]
)
def test_with_none_the_time_to_live_is_restored_as_it_was(tmp_path, document):
    [schema] = PreviewedDump(dump_with(tmp_path, "at", document)).schemas.values()
    assert schema.indexes[0]["expireAfterSeconds"] == 60
