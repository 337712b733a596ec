"""Multi-tenant invoicing: every request names its tenant, and transactions span four collections."""

from collections import Counter
from datetime import datetime

from pymongo.client_session import ClientSession

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_TENANTS, _CLIENTS = 300, 12


class Invoicing(Application):
    requests = 1200

    def load(self) -> None:
        self.db.clients.create_index(["tenant", "code"], unique=True)
        self.db.invoices.create_index(["tenant", "number"], unique=True)
        self.db.invoices.create_index(["tenant", "status", ("issued", -1)])
        self.db.audit.create_index(["tenant", "at"])
        tenants, last = [token("org", number) for number in range(_TENANTS)], Counter[str]()
        self.db.clients.insert_many(
            {"tenant": tenant, "code": code, "name": self.text(2), "owes": 0}
            for tenant in tenants
            for code in range(_CLIENTS)
        )
        invoices: list[Document] = []
        for issued in history(8000, days=365):
            last[tenant := self._tenant()] += 1
            status = "paid" if self.random.random() < 0.8 else "open"
            invoices.append(self._invoice(tenant, last[tenant], issued) | {"status": status})
        self.db.invoices.insert_many(invoices)
        self.db.audit.insert_many(self._event(each["tenant"], "issued", each["issued"]) for each in invoices)
        self.db.tenants.insert_many({"_id": each, "tier": "team", "last": last[each]} for each in tenants)

    def mix(self) -> Mix:
        return {self.issue: 20, self.pay: 12, self.list_open: 25, self.show: 38, self.revenue: 5}

    def issue(self) -> None:
        tenant = self._tenant()

        def steps(session: ClientSession) -> None:
            before = self.db.tenants.find_one_and_update(
                {"_id": tenant}, {"$inc": {"last": 1}}, session=session
            )
            assert before
            invoice = self._invoice(tenant, before["last"] + 1, now())
            self.db.invoices.insert_one(invoice, session=session)
            self._book(invoice, invoice["total"], "issued", session)

        with self.db.client.start_session() as session:
            session.with_transaction(steps)

    def pay(self) -> None:
        unpaid = {"tenant": self._tenant(), "status": "open"}

        def steps(session: ClientSession) -> None:
            if invoice := self.db.invoices.find_one_and_update(
                unpaid, {"$set": {"status": "paid"}}, sort=[("issued", 1)], session=session
            ):
                self._book(invoice, -invoice["total"], "paid", session)

        with self.db.client.start_session() as session:
            session.with_transaction(steps)

    def list_open(self) -> None:
        unpaid = {"tenant": self._tenant(), "status": "open"}
        list(self.db.invoices.find(unpaid).sort("issued", -1).limit(20))

    def show(self) -> None:
        tenant = self._tenant()
        if invoice := self.db.invoices.find_one({"tenant": tenant, "number": self.random.randint(1, 12)}):
            self.db.clients.find_one({"tenant": tenant, "code": invoice["client"]})

    def revenue(self) -> None:
        by_month = {"_id": {"$month": "$issued"}, "total": {"$sum": "$total"}}
        list(self.db.invoices.aggregate([{"$match": {"tenant": self._tenant()}}, {"$group": by_month}]))

    def _book(self, invoice: Document, amount: int, action: str, session: ClientSession) -> None:
        client = {"tenant": invoice["tenant"], "code": invoice["client"]}
        self.db.clients.update_one(client, {"$inc": {"owes": amount}}, session=session)
        self.db.audit.insert_one(self._event(invoice["tenant"], action, now()), session=session)

    def _tenant(self) -> str:
        return token("org", self.popular(_TENANTS))

    def _invoice(self, tenant: str, number: int, issued: datetime) -> Document:
        cents = [self.random.randrange(100, 90_000) for _ in range(3)]
        return {
            "_id": self.object_id(issued),
            "tenant": tenant,
            "number": number,
            "client": self.random.randrange(_CLIENTS),
            "status": "open",
            "issued": issued,
            "lines": [{"text": self.text(4), "cents": each} for each in cents],
            "total": sum(cents),
        }

    def _event(self, tenant: str, action: str, at: datetime) -> Document:
        return {"_id": self.object_id(at), "tenant": tenant, "action": action, "at": at}
