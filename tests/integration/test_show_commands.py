"""What --show-commands prints for `shard` and `zone`, against what the tasks send to the server."""

import json
import re

import pytest
from bson import json_util
from pymongo import MongoClient, monitoring

from shardlab.cli.options import Output, Target
from shardlab.cli.tasks.placement import Pinning, zone
from shardlab.cli.tasks.sharding import shard
from shardlab.common import connections
from support import succeeds

# What each helper sends: the command, then the fields that its arguments fill.
HELPERS = {
    "createIndex": ("createIndexes", "key"),
    "enableSharding": ("enableSharding", "enableSharding"),
    "shardCollection": ("shardCollection", "shardCollection", "key"),
    "splitAt": ("split", "split", "middle"),
    "moveRange": ("moveRange", "moveRange", "toShard", "min"),
    "addShardToZone": ("addShardToZone", "addShardToZone", "zone"),
    "removeShardFromZone": ("removeShardFromZone", "removeShardFromZone", "zone"),
    "updateZoneKeyRange": ("updateZoneKeyRange", "updateZoneKeyRange", "min", "max", "zone"),
    "removeRangeFromZone": ("updateZoneKeyRange", "updateZoneKeyRange", "min", "max"),
}


class Sent(list, monitoring.CommandListener):
    def started(self, event):
        if event.command_name in {name for name, *_ in HELPERS.values()}:
            self.append((event.command_name, event.command | event.command.get("indexes", [{}])[0]))

    def succeeded(self, event):
        pass

    failed = succeeded


@pytest.fixture
def checked(lab, monkeypatch, capsys):
    """Runs a task, and returns its printed commands once they have been held against those sent."""

    def run(task, *arguments, **flags):
        sent = Sent()
        monkeypatch.setattr(
            connections,
            "MongoClient",
            lambda uri, **options: MongoClient(uri, event_listeners=[sent], **options),
        )
        task.body(*arguments, **flags, show_commands=True, target=Target(lab.name), output=Output(json=True))
        lines = json.loads(capsys.readouterr().out)["commands"]
        for line, (name, command) in zip(lines, sent, strict=True):
            plain = line.replace("EJSON.deserialize(", "").replace(', {"relaxed": false})', "")
            helper, given = re.fullmatch(r".*\.(\w+)\((.*)\)", plain).groups()
            expected, *fields = HELPERS[helper]
            values = json_util.loads(f"[{given}]")[: len(fields)]
            assert (expected, values) == (name, [command[field] for field in fields])
        return lines

    return run


def test_shard_prints_what_it_did_and_the_same_again(lab, database, checked):
    database.logs.insert_many({"a": n, "b": n} for n in range(200))
    name = f"{database.name}.logs"
    lines = checked(shard, key="a,b", collection=name, presplit=True)
    assert len(lines) == 5
    again = succeeds(
        "shard", "--key", "a,b", "--collection", name, "--presplit", "--show-commands", "--name", lab.name
    )
    assert again.splitlines()[:5] == lines and "Nothing changed" in again


def test_zone_prints_what_it_did(database, checked):
    pinning = Pinning(value='{"region": "EU"}', key="region,n")
    name = f"{database.name}.users"
    assert (
        len(checked(zone, "add", zone=database.name, shard=["shard1"], collection=name, pinning=pinning)) == 2
    )
    assert len(checked(zone, "remove", zone=database.name, shard=[], pinning=Pinning())) == 2
