"""A plan's roll-out and roll-back, followed as printed, from a replica set with a login and back."""

import shlex

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from shardlab import Cluster
from shardlab.advisor.plan.results import CollectionPlan
from shardlab.advisor.plan.steps import roll_back, roll_out
from shardlab.common.connections import Namespace
from shardlab.sharding.chunks import holders
from support import succeeds

COLLECTIONS = "collections: {shop.orders: {key: 'tenant,n'}, shop.tenants: {key: _id}}\n"
TOGETHER = "together: [{collections: [shop.orders, shop.tenants]}]\n"


def planned(name, action, key, present_key=None):
    sizes = {"documents": 1, "bytes": 1, "projected_bytes": 1}
    return CollectionPlan(
        collection=name, action=action, key=key, present_key=present_key, why="", reasons=[], **sizes
    )


NEW = [planned("shop.orders", "shard", {"tenant": 1, "n": 1}), planned("shop.tenants", "shard", {"_id": 1})]


def first_step_with(words, steps):
    return next(number for number, step in enumerate(steps) if words in step.text)


def test_users_come_before_the_clients_and_the_clients_before_a_second_shard():
    steps = roll_out(NEW, "plan.yaml", 2, zoned=True, is_cluster=False)
    order = [first_step_with(words, steps) for words in ("users", "downtime", "every client", "Add shards")]
    assert order == sorted(set(order))


def test_a_reshard_is_prepared_with_both_keys_there_and_back():
    rekeyed = [planned("shop.orders", "reshard", {"b": 1}, {"a": 1})]
    steps = roll_out(rekeyed, "plan.yaml", 2, zoned=False, is_cluster=True)
    assert first_step_with("both keys", steps) < first_step_with("Change the keys", steps)
    assert "both keys" in roll_back(rekeyed, (8, 0), zoned=False, is_cluster=True)[0].text


@pytest.mark.parametrize(("version", "is_final"), [((8, 0), False), ((8, 3), True)])
def test_leaving_the_cluster_comes_last_and_says_if_it_is_final(version, is_final):
    assert ("cannot be undone" in roll_back(NEW, version, zoned=True, is_cluster=False)[-1].text) == is_final


@pytest.mark.slow
def test_the_printed_tasks_shard_a_converted_replica_set_and_unshard_it(tmp_path):
    settings = {"topology": "replica-set", "members": 1, "runtime": "native", "mongo_version": "8.3"}
    with Cluster.start(auth=True, **settings) as lab:
        with lab.client() as client:
            client.admin.command("createUser", "app", pwd="secret", roles=["readWriteAnyDatabase"])
            client.shop.tenants.insert_many({"_id": tenant} for tenant in range(40))
            client.shop.orders.insert_many({"tenant": n % 40, "n": n} for n in range(400))
            address = client.address
        lab.convert()
        lab.add_shard()
        with (
            MongoClient(*address, username="app", password="secret") as left_behind,
            pytest.raises(OperationFailure, match="directly to a shard"),
        ):
            left_behind.shop.orders.insert_one({})

        def follow(steps, task, *target):
            for line in (line for step in steps for line in step.commands):
                words = shlex.split(line.removesuffix(' --uri "$URI"'))[1:]
                if words[0] == task:
                    succeeds(*words, *target, cwd=tmp_path)

        def places():
            return [holders(client, Namespace.parse(plan.collection)) for plan in NEW]

        with lab.client() as client:
            (tmp_path / "plan.yaml").write_text(COLLECTIONS + TOGETHER)
            follow(roll_out(NEW, "plan.yaml", 2, zoned=True, is_cluster=False), "apply", "--uri", lab.uri)
            assert places() == [["shard1", "shard2"]] * 2

            (tmp_path / "plan.yaml").write_text(COLLECTIONS)
            succeeds("apply", "plan.yaml", "--skip-rehearsal", "--uri", lab.uri, cwd=tmp_path)
            # By its name, since with --uri each copy takes five minutes.
            follow(roll_back(NEW, (8, 3), zoned=True, is_cluster=False), "unshard", "--name", lab.name)
            lab.remove_shard("shard2")
            assert places() == [["shard1"]] * 2
            assert (client.shop.tenants.count_documents({}), client.shop.orders.count_documents({})) == (
                40,
                400,
            )
