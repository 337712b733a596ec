import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from support import SHARDLAB, reports, succeeds


def shell(*words, path, script=""):
    command = [SHARDLAB, "shell", *words]
    environment = os.environ | {"PATH": str(path)}
    return subprocess.run(command, input=script, env=environment, capture_output=True, text=True, timeout=60)


def test_without_mongosh_python_has_client_and_db(lab, database, tmp_path):
    database.things.insert_one({"_id": 7})
    words = ("--name", lab.name, "--database", database.name)
    ran = shell(*words, path=tmp_path, script="print(db.things.find_one(), client.is_mongos)")
    assert (ran.returncode, ran.stdout) == (0, "{'_id': 7} True\n")
    failed = shell(*words, path=tmp_path, script="db.things.insert_one({'_id': 7})")
    assert failed.returncode == 1 and "DuplicateKeyError" in failed.stderr


def test_a_program_named_mongosh_gets_the_connection_string_in_a_variable_only(lab, tmp_path):
    program = tmp_path / "mongosh"
    program.write_text(
        f"#!{sys.executable}\nimport os, sys\nprint(sys.argv)\nprint(os.environ['SHARDLAB_SHELL_URI'])\n"
    )
    program.chmod(0o755)
    arguments, variable = shell("--name", lab.name, path=tmp_path).stdout.splitlines()
    assert variable == lab.uri and "mongodb://" not in arguments and "--nodb" in arguments


def test_the_prompt_has_mongoshs_sharding_helpers(lab, client, database, tmp_path):
    script = """
name, zone = f"{db.name}.people", db.name
sh.enableSharding(db.name, "shard1")
sh.shardCollection(name, {"age": 1}, true)
sh.disableBalancing(name)
sh.splitAt(name, {"age": 18})
sh.moveChunk(name, {"age": 30}, "shard2")
sh.addShardTag("shard1", zone)
sh.updateZoneKeyRange(name, {"age": MinKey}, EJSON.deserialize({"age": {"$numberLong": "18"}}), zone)
print([(tag["min"]["age"], tag["max"]["age"]) for tag in client.config.tags.find({"ns": name})])
sh.removeRangeFromZone(name, {"age": MinKey()}, {"age": 18})
sh.removeShardFromZone("shard1", zone)
print(sh.getBalancerState(), [shard["_id"] for shard in sh.listShards() if not shard.get("tags")])
sh.status()
sh.help()
"""
    ran = shell("--name", lab.name, "--database", database.name, path=tmp_path, script=script)
    assert ran.returncode == 0, ran.stderr
    pinned, state, *rest = ran.stdout.splitlines()
    assert pinned == "[(MinKey(), 18)]" and state.startswith("True") and "shard1" in state
    assert f"{database.name}.people" in ran.stdout and "sh.splitAt(namespace, middle)" in rest
    entry = client.config.collections.find_one({"_id": f"{database.name}.people"})
    assert (entry["key"], entry["unique"], entry["noBalance"]) == ({"age": 1}, True, True)
    chunks = client.config.chunks.find({"uuid": entry["uuid"]}).sort("min")
    assert [chunk["shard"] for chunk in chunks] == ["shard1", "shard2"]


def test_the_commands_that_up_shows_are_those_that_the_servers_got(lab, client):
    *lines, uri = succeeds("up", "--name", lab.name, "--show-commands").splitlines()
    assert uri == lab.uri and reports("up", "--name", lab.name, "--show-commands")["commands"] == lines[:-1]
    commands = [shlex.split(line) for line in lines]
    started = [words[: words.index("--fork")] for words in commands if words[:1] in (["mongod"], ["mongos"])]
    typed = [words[-1] for words in commands if words[:1] == ["mongosh"]]

    def arguments_of(function):
        return [json.loads(code[len(function) + 1 : -1]) for code in typed if code.startswith(function)]

    configurations = []
    for name, words in zip(lab.node_names, started, strict=True):
        with lab.node_client(name) as node:
            program, *got = node.admin.command("getCmdLineOpts")["argv"]
            assert [Path(program).name, *got[: got.index("--pidfilepath")]] == words
            if words[0] == "mongod":
                stored = node.admin.command("replSetGetConfig")["config"]
                members = [{"_id": each["_id"], "host": each["host"]} for each in stored["members"]]
                is_config = stored.get("configsvr", False)
                configurations.append({"_id": stored["_id"], "configsvr": is_config, "members": members})
    assert arguments_of("rs.initiate") == configurations
    assert arguments_of("sh.addShard") == sorted(client.config.shards.distinct("host"))
