"""One cluster on each runtime with --auth and --tls."""

import stat
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

from conda_tools import conda_tool
from shardlab import Cluster
from support import refuses, reports, shardlab, succeeds

pytestmark = pytest.mark.slow

NAME = ("--name", "secured")
# The Docker cluster has these, and the native one generated ones.
CHOSEN = {"username": "ops@example", "password": "p@ss:w/rd? 100% çhosen, and rather long "}


@pytest.fixture(scope="module")
def secured(runtime_settings):
    settings = {"members": 2, "config_members": 1, "auth": True, "tls": True} | runtime_settings
    settings |= CHOSEN if settings["runtime"] == "docker" else {}
    with Cluster.start("secured", **settings) as cluster:
        succeeds("shard", "--key", "user_id:hashed", *NAME)
        with MongoClient(succeeds("uri", *NAME).strip()) as client:
            client.lab.users.insert_many({"user_id": number} for number in range(100))
        yield cluster


def stranger(cluster, node, **options):
    return MongoClient("127.0.0.1", cluster.state.topology.ports[node], directConnection=True, **options)


def test_every_node_refuses_a_client_without_credentials(secured):
    authority = str(secured.state.folder / "secrets/ca.pem")
    for node in secured.node_names:
        with stranger(secured, node, tls=True, tlsCAFile=authority) as client:
            with pytest.raises(OperationFailure, match="requires authentication"):
                client.lab.users.find_one()
            with pytest.raises(OperationFailure, match="requires authentication"):
                client.admin.command("createUser", "intruder", pwd="x", roles=["root"])


def test_mongos_and_a_member_refuse_plain_connections(secured):
    for node in ("mongos1", "shard2-b"):
        with (
            stranger(secured, node, serverSelectionTimeoutMS=500) as client,
            pytest.raises(ConnectionFailure),
        ):
            client.admin.command("ping")


def test_secrets_are_the_owners_alone_and_appear_nowhere(secured):
    folder = secured.state.folder / "secrets"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    shown = [(secured.state.folder / "state.json").read_text()]
    for task in ("up", "status", "clusters"):
        results = [shardlab(task, *NAME), shardlab(task, *NAME, "--json")]
        shown += [result.stdout + result.stderr for result in results]
    shown += ["\n".join(secured.logs(node)) for node in secured.node_names]
    shown += [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    for secret in (
        urlsplit(secured.uri).password,
        (folder / "password").read_text(),
        (folder / "keyfile").read_text(),
    ):
        assert len(secret) >= 32 and not any(secret in text for text in shown)


def test_the_login_is_the_chosen_one_and_up_never_changes_it(secured):
    login = {"username": "admin", "password": urlsplit(secured.uri).password}
    login = CHOSEN if secured.runtime == "docker" else login
    authority = str(secured.state.folder / "secrets/ca.pem")
    with stranger(secured, "mongos1", tls=True, tlsCAFile=authority, **login) as client:
        assert [user["user"] for user in client.admin.command("usersInfo")["users"]] == [login["username"]]
    succeeds("up", *NAME, "--username", login["username"], env={"SHARDLAB_PASSWORD": login["password"]})
    message = refuses("up", *NAME, "--username", "other", "--password", "env:P", env={"P": "hunter2"})
    assert "you asked for other" in message and "--password" in message and "hunter2" not in message


def test_each_shard_has_a_user_of_its_own(secured):
    held = []
    for shard in secured.shard_names:
        with secured.shard_client(shard) as client:
            held.append(client.lab.users.count_documents({}))
    assert sum(held) == 100 and all(held)


def test_mongodump_and_mongorestore_take_the_printed_uri(secured, tmp_path):
    uri, archive = succeeds("uri", *NAME).strip(), f"--archive={tmp_path / 'dump'}"
    for program, *words in (
        ("mongodump", "--db=lab"),
        ("mongorestore", "--nsFrom=lab.users", "--nsTo=copy.users"),
    ):
        subprocess.run([conda_tool("mongo-tools", program), uri, archive, *words], check=True, timeout=120)
    with secured.client() as client:
        assert list(client["copy"].users.find().sort("_id")) == list(client.lab.users.find().sort("_id"))


def test_the_same_uri_works_after_down_and_up(secured):
    uri = secured.uri
    succeeds("down", *NAME)
    succeeds("up", *NAME)
    with MongoClient(uri) as client:
        assert client.lab.users.count_documents({}) == 100
    assert reports("status", *NAME)["healthy"]
