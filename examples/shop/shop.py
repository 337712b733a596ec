"""A small application: customers pay each other, and place orders."""


class InsufficientFunds(Exception):
    pass


class Shop:
    """`accounts` is sharded on `_id`, and `orders` on a hash of `customer`."""

    def __init__(self, database):
        self._database = database

    def open_account(self, customer, balance):
        self._database.accounts.insert_one({"_id": customer, "balance": balance})

    def balance(self, customer):
        return self._database.accounts.find_one({"_id": customer})["balance"]

    def pay(self, payer, payee, amount):
        """All or nothing, even when the two accounts lie on different shards."""
        accounts = self._database.accounts

        def transfer(session):
            accounts.update_one({"_id": payee}, {"$inc": {"balance": amount}}, session=session)
            can_afford = {"_id": payer, "balance": {"$gte": amount}}
            debit = accounts.update_one(can_afford, {"$inc": {"balance": -amount}}, session=session)
            if not debit.matched_count:
                raise InsufficientFunds(payer)

        with self._database.client.start_session() as session:
            session.with_transaction(transfer)

    def order(self, customer, item):
        self._database.orders.insert_one({"customer": customer, "item": item})

    def items_of(self, customer):
        return sorted(order["item"] for order in self._database.orders.find({"customer": customer}))

    def buyers_of(self, item):
        """Asks every shard. That suits a rare report, so pytest.ini allows it."""
        return sorted(self._database.orders.distinct("customer", {"item": item}))

    def watch_orders(self):
        return self._database.orders.watch([{"$match": {"operationType": "insert"}}])
