"""The official image's variables and scripts, as far as they need no server."""

import pytest

from shardlab import ShardlabError
from shardlab.cli.container import official_image
from shardlab.progress import SILENT

USER, PASSWORD = "MONGO_INITDB_ROOT_USERNAME", "MONGO_INITDB_ROOT_PASSWORD"


@pytest.mark.parametrize(
    ("variables", "settings", "message"),
    [
        ({USER: "root"}, {}, "only one is set"),
        ({USER: "", PASSWORD: "secret"}, {}, "only one is set"),
        ({USER: "root", PASSWORD: "secret", PASSWORD + "_FILE": "x"}, {}, "Both"),
        ({USER: "root", PASSWORD + "_FILE": "/dev/null"}, {}, "is empty"),
        ({USER: "root", PASSWORD + "_FILE": "absent"}, {}, "Cannot read absent"),
        ({USER: "root", PASSWORD: "secret"}, {"password": "other"}, "differ"),
    ],
)
def test_half_a_login_never_starts_an_open_cluster(variables, settings, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ShardlabError, match=message):
        official_image.with_root_user(settings)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("false\necho reached", "exit code 1"),
        ("no-such-shell --eval 1 || true\necho reached", "no mongosh or other tools"),
        ("echo 1 | no-such-shell | cat\necho reached", "no mongosh or other tools"),
        ('"${mongo[@]}" app <<END\ndb.createUser({})\nEND\necho reached', "no mongosh or other tools"),
        ('echo "db.c.drop()" | "${mongo[@]}"\necho reached', "no mongosh or other tools"),
        ("if true; then\r\n:\r\nfi\r\n", "Windows line ends"),
    ],
)
def test_a_script_that_fails_or_lacks_a_program_stops_the_start(script, message, tmp_path, capfd):
    (path := tmp_path / "1 seed.sh").write_bytes(script.encode())
    with pytest.raises(ShardlabError, match=message):
        official_image.run_scripts([path], "unused", SILENT)
    assert "reached" not in capfd.readouterr().out


def test_a_command_for_mongod_loses_only_what_changes_nothing():
    assert official_image.own_words(["mongod", "--auth", "--bind_ip_all"], {"--auth"}) == ["--auth"]
    with pytest.raises(ShardlabError, match="does not take --replSet"):
        official_image.own_words(["mongod", "--replSet=rs0"], {"--auth"})


def test_a_plain_mongods_volume_is_refused(own_home):
    own_home.mkdir()
    (own_home / "WiredTiger").touch()
    with pytest.raises(ShardlabError, match="plain mongod"):
        official_image.refuse_foreign_data()
