"""What `load` settles before it connects, and how it reads the server's replies."""

import pytest

from shardlab.cli.tasks.load import ReadingFlags
from shardlab.data.export_manifest import ExportedFile, Manifest, write_manifest
from shardlab.data.readers.files import read_documents
from shardlab.data.readers.records import ReadOptions
from shardlab.data.sources import PreviewedFile
from shardlab.data.writer import Batch, account
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from support import refuses


def export(folder, *, complete):
    parts = {"part-00000.jsonl": '{"a": 1}\n', "part-00001.jsonl": "", "part-00002.jsonl": '{"a": 2}\n'}
    for name, text in parts.items():
        (folder / name).write_text(text)
    files = tuple(ExportedFile(name, text.count("\n"), len(text)) for name, text in parts.items())
    write_manifest(folder, Manifest(complete=complete, collection="a.b", format="jsonl", files=files))


def test_a_whole_export_is_read_as_a_folder_or_part_by_part(tmp_path):
    export(tmp_path, complete=True)
    assert list(read_documents(tmp_path)) == [{"a": 1}, {"a": 2}]
    parts = sorted(tmp_path.glob("part-*"))
    assert [list(read_documents(part)) for part in parts] == [[{"a": 1}], [], [{"a": 2}]]


@pytest.mark.parametrize("name", ["", "part-00000.jsonl"])
def test_an_interrupted_export_is_refused(tmp_path, name):
    export(tmp_path, complete=False)
    with pytest.raises(ShardlabError, match="interrupted"):
        list(read_documents(tmp_path / name))


def test_a_misspelt_key_is_caught_with_no_cluster(tmp_path):
    (tmp_path / "a.csv").write_text("User.ID\n1\n")
    message = refuses("load", tmp_path / "a.csv", "--collection", "a.b", "--key", "user.id:hashed")
    assert "Did you mean 'User.ID'?" in message


def test_the_first_records_show_a_key_that_cannot_work_or_works_badly(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"tags": ["a"], "co": 0.004, "n": 2.0}')
    source, warnings = PreviewedFile(tmp_path / "a.jsonl", ReadOptions()), []

    class Listener(Progress):
        def warn(self, message):
            warnings.append(message.split()[0])

    for key in ("co:hashed", "co:1", "n:hashed"):
        source.check_key(ShardKey.parse(key), Listener())
    assert warnings == ["co"]
    with pytest.raises(ShardlabError, match="tags is an array"):
        source.check_key(ShardKey.parse("tags:1"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"type": ["zip"]}, "COLUMN=TYPE"),
        ({"separator": "::"}, "one character"),
        ({"header_line": 0}, "counts from 1"),
        ({"encoding": "base64"}, "not known"),
        ({"dates": "dmy"}, "are for CSV and TSV"),
    ],
)
def test_a_wrong_flag_is_refused(tmp_path, flags, cause):
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(ShardlabError, match=cause):
        list(read_documents(tmp_path / "a.json", ReadingFlags(**{"type": []} | flags).options()))


BATCH = Batch("a.jsonl", [None] * 4, [(10, 1), (11, 2), (12, 3), (13, 4)])


def test_a_write_to_a_failed_shard_is_unconfirmed_rather_than_unwritten():
    errors = [
        {"index": 0, "code": 11000, "errmsg": "E11000 duplicate dup key: { _id: 1 }"},
        {"index": 1, "code": 11000, "errmsg": ""},
        {"index": 2, "code": 6, "errmsg": "Connection reset"},
    ]
    tally = account(BATCH, {"writeErrors": errors, "writeConcernErrors": []})
    assert (tally.written, tally.rejected, tally.unconfirmed) == (1, {"duplicate key": 2}, 1)
    assert (tally.problems[1].line, tally.problems[1].reason) == (11, "E11000 duplicate")
    assert "Connection reset" in tally.stopped


def test_writes_that_were_not_replicated_are_unconfirmed():
    tally = account(BATCH, {"writeErrors": [], "writeConcernErrors": [{"errmsg": "timed out"}]})
    assert (tally.written, tally.unconfirmed) == (0, 4)
