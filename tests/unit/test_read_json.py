import gzip
import json
import re
import struct
from datetime import datetime

import bson
import pytest
from bson import Binary, Code, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson import json_util as extended
from hypothesis import given
from hypothesis import strategies as st

from shardlab.data.bson_encoding import decimal128
from shardlab.data.readers import json_records, json_stream
from shardlab.data.readers.files import DataFile, open_data, read_documents
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT

OID = "65a1b2c3d4e5f60718293a4b"
EVERY_TYPE = {
    "_id": ObjectId(OID),
    "int": 7,
    "long": Int64(2**53 + 1),
    "double": 2.0,
    "infinite": float("-inf"),
    "decimal": Decimal128("-19.990"),
    "date": datetime(2024, 1, 2, 3, 4, 5, 29000),
    "before_1970": datetime(1901, 2, 3),
    "after_9999": DatetimeMS(2**60),
    "uuid": Binary(bytes(range(16)), 4),
    "bytes": b"\x00\xff",
    "old_binary": Binary(b"x", 2),
    "regex": Regex("^a", "im"),
    "timestamp": Timestamp(5, 6),
    "code": [Code("f()"), Code("g()", {"n": Int64(2**40)})],
    "ends": [MinKey(), MaxKey(), None, [{"deep": [ObjectId(OID)]}]],
    "reference": {"$ref": "users", "$id": ObjectId(OID)},
    "text": 'Zoë "垢" \u2028 {[',
}
LAYOUTS = {
    "lines": lambda texts: "\n".join(texts) + "\n",
    "windows lines with gaps": lambda texts: "\ufeff" + "\r\n \r\n".join(texts),
    "old Mac lines": "\r".join,
    "lines with commas": ",\n".join,
    "one-line array": lambda texts: f"[{','.join(texts)}]",
    "indented array": lambda texts: json.dumps([json.loads(text) for text in texts], indent=2),
    "indented objects": lambda texts: "\n".join(json.dumps(json.loads(text), indent=2) for text in texts),
}


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="data.json"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


def records(path):
    return list(DataFile(path, ReadOptions(), SILENT).records())


def outcomes(path):
    return [(line, bson.decode(raw) if isinstance(raw, bytes) else raw.kind) for line, raw in records(path)]


@pytest.mark.parametrize("dialect", ["CANONICAL", "RELAXED", "LEGACY"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_type_survives_byte_for_byte(saved, dialect, layout):
    text = extended.dumps(EVERY_TYPE, json_options=getattr(extended, f"{dialect}_JSON_OPTIONS"))
    assert [raw for _, raw in records(saved(LAYOUTS[layout]([text, text])))] == [bson.encode(EVERY_TYPE)] * 2


@pytest.mark.parametrize("name", ["a.jsonl.gz", "A.NDJSON.GZ", "zipped-but-unnamed.json"])
def test_gzip(saved, name):
    assert list(read_documents(saved(gzip.compress(b'{"a": 1}\n{"a": 2}'), name))) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"$numberLong": "1"}', Int64(1)),
        ("18446744073709551615", Decimal128("18446744073709551615")),
        ("12345678901234567.89", Decimal128("12345678901234567.89")),
        ("1e-400", Decimal128("1e-400")),
        ("[0.10000000000000001, 0.30000000000000004, 0.0, 1.50]", [0.1, 0.1 + 0.2, 0.0, 1.5]),
        ('{"a": 1, "a": 1}', {"a": 1}),
        ('"\\u003a"', ":"),
        ("-Infinity", float("-inf")),
        ('{"$date": "2024-01-02 05:30:00+0530"}', datetime(2024, 1, 2)),
        ('{"$date": 1704153600000}', datetime(2024, 1, 2)),
        ('{"$binary": "AA==", "$type": "ffffff80"}', Binary(b"\0", 128)),
        ('{"$regex": "a query, not a value"}', {"$regex": "a query, not a value"}),
        (
            f'[ObjectId("{OID}"), ISODate("2024-01-02T00:00:00Z"), NumberLong(3), "NumberLong(3)"]',
            [ObjectId(OID), datetime(2024, 1, 2), Int64(3), "NumberLong(3)"],
        ),
    ],
)
@pytest.mark.parametrize("frame", ['{"v": %s}\n', '[{"v": %s}]'])
def test_other_spellings(saved, frame, text, value):
    assert records(saved(frame % text)) == [(1, bson.encode({"v": value}))]


def test_deprecated_types_keep_their_own_bytes(saved):
    [(_, raw)] = records(saved('{"s": {"$symbol": "x"}, "l": [{"$undefined": true}]}'))
    assert raw[4:-1] == b"\x0es\0\x02\0\0\0x\0" + b"\x04l\0\x08\0\0\0\x060\0\0"


@given(st.from_regex(r"-?[0-9]{1,17}(\.[0-9]{0,17})?", fullmatch=True))
def test_the_quick_decimal_agrees_with_pymongo(text):
    assert decimal128(text).bid == Decimal128(text).bid


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"a": 1,}', "a comma after the last item"),
        ("{'a': 1}", "double quotes"),
        ("7", "must be a JSON object"),
        ('{"a": {"$oid": "xyz"}}', "'xyz' is not a valid $oid"),
        ('{"a": {"$oid": null}}', "not a valid $oid"),
        ('{"a": {"$date": "2024-02-30"}}', "not a valid $date"),
        ('{"a": {"$date": 1, "b": 2}}', "other fields"),
        ('{"a": {"$numberInt": "3000000000"}}', "out of range"),
        ('{"a": {"$numberLong": 1.5}}', "not a whole number"),
        ('{"a": {"$numberDecimal": "1.2.3"}}', "not a decimal"),
        ('{"a": {"$binary": {"base64": "!", "subType": "00"}}}', "not a valid $binary"),
        ('{"a": {"$timestamp": 4}}', "not a valid $timestamp"),
        ('{"a": {"b": "x:y", "b": 2}}', "the field 'b' is there twice"),
        ('{"a": 0.' + "123" * 12 + "}", "34 digits"),
        ('{"a": 1e400}', "too large for a double"),
        ('{"a": ' + "9" * 40 + "}", "34 digits"),
        ('{"a\\u0000": 1}', "NUL"),
        ('{"a": "\\udce9"}', "not UTF-8"),
        pytest.param('{"a":' * 200 + "1" + "}" * 200, "more than 180 deep", id="deep"),
        pytest.param('{"a":' + "[" * 5000 + "]" * 5000 + "}", "more than 180 deep", id="very deep"),
    ],
)
@pytest.mark.parametrize("frame", ['{"n": 1}\n\n%s\n{"n": 2}', '[{"n": 1},\n\n%s,\n{"n": 2}]'])
def test_a_bad_record_is_named_and_its_neighbours_are_kept(saved, frame, bad, cause):
    path = saved(frame % bad)
    assert [outcome for outcome in outcomes(path) if outcome[0] != 3] == [(1, {"n": 1}), (4, {"n": 2})]
    with pytest.raises(ShardlabError, match=f"data.json, line 3: .*{re.escape(cause)}"):
        list(read_documents(path))


def test_a_first_line_that_is_cut_short_costs_only_itself(saved):
    assert outcomes(saved('{"a": [1, \n{"a": 2}\n')) == [(1, "malformed"), (2, {"a": 2})]


def test_a_record_in_a_one_line_array_is_named_by_its_number(saved):
    with pytest.raises(ShardlabError, match="line 1, record 3: "):
        list(read_documents(saved('[{}, {}, {"a": nope}]')))


@pytest.mark.parametrize("window", [1, 2, 3, 7, 20])
def test_the_edge_of_the_window_changes_nothing(saved, monkeypatch, window):
    monkeypatch.setattr(json_stream, "CHUNK", window)
    path = saved('[{"a": "}\\"]"},\n 12345,\n{"b": oops, "c": ["{", /}"/]},\n\n{"d": {"e": 1.25}}]')
    assert outcomes(path) == [(1, {"a": '}"]'}), (2, "malformed"), (3, "malformed"), (5, {"d": {"e": 1.25}})]


def test_an_overlong_line_is_stepped_over(saved, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD_CHARACTERS", 50)
    path = saved('{"n": 1}\n{"a": "' + "x" * 200 + '"}\n{"n": 2}')
    assert outcomes(path) == [(1, {"n": 1}), (2, "too large"), (3, {"n": 2})]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '[{"a": 1},\n{"a": 2}', "line 2: the file ends before its array is closed"),
        ("a.json", '[{"a": 1},\n{"a": "cut', "line 2: .* never closed"),
        ("a.json", '[{"a": 1},\n{"a": 2,\n{"a": 3}]', "line 2: .* no partner"),
        ("a.json", "// notes\n[\n]", "line 1: .* found '// notes'"),
        ("a.json.gz", gzip.compress(b'{"a": 1}\n' * 99, mtime=0)[:-9], "gzip data is cut short"),
        ("a.bson", bson.encode({"a": 1}) + bson.encode({"a": 2})[:-3], "record 2 is cut short"),
        ("a.bson", '{"a": 1}', "record 1 is not BSON"),
        ("a.json", "[]", "holds no records"),
        ("a.csv", "only,a,header", "holds no records"),
        ("a.bson", "", "holds no records"),
        ("a.xlsx", "", "not named as a file that shardlab reads"),
    ],
)
def test_an_unreadable_file_says_why(saved, name, content, cause):
    with pytest.raises(ShardlabError, match=cause):
        list(read_documents(saved(content, name)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_bson_passes_through_and_a_damaged_document_is_stepped_over(saved, pack):
    good, damaged = bson.encode(EVERY_TYPE), struct.pack("<i", 8) + b"\x55a\0\0"
    first, second, third = records(saved(pack(good + damaged + good), "dump.bson"))
    assert first == third == (None, good)
    assert "not valid BSON" in second[1].reason


@pytest.mark.parametrize("indent", [None, 2])
def test_records_wrapped_in_an_object_are_pointed_out(tmp_path, indent):
    path, answer = tmp_path / "answer.json", {"page": 1, "tags": [1, 2], "data": [{"n": 1}, {"n": 2}]}
    path.write_text(json.dumps(answer, indent=indent))
    (warning,) = open_data(path, ReadOptions(), SILENT)[0].warnings
    assert "one document, whose field 'data' holds 2 objects" in warning
    path.write_text(json.dumps([answer, answer], indent=indent))
    assert open_data(path, ReadOptions(), SILENT)[0].warnings == []
