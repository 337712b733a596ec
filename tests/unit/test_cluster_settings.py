"""From flags and spec files to nodes and their command lines."""

import pytest

from shardlab import ShardlabError
from shardlab.cli.launch import Launch
from shardlab.topology.command_lines import Placement, command_line
from shardlab.topology.spec import ClusterSettings, Spec, read_spec
from support import ROOT, refuses

PLACEMENT = Placement("127.0.0.1", "/data/db", "/secrets")


def topology(**settings):
    return read_spec(**settings).topology()


def test_the_default_cluster_lists_its_nodes_in_dependency_order():
    assert [node.name for node in topology().nodes] == [
        *("config-a", "config-b", "config-c"),
        *("shard1-a", "shard1-b", "shard1-c"),
        *("shard2-a", "shard2-b", "shard2-c"),
        "mongos1",
    ]
    assert topology().seed_list("configRS") == "configRS/config-a:27019,config-b:27019,config-c:27019"


def test_flags_keywords_and_spec_keys_are_the_same_settings():
    assert set(vars(Launch())) == set(ClusterSettings.__annotations__) - {"nodes"}
    assert set(vars(Launch())) - {"spec"} == set(Spec.__struct_encode_fields__) - {"format", "nodes"}


def test_a_count_given_outright_wins_over_the_profile():
    names = [node.name for node in topology(profile="ci", shards=3).nodes]
    assert names == ["config-a", "shard1-a", "shard2-a", "shard3-a", "mongos1"]


def test_a_setting_wins_over_the_spec_file(tmp_path):
    (tmp_path / "spec.yaml").write_text("shards: 4\nrouters: 2\nmongo_version: 7.0\nbin_dir: bin\n")
    spec = read_spec(tmp_path / "spec.yaml", shards=3)
    assert (spec.shards, spec.routers, spec.version) == (3, 2, "7.0")
    assert spec.bin_dir == str(tmp_path / "bin")


def test_a_chosen_password_comes_from_a_file_or_a_variable_and_turns_auth_on(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "from the variable")
    (tmp_path / "secret").write_bytes("\ufeff from the file \r\n".encode())
    for line, password in {
        "password_file: secret": " from the file ",
        "password: env:MINE": "from the variable",
    }.items():
        (tmp_path / "spec.yaml").write_text(line)
        spec = read_spec(tmp_path / "spec.yaml")
        assert (spec.auth, spec.password) == (True, password) and password not in repr(spec)
        assert read_spec(tmp_path / "spec.yaml", password="given").password == "given"
    message = refuses("up", "--password", "hunter2")
    assert "only env:VARIABLE" in message and "hunter2" not in message


def test_a_spec_file_of_format_1_still_opens():
    spec = read_spec(ROOT / "tests/fixtures/format1/spec.yaml")
    assert spec.asked_shape() == {"shards": 3, "members": 1, "config_members": 1, "routers": 2}
    assert (spec.version, spec.port, spec.chunk_size, spec.auth, spec.tls) == ("8.0", 28000, 1, True, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": 8}, "--members must be from 1 to 7"),
        ({"mongo_version": "6.0"}, "7.0 or later"),
        ({"mongo_version": "../8.0"}, "7.0 or later"),
        ({"bind": "example.org"}, "IPv4 address"),
        ({"image": "mongo:8.0", "runtime": "native"}, "--image is for Docker"),
        ({"bin_dir": "bin", "runtime": "docker"}, "--bin-dir is for native"),
        ({"password": "two\nlines"}, "password must be one line"),
        ({"password": "\N{KEY}"}, "no emoji"),
        ({"username": ""}, "user name must be one line"),
        ({"username": "__system"}, "for itself"),
        ({"username": "root", "auth": False}, "auth is turned off"),
        ({"password": "a", "password_file": "b"}, "Give only one"),
        ({"password_file": "absent"}, "Cannot read absent"),
        ({"shard": 2}, "unknown field `shard`"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(ShardlabError, match=message):
        read_spec(**settings)


def test_no_server_gets_test_commands_or_weaker_durability():
    for node in topology().nodes:
        line = " ".join(command_line(node, topology(), PLACEMENT, auth=True, tls=True))
        assert not any(word in line for word in ("enableTestCommands", "failpoint", "nojournal", "syncdelay"))


def test_every_server_setting_is_in_the_manual():
    manual = (ROOT / "docs/cluster.md").read_text()
    plain = {"--port", "--bind_ip", "--configdb", "--configsvr", "--shardsvr", "--replSet", "--dbpath"}
    for node in topology().nodes:
        words = command_line(node, topology(), PLACEMENT, auth=True, tls=True)
        parameters = [
            words[at + 1].split("=")[0] for at, word in enumerate(words) if word == "--setParameter"
        ]
        options = {word for word in words if word.startswith("--")} - plain - {"--setParameter"}
        assert [setting for setting in (*options, *parameters) if setting not in manual] == []
