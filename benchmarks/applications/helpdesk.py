"""A helpdesk on an ORM, which loads a document by its _id and saves all of it again."""

from datetime import datetime

from pymongo.database import Database

from benchmarks.applications.application import Application, Mix, history, now
from shardlab.common.connections import Document

_COMPANIES, _STATES = 150, ("new", "open", "pending", "solved")


class Helpdesk(Application):
    requests = 1600

    def __init__(self, db: Database[Document]) -> None:
        super().__init__(db)
        self.contacts, self.tickets = self.ids("contacts"), self.ids("tickets")

    def load(self) -> None:
        self.db.tickets.create_index(["company_id", "status", ("updated_at", -1)])
        self.db.contacts.insert_many(
            {"_id": self.object_id(at), "company_id": n % _COMPANIES, "name": self.text(2), "updated_at": at}
            for n, at in enumerate(history(3000, days=700))
        )
        self.contacts = self.ids("contacts")
        self.db.tickets.insert_many(map(self._ticket, history(9000, days=365)))
        self.tickets = self.ids("tickets")

    def mix(self) -> Mix:
        return {self.show: 42, self.reply: 28, self.edit_contact: 10, self.create: 10, self.inbox: 10}

    def show(self) -> None:
        self.db.contacts.find_one({"_id": self._recent_ticket()["contact_id"]})

    def reply(self) -> None:
        ticket = self._recent_ticket()
        ticket["replies"].append({"text": self.text(20), "at": now()})
        ticket |= {"status": self.random.choice(_STATES), "updated_at": now()}
        self.db.tickets.replace_one({"_id": ticket["_id"]}, ticket)

    def edit_contact(self) -> None:
        contact = self.db.contacts.find_one({"_id": self.random.choice(self.contacts)})
        assert contact
        contact |= {"name": self.text(2), "updated_at": now()}
        self.db.contacts.update_one({"_id": contact.pop("_id")}, {"$set": contact})

    def create(self) -> None:
        self.tickets.append(self.db.tickets.insert_one(self._ticket(now())).inserted_id)

    def inbox(self) -> None:
        waiting = {"company_id": self.popular(_COMPANIES), "status": "open"}
        list(self.db.tickets.find(waiting).sort("updated_at", -1).limit(15))

    def _recent_ticket(self) -> Document:
        ticket = self.db.tickets.find_one({"_id": self.tickets[-1 - self.popular(2000)]})
        assert ticket
        return ticket

    def _ticket(self, at: datetime) -> Document:
        contact = self.random.randrange(len(self.contacts))
        return {
            "_id": self.object_id(at),
            "company_id": contact % _COMPANIES,
            "contact_id": self.contacts[contact],
            "subject": self.text(6),
            "status": self.random.choice(_STATES),
            "replies": [{"text": self.text(30), "at": at}],
            "created_at": at,
            "updated_at": at,
        }
