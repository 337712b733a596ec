"""Files as MongoDB's own tools write them, and as people save them."""

import codecs
import json
import re
from datetime import datetime

import bson
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Regex, Timestamp

from shardlab.data.readers.files import DataFile, read_documents
from shardlab.data.readers.records import ReadOptions, Rejection
from shardlab.data.sources import PreviewedFile
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT

OID = "65a1b2c3d4e5f60718293a4b"


@pytest.fixture
def read(tmp_path):
    """The records, as BSON so that types count or as the reason for their rejection, and the warnings."""

    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        file = DataFile(tmp_path / name, ReadOptions(**options), SILENT)
        return [raw.reason if isinstance(raw, Rejection) else raw for _, raw in file.records()], file.warnings

    return read


def encoded(*documents):
    return [bson.encode(document) for document in documents]


def column(*cells):
    return "v,price\n" + "".join(f'"{cell}",0.5\n' for cell in cells)


def holding(*values):
    return encoded(*({"v": value, "price": 0.5} for value in values))


EXPORTS = {
    "mongoexport's arrays and objects": (
        'tags,at\n"[""a"",""b""]","{""n"":{""$numberLong"":""3""}}"\n'
        '[],"{ ""$timestamp"": { ""t"": 1, ""i"": 2 } }"',
        [{"tags": ["a", "b"], "at": {"n": Int64(3)}}, {"tags": [], "at": Timestamp(1, 2)}],
    ),
    "mongoexport's strings that look like ids": (
        f"_id,user_id\nObjectId({OID}),{OID}",
        [{"_id": ObjectId(OID), "user_id": OID}],
    ),
    "Compass": (
        f"_id,owner,tags[0],tags[1],items[0].sku,items[1].unit price\n{OID},{OID},a,b,x,2\n{'1' * 24},,,c,,",
        [
            {
                "_id": ObjectId(OID),
                "owner": ObjectId(OID),
                "tags": ["a", "b"],
                "items": [{"sku": "x"}, {"unit price": 2}],
            },
            {"_id": ObjectId("1" * 24), "tags": [None, "c"]},
        ],
    ),
    "Compass, with a field of mixed types": (
        "a,a[0][0],a[0][1],a.b\n[],,,\n,1,2,\n,,,x",
        [{"a": []}, {"a": [[1, 2]]}, {"a": {"b": "x"}}],
    ),
    "brackets that are no array's": (
        "sales[2024],mass [kg],a[999999999]\n1,2,3",
        [{"sales[2024]": 1, "mass [kg]": 2, "a[999999999]": 3}],
    ),
    "digits and digests that are no ids": (
        f"card_id,digest\n{'1' * 24},{OID}",
        [{"card_id": "1" * 24, "digest": OID}],
    ),
    "mongoimport's types": (
        "code.string(),qty.int32(),a.n.int64(),ok.boolean(),x.auto(),p.decimal(),d.double(),b.binary(base64)\n"
        "1200,3,4,1,5,1.10,2,AAE=",
        [
            {"code": "1200", "qty": 3, "a": {"n": Int64(4)}, "ok": True, "x": 5}
            | {"p": Decimal128("1.10"), "d": 2.0, "b": b"\0\1"}
        ],
    ),
    "mongoimport's dates": (
        "a.date(02/01/2006),b.date_ms(yyyy-MM-dd H:mm),c.date_oracle(DD-Mon-YY),"
        "d.date_go(2006-01-02T15:04:05Z07:00)\n"
        "01/02/2024,2024-02-01 0:00,01-Feb-24,2024-02-01T01:00:00+01:00",
        [dict.fromkeys("abcd", datetime(2024, 2, 1))],
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_a_csv_from_mongodbs_tools_is_read_as_what_it_is(read, tool):
    content, documents = EXPORTS[tool]
    assert read(content) == (encoded(*documents), [])


def test_the_flag_wins_over_a_type_in_the_header(read):
    assert read("code.string()\n12", types={"code": "int"})[0] == encoded({"code": 12})


def test_arrays_among_strings_are_pointed_out(read):
    records, [warning] = read(column("a", "b", "[1]"))
    assert records == holding("a", "b", "[1]") and "--type 'v=json'" in warning
    assert read(column("a", "[1]"), types={"v": "json"}) == (holding("a", [1]), [])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('BinData(128,"AAE=")', Binary(b"\0\1", 128)),
        ("Timestamp(5, 6)", Timestamp(5, 6)),
        ("Timestamp({ t: 5, i: 6 })", Timestamp(5, 6)),
        ('new Date("2024-01-02T00:00:00Z")', datetime(2024, 1, 2)),
        ("new Date(1704153600000)", datetime(2024, 1, 2)),
        (r'/^a\/[/]"\d/gi', Regex(r'^a/[/]"\d', "i")),
        ('["a/b/", /c/]', ["a/b/", Regex("c")]),
        ("Long('3')", Int64(3)),
        ('"new Date(1)"', "new Date(1)"),
    ],
)
def test_the_shells_values_are_read(read, text, value):
    assert read(f'{{"v": {text}}}', "a.json")[0] == encoded({"v": value})


@pytest.mark.parametrize(
    "text",
    [
        '{"v": new Date(2024, 0, 2)}',
        '{"v": MinKey}',
        "[\n  {\n    _id: 1,\n    a: 'x'\n  }\n]",
    ],
)
def test_other_shell_syntax_is_named_with_the_way_to_export(read, text):
    [reason], _ = read(text, "a.json")
    assert "shell syntax" in reason and "mongoexport" in reason


@pytest.mark.parametrize("items", [2, 30_000])
@pytest.mark.parametrize("start", ['{"name": "x",\n"items": [\n', '{"n": 1}\n{"name": "x", "items": [\n'])
def test_a_document_with_an_object_on_each_line_is_one_document(read, start, items):
    text = start + ",\n".join(['{"sku": 12345}'] * items) + "\n]}\n"
    records, _ = read(text, "a.json")
    assert records[-1] == bson.encode({"name": "x", "items": [{"sku": 12345}] * items})
    assert len(records) == start.count("{")


def test_objects_that_share_a_line_are_records(read):
    assert read('{"a": 1} {"a": 2}', "a.json")[0] == encoded({"a": 1}, {"a": 2})


@pytest.mark.parametrize(
    "cells",
    [
        ["1.10", "1.1"],
        ["1.9", "1.10"],
        ["1", "1.0"],
        ["12E4"],
        ["12E4", "2.5"],
        ["1E5", "7"],
        ["7", "0e12"],
        ["1,2", "3,4"],
        ["101,102"],
        ["101,102,103", "7"],
        ["0." + "123456789" * 4],
        ["2024-01-02T03:04:05.678901Z"],
    ],
)
def test_what_a_conversion_could_change_stays_text_until_the_named_flag_is_given(read, cells):
    records, [warning] = read(column(*cells))
    assert records == holding(*cells) and "Column 'v' stays text" in warning
    kind, mark = re.search(r"give --(?:type 'v=(\w+)'|decimal (\w+))", warning).groups()
    records, warnings = read(column(*cells), **({"types": {"v": kind}} if kind else {"decimal": mark}))
    assert not any(isinstance(bson.decode(record)["v"], str) for record in records)
    assert not any("'v'" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("v", ["1.50", "2.00", "3"], [1.5, 2.0, 3.0]),
        ("v", ["0", "0.0", "12.0"], [0.0, 0.0, 12.0]),
        ("v", ["-1.50", "2.5"], [-1.5, 2.5]),
        ("v", ["1,50", "2,05"], [1.5, 2.05]),
        ("unitPrice", ["1.50", "1.5"], [1.5, 1.5]),
        ("tax_code", ["1.50", "2.25"], ["1.50", "2.25"]),
        ("app_version", ["22.04", "22.10"], ["22.04", "22.10"]),
        ("version", ["1.0", "2.5"], ["1.0", "2.5"]),
        ("version", ["2024.1.2"], ["2024.1.2"]),
        ("version", ["1", "2"], [1, 2]),
    ],
)
def test_amounts_are_told_from_versions(read, name, cells, values):
    records, _ = read(f"{name},n\n" + "".join(f'"{cell}",x\n' for cell in cells))
    assert records == encoded(*({name: value, "n": "x"} for value in values))


@pytest.mark.parametrize(("units", "is_named"), [(",kg,m/s2", True), ("-,[kg],", True), ("-,-,-", False)])
def test_a_row_of_units_is_no_document_and_changes_no_type(read, units, is_named):
    records, _ = read(f"name,mass,pull\n{units}\na,1,2.5\n")
    assert records[-1:] == encoded({"name": "a", "mass": 1, "pull": 2.5})
    assert ["row of units" in reason for reason in records[:-1]] == ([True] if is_named else [])


def test_a_first_row_of_words_is_a_record_if_it_names_something(read):
    assert read("land,n\nNA,n/a\nNO,5\n")[0] == encoded({"land": "NA"}, {"land": "NO", "n": 5})
    assert read("a,b\nx,y\nz,w\n")[0] == encoded({"a": "x", "b": "y"}, {"a": "z", "b": "w"})


def test_a_row_that_holds_no_value_is_an_empty_row(read):
    assert read("a,b\n1,2\nn/a,-\n")[0] == encoded({"a": 1, "b": 2})


@pytest.mark.parametrize(
    "cells",
    [
        ["19.90", "5.00"],
        ["1.0", "2.25"],
        ["1", "2.5"],
        ["1e-07", "1.5E3"],
        ["1,234.50", "7.25"],
        ["2024-01-02T03:04:05.678000Z"],
        ["18.00.00"],
        ["10.05.00", "10.30.00"],
        ["1e-999"],
    ],
)
def test_one_that_loses_nothing_has_no_warning(read, cells):
    assert read(column(*cells))[1] == []


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("合计,60,", True),
        (",60,", True),
        ("Summe,60,all", True),
        ("Total,Paris,", False),
        ("Total,45,", False),
        ("Dora,61,", False),
    ],
)
def test_a_last_row_is_judged_by_its_sums(read, last, is_total):
    records, _ = read(f"name,n,note\na,10,x\nb,20,y\nc,30,z\n{last}\n")
    assert len(records) == 4 and isinstance(records[-1], str) == is_total


@pytest.mark.parametrize(
    ("content", "totals"),
    [
        ("name,n\na,10\nb,20\nc,30", 0),
        ("id,n,note\n1,10,x\n2,20,y\n3,30,", 0),
        ("name,n,note\na,0,x\nb,0,y\nc,0,z\nd,0,", 0),
        ("name,n\na,10\nb,20\nTotal,30", 1),
        ("id;n;mean\n1;1.000,5;2\n2;0,25;4\nGesamt;1.000,75;3", 1),
        ("name,n,note\na,$10,x\nb,$20,y\nİtoplam,$30,", 1),
    ],
)
def test_a_sum_of_two_needs_another_sign(read, content, totals):
    assert sum(isinstance(record, str) for record in read(content)[0]) == totals


@pytest.mark.parametrize(
    ("rows", "refused"),
    [
        ("a,10,2\nb,25,4\nc,30,6\n合計,65,4", [3]),
        ("a,1,5\nb,2,5\nc,3,5\nd,6,5", []),
        ("a,0.33,x\nb,0.33,y\nc,0.33,z\nSumme,1.00,", [3]),
        ("a,0.33,x\nb,0.33,y\nc,0.33,z\nd,1.00,w", []),
        ("a,0.1,x\nb,0.2,y\nc,0.3,z\nd,0.5,", []),
        ("a,10,x\nb,20,y\nc,35,z\nToplam,65,\nPrinted on Monday,,", [3]),
    ],
)
def test_totals_may_be_rounded_or_have_a_mean_or_a_note(read, rows, refused):
    records, _ = read("name,n,other\n" + rows)
    assert [at for at, record in enumerate(records) if isinstance(record, str)] == refused


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "a\n1\n"), ("a.json", '{"a": 1}\n'), ("a.json", '[{"a": 1}]')]
)
def test_utf_16_with_no_mark_needs_the_flag(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding)
    with pytest.raises(ShardlabError, match="--encoding utf-16-le or utf-16-be"):
        next(read_documents(tmp_path / name))
    assert list(read_documents(tmp_path / name, ReadOptions(encoding=encoding))) == [{"a": 1}]


@pytest.mark.parametrize(("text", "encoding"), [("表①", "cp932"), ("許功蓋", "big5"), ("北京€", "gb18030")])
def test_the_suggested_encodings_read_what_windows_saves(read, text, encoding):
    with pytest.raises(ShardlabError, match=encoding):
        read(column(text).encode(encoding))
    assert read(column(text).encode(encoding), encoding=encoding) == (holding(text), [])


@pytest.mark.parametrize("again", ["id,n", '\ufeff"id","n"', "ID , N"])
def test_a_repeated_header_is_passed_over(read, again):
    records, [warning] = read(f"id,n\n1,5\n{again}\n2,7\n")
    assert records == encoded({"id": 1, "n": 5}, {"id": 2, "n": 7})
    assert "header is repeated 1 time, first on line 3" in warning


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("2024年3月25日", datetime(2024, 3, 25)),
        ("2024/1/2 下午 3:05:00", datetime(2024, 1, 2, 15, 5)),
        ("2024/1/2 上午12:05", datetime(2024, 1, 2, 0, 5)),
        ("2024年3月25日(月) 15時5分", datetime(2024, 3, 25, 15, 5)),
        ("2024년 3월 25일", datetime(2024, 3, 25)),
        ("2024. 3. 25. 오후 3:05:09", datetime(2024, 3, 25, 15, 5, 9)),
        ("25.3.2024 18.30.05", datetime(2024, 3, 25, 18, 30, 5)),
        ("2024-03-25 18.30", datetime(2024, 3, 25, 18, 30)),
    ],
)
def test_dates_in_other_spellings(read, cell, value):
    assert read(column(cell)) == (holding(value), [])


@pytest.mark.parametrize(
    "cell", ["25. März 2024", "Mon, 25 Mar 2024 10:00:00 GMT", "令和6年3月25日", "民國113年3月25日"]
)
def test_a_date_that_is_not_understood_is_pointed_out(read, cell):
    records, [warning] = read(column(cell))
    assert records == holding(cell) and "may be a date" in warning


@pytest.mark.parametrize("frame", ["%s\n%s\n", "[%s,\n%s]"])
def test_one_line_in_another_encoding_refuses_the_file(read, frame):
    # The first is valid UTF-8 too, for other letters.
    documents = [{"city": "模"}, {"city": "北京"}]
    content = (frame % tuple(json.dumps(city, ensure_ascii=False) for city in documents)).encode("gbk")
    with pytest.raises(ShardlabError, match=r"line 2: the text is not UTF-8.*--encoding, such as gbk"):
        read(content, "a.json")
    assert read(content, "a.json", encoding="gbk")[0] == encoded(*documents)


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "名\té\r\nx\t1\r\n"), ("a.json", '{"名": "x", "é": 1}\r\n')]
)
@pytest.mark.parametrize(
    ("mark", "saved", "given"),
    [
        (codecs.BOM_UTF16_LE, "utf-16-le", "utf-8"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "utf-16-le"),
        (codecs.BOM_UTF8, "utf-8", "cp1252"),
        (b"", "utf-32-le", "utf-32-le"),
    ],
)
def test_a_byte_order_mark_is_honoured(read, name, text, mark, saved, given):
    assert read(mark + text.encode(saved), name, encoding=given)[0] == encoded({"名": "x", "é": 1})


@pytest.mark.parametrize("record", ['{"a.b.c": 1}', '{"a": {"b.c": 1}}'])
def test_a_key_on_a_name_with_a_dot_says_so(tmp_path, record):
    (tmp_path / "a.json").write_text(record)
    with pytest.raises(ShardlabError, match="name holds a dot"):
        PreviewedFile(tmp_path / "a.json", ReadOptions()).check_key(ShardKey.parse("a.b.c"))
