"""What a workload says of its source, and the file of a capture."""

import json
import zipfile
from random import Random

import bson
import pytest

from log_lines import FIND, SET, counts, line, read_texts
from shardlab.capturing.windows import WINDOW_SECONDS, schedule
from shardlab.errors import ShardlabError
from shardlab.workload.capture_file import CAPTURE, CaptureFile
from shardlab.workload.reading import read_workload
from support import ROOT

STORED = ROOT / "tests/fixtures/stored/format-1.capture"


def settings(**to):
    entry = {"t": {"$date": "2025-01-01T00:00:00.000+01:00"}, "id": 48742, "msg": "Profiler settings changed"}
    return json.dumps(entry | {"attr": {"from": {"slowms": 100, "sampleRate": 1}, "to": to}}) + "\n"


def test_a_full_log_is_not_scaled(tmp_path):
    workload = read_texts(tmp_path, settings(slowms=-1, sampleRate=1) + line(FIND) * 5)
    assert (workload.kind, counts(workload), workload.warnings) == ("full-log", {"find {tenant: ?}": 5}, [])


def test_a_sampled_log_is_scaled_and_counts_an_update_once(tmp_path):
    statement, command = line(SET, type="update"), line({"update": "orders", "updates": [SET]}, ctx="conn2")
    workload = read_texts(
        tmp_path, settings(slowms=-1, sampleRate=0.05) + line(FIND) * 5 + statement + command
    )
    assert counts(workload) == {"find {tenant: ?}": 100, "update {_id: ?}": 20}
    assert (workload.kind, workload.is_complete) == ("sampled-log", False)
    assert "sampled, at a sampleRate of 0.05" in workload.warnings[-1]


def test_logs_of_different_sample_rates_are_not_scaled(tmp_path):
    log = "".join(settings(slowms=-1, sampleRate=rate) + line(FIND) for rate in (0.1, 0.5))
    workload = read_texts(tmp_path, log)
    assert counts(workload) == {"find {tenant: ?}": 2} and "several rates" in workload.warnings[-1]


@pytest.mark.parametrize("slowms", [1, 5, 100])
def test_a_log_of_slow_operations_warns_at_any_threshold(tmp_path, slowms):
    workload = read_texts(tmp_path, line(FIND, durationMillis=slowms) * 20)
    assert workload.kind == "slow-log" and "only slow operations" in workload.warnings[0]


@pytest.mark.parametrize(("seconds", "share"), [(1, 0.05), (300, 0.05), (10, 1), (86_400, 0.05)])
def test_windows_never_overlap_nor_exceed_their_share(seconds, share):
    windows, end = list(schedule(seconds, share, Random(1))), 0
    for start, length in windows:
        assert start >= end - 1e-9 and 0 < length <= WINDOW_SECONDS
        end = start + length
    assert end <= seconds + 1e-9 and sum(length for _, length in windows) <= seconds * share + 1e-9


def test_a_capture_of_format_1_opens_whole():
    file, workload = CaptureFile(STORED), read_workload([STORED])
    (orders,) = file.manifest.collections
    assert (orders.name, orders.documents, file.manifest.version) == ("stored.orders", 200, (8, 0))
    assert [index["key"] for index in orders.schema.indexes] == [{"_id": 1}, {"tenant": 1}]
    assert len(list(file.documents(orders.sample))) == 20 and list(file.documents(orders.touched))
    assert (workload.kind, workload.seconds) == ("capture", 0.5)
    assert workload.transactions[0].steps == [
        "find stored.orders {tenant: ?}",
        "update stored.orders {_id: ?}",
    ]


def test_a_newer_damaged_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "capture"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("shardlab-capture.bson", bson.encode({"format": 2}))
    with pytest.raises(ShardlabError, match=r"format 2.*Upgrade"):
        read_workload([path])
    content = STORED.read_bytes()
    path.write_bytes(content[:200] + bytes(50) + content[250:])
    with pytest.raises(ShardlabError, match="is damaged"):
        read_workload([path])
    path.write_bytes(content[:500])
    with pytest.raises(ShardlabError, match="not a whole file of `capture`"):
        CaptureFile(path)
    with pytest.raises(ShardlabError, match="nothing was changed"):
        CAPTURE.check(path, "--out")
    with pytest.raises(ShardlabError, match="Give it alone"):
        read_workload([STORED, path])
