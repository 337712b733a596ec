"""`compare` under a source's own rules, on sources that it may only read, and on a borrowed cluster."""

import json
import re
import shlex
from datetime import datetime, timedelta
from random import Random

import bson
import pytest
from bson import json_util

from shardlab.advisor.comparing import compare
from shardlab.advisor.inputs.sample import sample_of
from shardlab.advisor.inputs.sources import collection_source
from shardlab.common.connections import Namespace, connect
from shardlab.progress import Progress
from support import refuses, reports, succeeds

CASE_INSENSITIVE = {"locale": "en", "strength": 2}


def people(count=300):
    random = Random(1)
    return [
        {
            "login": random.randbytes(6).hex(),
            "mail": f"{random.randbytes(6).hex()}@example.com",
            "account": random.randrange(10**9),
            "created": datetime(2025, 1, 1) + timedelta(hours=n),
        }
        for n in range(count)
    ]


def by(field, **options):
    return {field: {"$sample": field}} | {f"${name}": value for name, value in options.items()}


def run_mongosh_line(client, line):
    """Sends the command that mongosh's helper sends."""
    *targets, (helper, arguments) = [
        (name, json.loads(f"[{given}]")) for name, given in re.findall(r"\.(\w+)\((.*?)\)", line)
    ]
    if helper == "createIndex":
        (_, [database]), (_, [collection]) = targets
        client[database][collection].create_index(list(arguments[0].items()), **[*arguments, {}][1])
    elif helper == "adminCommand":
        client.admin.command(arguments[0])
    else:
        name, key, unique, options = [*arguments, False, {}][:4] if len(arguments) == 2 else arguments
        client.admin.command({helper: name, "key": key, "unique": unique, **options})


def unique_mail(documents):
    documents.create_index("mail", unique=True, sparse=True)
    documents.create_index([("login", "text")])


SOURCES = {
    "unique": ({}, unique_mail, [by("mail", weight=5), {"$text": {"$search": "x"}}], "mail"),
    "collated": (
        {"collation": CASE_INSENSITIVE},
        None,
        [by("login", weight=3), by("account", weight=2)],
        "account",
    ),
    "series": (
        {"timeseries": {"timeField": "created", "metaField": "login"}},
        None,
        [by("account"), by("login")],
        "login",
    ),
    "validated": (
        {"validator": {"age": {"$gt": 0}}, "validationAction": "warn"},
        None,
        [by("login")],
        "login",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCES)
def test_every_printed_command_works_on_a_copy_of_the_source(kind, lab, client, database):
    options, index, queries, field = SOURCES[kind]

    def copy():
        database.source.drop()
        documents = database.create_collection("source", **options)
        documents.insert_many(people())
        if index:
            index(documents)

    copy()
    result = compare(
        collection=f"{database.name}.source",
        queries=queries,
        name=lab.name,
        keep_copy=True,
        skip_measurement=True,
    )
    assert result.recommended == {field: "hashed"}
    winner = result.candidates[0]
    assert len(winner.queries) == len(queries) and winner.model_check.agrees
    assert winner.queries[0].targeted == (kind in ("unique", "validated"))
    trial = Namespace.parse(winner.collection).on(client)
    assert database.source.index_information().keys() <= trial.index_information().keys()
    assert options.keys() <= trial.options().keys()

    shell, mongosh = result.commands
    succeeds(*shlex.split(shell.text)[1:])
    copy()
    for line in mongosh.text.splitlines():
        run_mongosh_line(client, line)
    assert (
        client.config.collections.count_documents(
            {"_id": {"$regex": f"^{database.name}.*source$"}, "unsplittable": None}
        )
        == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize(("present", "task"), [({"created": 1}, "reshard"), ({"login": 1}, "refine")])
def test_the_commands_change_a_present_key(present, task, lab, client, database):
    documents = people(2000)
    for each in documents[::20]:
        each["login"] = "guest"
    name = f"{database.name}.source"
    client.admin.command("shardCollection", name, key=present)
    database.source.insert_many(documents)
    result = compare(
        collection=name, keys="login:1,mail:1", queries=by("login"), name=lab.name, skip_measurement=True
    )
    shell, mongosh = result.commands
    assert shlex.split(shell.text)[1] == task and [each.current for each in result.candidates] == [
        True,
        False,
    ]
    if task == "refine":
        for line in mongosh.text.splitlines():
            run_mongosh_line(client, line)
    else:  # By itself the server takes five minutes over any resharding.
        succeeds(*shlex.split(shell.text)[1:])
    assert client.config.collections.find_one({"_id": name})["key"] == {"login": 1, "mail": 1}


def test_a_dumps_metadata_a_log_and_a_borrowed_cluster(lab, client, tmp_path):
    documents = people()
    (tmp_path / "users.bson").write_bytes(
        b"".join(map(bson.encode, sorted(documents, key=lambda each: each["mail"])))
    )
    index = {"v": 2, "key": {"mail": 1}, "name": "mail_1", "unique": True, "sparse": True}
    (tmp_path / "users.metadata.json").write_text(json_util.dumps({"options": {}, "indexes": [index]}))
    profile = [
        {
            "op": "query",
            "ns": "app.users",
            "command": {"find": "users", "filter": {"mail": each["mail"]}, "$db": "app"},
            "ts": each["created"],
            "millis": 0,
        }
        for each in documents[:40]
    ]
    (tmp_path / "profile.json").write_text("\n".join(map(json_util.dumps, profile)))
    before = client.list_database_names(), list(client.config.shards.find())
    words = (
        "compare",
        "--file",
        tmp_path / "users.bson",
        "--workload",
        tmp_path / "profile.json",
        "--lab-uri",
        lab.uri,
    )
    asked = (
        "--query",
        json.dumps({"mail": documents[0]["mail"], "$update": {"$set": {"seen": 1}}, "$upsert": True}),
    )

    result = reports(
        *words, *asked, "--key", "login:hashed", "--size", "2TB", "--report", tmp_path / "r.html"
    )

    assert result["recommended"] is None and result["candidates"][0]["rating"] == "impossible"
    (better,) = result["alternatives"]
    assert better["label"] == "mail:hashed" and [each["shards"] for each in better["queries"]] == [1, 1]
    assert any("order of created" in note for note in result["notes"])
    assert (client.list_database_names(), list(client.config.shards.find())) == before
    page = (tmp_path / "r.html").read_text()
    assert "@example.com" not in page and lab.uri not in page and "--size 2TB" in page
    assert "zones" in refuses("scenario", "zones", "--lab-uri", lab.uri)


class Warnings(Progress):
    def __init__(self):
        self.given = []

    def warn(self, message):
        self.given.append(message)


@pytest.mark.parametrize("dated", [True, False])
def test_sampling_examines_about_as_many_as_it_takes_or_warns_first(dated, lab, database):
    documents = [
        {"_id": each["mail"]} | ({"created": each["created"]} if dated else {}) for each in people(10_000)
    ]
    database.events.insert_many(documents)
    (shard,) = (each["shard"] for each in database.events.aggregate([{"$collStats": {"count": {}}}]))
    warnings = Warnings()
    with lab.shard_client(shard) as direct, connect(lab.uri, readPreference="nearest") as client:
        direct[database.name].command("profile", 2)
        source = collection_source(client, Namespace(database.name, "events"), 500, progress=warnings)
        assert bool(warnings.given) != dated
        with sample_of(source, 1) as replay:
            replay.put_in_order()
            assert replay.clock == ("created" if dated else None) and replay.source_documents == 10_000
        direct[database.name].command("profile", 0)
        reads = list(direct[database.name].system.profile.find({"command.aggregate": "events"}))
    assert {each["command"]["$readPreference"]["mode"] for each in reads} == {"nearest"}
    assert (
        not dated or sum(each.get("docsExamined", 0) + each.get("keysExamined", 0) for each in reads) < 1000
    )
    assert not dated or not any("COLLSCAN" in each.get("planSummary", "") for each in reads)


@pytest.mark.slow
def test_the_read_role_is_enough(lab, client):
    from shardlab import Cluster

    with (
        Cluster.start(runtime="native", profile="ci", shards=1, auth=True) as source,
        source.client() as root,
    ):
        root.app.users.insert_many(people())
        root.app.command("createUser", "reader", pwd="secret", roles=["read"])
        uri = f"mongodb://reader:secret@{':'.join(map(str, root.address))}/app"
        result = compare(uri=uri, collection="app.users", keys="login:hashed", name=lab.name)
    assert result.recommended == {"login": "hashed"}
    assert any("may not read the cluster's catalog" in reason for reason in result.reasons)
