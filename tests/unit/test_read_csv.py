import gzip
import re
from datetime import datetime

import bson
import pytest
from bson import Decimal128, Int64, ObjectId

from shardlab.data.readers.files import DataFile, read_documents
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT

OID = "65a1b2c3d4e5f60718293a4b"
CLEAN = "id,zip,name,amount,day\n1,007,Zoë,1234.5,2024-01-02\n2,100,Bob,-2,2024-03-25\n"
DOCUMENTS = [
    {"id": 1, "zip": "007", "name": "Zoë", "amount": 1234.5, "day": datetime(2024, 1, 2)},
    {"id": 2, "zip": "100", "name": "Bob", "amount": -2.0, "day": datetime(2024, 3, 25)},
]


@pytest.fixture
def opened(tmp_path):
    def opened(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(tmp_path / name, ReadOptions(**options), SILENT)

    return opened


@pytest.fixture
def column(opened):
    """A file whose column v holds the given cells."""
    return lambda cells, separator=",", **options: opened(
        f"n{separator}v\n" + "".join(f'x{separator}"{cell}"\n' for cell in cells), **options
    )


def encoded(file):
    return [raw for _, raw in file.records()]


def holding(values):
    """As BSON, where 1, 1.0 and a 64-bit 1 differ."""
    return [bson.encode({"n": "x"} | ({} if value is None else {"v": value})) for value in values]


SAVED_AS = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "German": "id;zip;name;amount;day\n1;007;Zoë;1.234,5;02.01.2024\n2;100;Bob;-2;25.03.2024",
    "American": 'id,zip,name,amount,day\n1,007,Zoë,"1,234.50",1/2/2024\n2,100,Bob,-2,3/25/2024',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Orders of 2024\n" + CLEAN,
    "export details": "Report,Orders,,,\nExported,2024-05-06,,,\n,,,,\n" + CLEAN,
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_documents(opened, way):
    assert encoded(opened(SAVED_AS[way])) == [bson.encode(document) for document in DOCUMENTS]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["0", "-2147483648", ""], "int", [0, -(2**31), None]),
        (["1", "2147483648"], "long", [Int64(1), Int64(2**31)]),
        (["1", "2.5", "1E3", "\u22124", "-inf"], "double", [1.0, 2.5, 1000.0, -4.0, float("-inf")]),
        (["0.30000000000000004", "0.10000000000000001"], "double", [0.1 + 0.2, 0.1]),
        (["0.5", "9007199254740993"], "decimal", [Decimal128("0.5"), Decimal128("9007199254740993")]),
        (["12345678901234567.89"], "decimal", [Decimal128("12345678901234567.89")]),
        (["1,234", "3,000,000,000"], "long", [Int64(1234), Int64(3 * 10**9)]),
        (["1\u00a0234,5"], "double", [1234.5]),
        (["5", "n/a", "#DIV/0!"], "int", [5, None, None]),
        (["TRUE", "false"], "bool", [True, False]),
        ([f"ObjectId({OID})"], "objectid", [ObjectId(OID)]),
        (
            [
                "2024-01-02T05:30:00+05:30",
                "2024/1/2",
                "2 Jan 2024",
                "January 2, 2024",
                "2024-01-02 00:00 UTC",
            ],
            "date",
            [datetime(2024, 1, 2)] * 5,
        ),
        (
            ["1/2/2024 12:05 AM", "1/13/2024 1:05:09 pm"],
            "date",
            [datetime(2024, 1, 2, 0, 5), datetime(2024, 1, 13, 13, 5, 9)],
        ),
    ],
)
def test_a_column_takes_the_type_of_all_its_cells(column, cells, kind, values):
    file = column(cells)
    assert (file.columns[1].type, encoded(file)) == (kind, holding(values))


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "007"],
        ["+4915112345678"],
        ["89014103211118510720"],
        ["192.168.100.200"],
        ["1.200.300"],
        ["555 123 456"],
        ["12e999"],
        ["NA", "None", "Nan"],
        ["=1+1", "a\nb"],
    ],
)
def test_identifiers_and_words_stay_text(column, cells):
    assert encoded(column(cells)) == holding(cells)


@pytest.mark.parametrize(
    ("usual", "late", "kind"),
    [("7", "007", "text"), ("7", "3000000000", "long"), ("0.5", "0.12345678901234567890", "decimal")],
)
def test_a_late_row_of_a_long_file_still_decides_the_type(opened, usual, late, kind):
    rows = f"{usual},{'x' * 500}\n" * 600
    assert opened(f"v,padding\n{rows}{late},x\n{rows}").columns[0].type == kind


@pytest.mark.parametrize(
    ("cells", "separator", "flag", "options", "value"),
    [
        (["01/02/2024"], ",", "--dates", {"dates": "dmy"}, datetime(2024, 2, 1)),
        (["01/02/2024"], ",", "--dates", {"dates": "mdy"}, datetime(2024, 1, 2)),
        (["13/02/2024", "02/13/2024"], ",", "--dates", {"dates": "dmy"}, datetime(2024, 2, 13)),
        (["1,234"], ",", "--decimal", {"decimal": "point"}, 1234),
        (["1,234"], ",", "--decimal", {"decimal": "comma"}, 1.234),
        (["1.234"], ";", "--decimal", {"decimal": "comma"}, 1234),
        (["1.234"], "\t", "--decimal", {"decimal": "comma"}, 1234),
        (["1.234", "950"], ",", "--decimal", {"decimal": "comma"}, 1234),
        (["1.234", "950"], ",", "--decimal", {"decimal": "point"}, 1.234),
        (["1.234"], ";", "--decimal", {"types": {"v": "text"}}, "1.234"),
    ],
)
def test_an_ambiguous_value_stops_the_read_until_a_flag_settles_it(
    column, cells, separator, flag, options, value
):
    with pytest.raises(ShardlabError, match=f"line 2: '{cells[0]}' in column 'v' .*{flag}"):
        column(cells, separator)
    assert encoded(column(cells, separator, **options))[:1] == holding([value])


def test_an_amount_with_three_digits_after_its_point_may_be_thousands(opened):
    with pytest.raises(ShardlabError, match=r"'45\.000' in column 'salary' .*--decimal"):
        opened("name,salary\nann,45.000\nbob,52.500\n")


def test_serial_dates_are_pointed_out(opened):
    [warning] = opened("order_date,amount\n45293,45293\n").warnings
    assert "'order_date' stays a number, though 45293 on line 2 may be" in warning


def test_one_column_settles_another(opened):
    file = opened("a;b;c;d\n01/02/2024;25/03/2024;1.234;2,5\n")
    document = bson.decode(encoded(file)[0])
    assert (document["a"], document["c"]) == (datetime(2024, 2, 1), 1234)
    assert [each.note for each in file.columns] == ["day first"] * 2 + ["decimal comma"] * 2


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["1", "2", "about 3"], None, "'about 3' on line 4 is not a plain number"),
        (["$5", "(6.50)"], None, "'$5' on line 2 is not a plain number"),
        (["1.5", "2,5"], None, "separators"),
        (["12E4", "2,5"], None, "separators"),
        (["9007199254740993", "0." + "1" * 40], None, "more digits than any number keeps"),
        (["2024-01-02", "soon"], None, "'soon' on line 3 is not a plain date"),
        (["1/2/24"], None, "has no century"),
        (["1.234"], [1.234], "read as a fraction"),
        (["1,2"], None, "may be a list"),
    ],
)
def test_a_doubtful_column_is_warned_of(column, cells, values, warning):
    file = column(cells)
    assert encoded(file) == holding(values or cells)
    assert warning in file.warnings[0]


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        ("int", "007", 7),
        ("long", "1.0", Int64(1)),
        ("decimal", "19.90", Decimal128("19.90")),
        ("text", " 12 ", " 12 "),
        ("bool", "Yes", True),
        ("objectid", OID, ObjectId(OID)),
        ("%d/%m/%y", "1/2/24", datetime(2024, 2, 1)),
    ],
)
def test_a_type_can_be_given(column, kind, cell, value):
    assert encoded(column([cell], types={"v": kind})) == holding([value])


@pytest.mark.parametrize(
    ("kind", "cell"), [("int", "1.5"), ("int", "3000000000"), ("int", "nan"), ("double", "-.")]
)
def test_a_cell_that_does_not_fit_the_given_type_is_a_bad_record(column, kind, cell):
    [rejection] = encoded(column([cell], types={"v": kind}))
    assert rejection.reason == f"'{cell}' in column 'v' is not a valid {kind}"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,1,Al", "the header has 5 columns, but this row has 3: '3,1,Al'"),
        ("3,1,Al,Jr,4,2024-01-01", "this row has 6"),
        ('3,1,"Al" Jr,4,2024-01-01', "closing quote"),
        ("3,1,Al,4,2024-02-30", "'2024-02-30' in column 'day' is not a valid date"),
        ("Total,,,1232.5,", "row of totals"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_changes_no_type(opened, row, cause):
    file = opened(CLEAN.replace("Bob", '"B\nob"') + row)
    assert encoded(file)[0] == bson.encode(DOCUMENTS[0])
    with pytest.raises(ShardlabError, match=f"line 5: .*{re.escape(cause)}"):
        list(read_documents(file.path))


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("1,Al\n2,Bo\n", {}, "line 1: '1' looks like data"),
        ("a,a\n1,2\n", {}, "two columns are named 'a'"),
        ("a,,c\n1,2,3\n", {}, "column 2 has values but no name"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", {}, "the header names 2 columns, but the rows fill 3"),
        ("Who,,What,\na,b,c,d\n1,2,3,4\n", {}, "line 1: .*--header-line"),
        ("a,a.b\n1,2\n", {}, "'a.b' would be inside the column 'a'"),
        ('a,b\n1,"open\n2,x\n', {}, "line 2: a quote opens here"),
        (CLEAN.encode("cp1252"), {}, "line 2: the text is not UTF-8"),
        (CLEAN, {"types": {"Zip": "text"}}, "no column 'Zip'. Its columns are: id, zip"),
        (CLEAN, {"types": {"zip": "word"}}, "'word' is not a column type"),
    ],
)
def test_an_unreadable_table_says_why(opened, content, options, cause):
    with pytest.raises(ShardlabError, match=cause):
        opened(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "documents"),
    [
        ("geo.x,geo.y,Item No.\n1,2,3\n", {}, [{"geo": {"x": 1, "y": 2}, "Item No.": 3}]),
        (",a\n0,x\n", {}, [{"column1": 0, "a": "x"}]),
        ("land,2023,2024\nNO,1,2\n", {}, [{"land": "NO", "2023": 1, "2024": 2}]),
        ("tags\na|b\nc|d\n", {}, [{"tags": "a|b"}, {"tags": "c|d"}]),
        ("a\tb\tc\n1\t\t3\n", {}, [{"a": 1, "c": 3}]),
        ("a:b\n1:3\n", {"separator": ":"}, [{"a": 1, "b": 3}]),
        ('a\tb\n"x\t"y" z\n', {"literal_quotes": True}, [{"a": '"x', "b": '"y" z'}]),
        ("Group,Group\na,b\n1,2\n", {"header_line": 2}, [{"a": 1, "b": 2}]),
        ("a\né\n".encode("utf-16"), {"encoding": "utf-16"}, [{"a": "é"}]),
    ],
)
def test_headers_and_layouts(opened, content, options, documents):
    assert [bson.decode(raw) for raw in encoded(opened(content, **options))] == documents
