"""Run `pytest` in this folder. The first test starts the cluster, and the end of the run removes it."""

import pymongo
import pytest
from shop import InsufficientFunds, Shop

on_accounts = pytest.mark.sharded("accounts", "_id", split_at=["m"])
on_orders = pytest.mark.sharded("orders", "customer:hashed")


@pytest.fixture
def shop(sharded_db):
    return Shop(sharded_db)


@on_accounts
def test_a_payment_across_shards_is_all_or_nothing(shop):
    shop.open_account("ada", 100)
    shop.open_account("zoe", 0)
    shop.pay("ada", "zoe", 30)
    with pytest.raises(InsufficientFunds):
        shop.pay("ada", "zoe", 80)
    assert (shop.balance("ada"), shop.balance("zoe")) == (70, 30)


@on_orders
def test_orders_are_found_by_customer_and_by_item(shop):
    for customer, item in [("ada", "tea"), ("zoe", "tea"), ("ada", "jam")]:
        shop.order(customer, item)
    assert shop.items_of("ada") == ["jam", "tea"]
    assert shop.buyers_of("tea") == ["ada", "zoe"]


@on_orders
def test_new_orders_arrive_in_order_from_every_shard(shop, sharded_db):
    customers = [f"customer {number}" for number in range(10)]
    with pymongo.timeout(60), shop.watch_orders() as changes:
        for customer in customers:
            shop.order(customer, "tea")
        # mongos holds an event until every shard has moved past it, which takes an idle one 10 s or more.
        sharded_db.client.admin.command("appendOplogNote", data={"why": "wake idle shards"})
        assert [next(changes)["fullDocument"]["customer"] for _ in customers] == customers
