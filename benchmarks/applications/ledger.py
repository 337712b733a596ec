"""A ledger: a card payment stays in one account, and a transfer crosses to any other."""

from datetime import datetime

from pymongo.client_session import ClientSession

from benchmarks.applications.application import Application, Mix, history, now
from shardlab.common.connections import Document

_ACCOUNTS, _FIRST_NUMBER = 3000, 40_000_000


class Ledger(Application):
    requests = 1400

    def load(self) -> None:
        self.db.entries.create_index(["account", ("booked", -1)])
        self.db.accounts.insert_many(
            {"_id": _FIRST_NUMBER + n, "holder": self.text(2), "currency": "EUR", "balance": 10**6}
            for n in range(_ACCOUNTS)
        )
        self.db.entries.insert_many(
            self._entry(self._account(), -self._amount(), booked) for booked in history(15_000, days=365)
        )

    def mix(self) -> Mix:
        return {self.balance: 40, self.statement: 25, self.pay_by_card: 23, self.transfer: 12}

    def balance(self) -> None:
        self.db.accounts.find_one({"_id": self._account()})

    def statement(self) -> None:
        list(self.db.entries.find({"account": self._account()}).sort("booked", -1).limit(25))

    def pay_by_card(self) -> None:
        self._book([(self._account(), -self._amount())])

    def transfer(self) -> None:
        cents = self._amount()
        self._book([(self._account(), -cents), (self._account(), cents)])

    def _book(self, changes: list[tuple[int, int]]) -> None:
        def steps(session: ClientSession) -> None:
            for account, cents in changes:
                self.db.accounts.update_one({"_id": account}, {"$inc": {"balance": cents}}, session=session)
                self.db.entries.insert_one(self._entry(account, cents, now()), session=session)

        with self.db.client.start_session() as session:
            session.with_transaction(steps)

    def _account(self) -> int:
        return _FIRST_NUMBER + self.popular(_ACCOUNTS)

    def _amount(self) -> int:
        return self.random.randrange(100, 20_000)

    def _entry(self, account: int, cents: int, booked: datetime) -> Document:
        entry = {"_id": self.object_id(booked), "account": account, "cents": cents}
        return entry | {"booked": booked, "memo": self.text(5)}
