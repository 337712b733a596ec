"""A wiki: pages have UUIDs and a version that guards each save, and nobody gave the comments an index."""

from datetime import datetime
from uuid import NAMESPACE_URL, uuid4, uuid5

from bson import Binary

from benchmarks.applications.application import Application, Mix, history, now, token
from shardlab.common.connections import Document

_SPACES, _PAGES, _EDITORS = 80, 4000, 500


class Wiki(Application):
    requests = 1000
    has_right_indexes = False

    def load(self) -> None:
        self.db.pages.create_index(["space", "slug"], unique=True)
        self.db.pages.create_index(["space", "labels"])
        self.db.revisions.create_index(["page", ("version", -1)], unique=True)
        self.db.drafts.create_index(["page", "editor"], unique=True)
        pages = [
            {"_id": _page_id(number), **_address(number), "version": 3, "saved": saved, **self._content()}
            for number, saved in enumerate(history(_PAGES, days=700))
        ]
        self.db.pages.insert_many(pages)
        self.db.revisions.insert_many(
            self._revision(page["_id"], version, page["saved"]) for page in pages for version in (1, 2, 3)
        )
        self.db.comments.insert_many(map(self._comment, history(5000, days=700)))
        self.db.drafts.insert_many(
            {"page": _page_id(number), "editor": self._editor(), "body": self.text(60), "saved": now()}
            for number in range(0, _PAGES, 10)
        )

    def mix(self) -> Mix:
        reads: Mix = {self.view: 40, self.by_label: 10, self.discussion: 12, self.changes: 8}
        return {**reads, self.edit: 25, self.comment: 5}

    def view(self) -> None:
        """Links to other pages of the space are shown with their titles."""
        for page in self.db.pages.find(_address(self.popular(_PAGES))).limit(1):
            list(self.db.pages.find({"space": page["space"], "slug": {"$in": page["links"]}}, {"title": 1}))

    def by_label(self) -> None:
        wanted = {"space": _address(self.popular(_PAGES))["space"], "labels": self.text(1)}
        self.db.pages.count_documents(wanted)
        list(self.db.pages.find(wanted, {"body": 0}).sort("saved", -1).limit(20))

    def discussion(self) -> None:
        list(self.db.comments.find({"page": self._page()}).sort("written"))

    def changes(self) -> None:
        list(self.db.revisions.find({"page": self._page()}).sort("version", -1).limit(10))

    def edit(self) -> None:
        """The save names only the _id and the version that was read, as an object mapper does."""
        for page in self.db.pages.find(_address(self.popular(_PAGES))).limit(1):
            draft = {"page": page["_id"], "editor": self._editor()}
            self.db.drafts.update_one(draft, {"$set": {"body": self.text(60), "saved": now()}}, upsert=True)
            saved = self.db.pages.update_one(
                {"_id": page["_id"], "version": page["version"]},
                {"$set": self._content() | {"saved": now()}, "$inc": {"version": 1}},
            )
            if saved.modified_count:
                self.db.revisions.insert_one(self._revision(page["_id"], page["version"] + 1, now()))
                self.db.drafts.delete_one(draft)

    def comment(self) -> None:
        self.db.comments.insert_one(self._comment(now()))

    def _page(self) -> Binary:
        return _page_id(self.popular(_PAGES))

    def _editor(self) -> str:
        return token("editor", self.popular(_EDITORS))

    def _content(self) -> Document:
        links = [f"page-{number}" for number in self.random.sample(range(_PAGES // _SPACES), 4)]
        return {"title": self.text(4), "body": self.text(120), "labels": self.text(3).split(), "links": links}

    def _revision(self, page: Binary, version: int, saved: datetime) -> Document:
        revision = {"_id": Binary.from_uuid(uuid4()), "page": page, "version": version, "saved": saved}
        return revision | {"editor": self._editor(), "patch": self.text(30)}

    def _comment(self, written: datetime) -> Document:
        comment = {"_id": Binary.from_uuid(uuid4()), "page": self._page(), "written": written}
        return comment | {"author": self._editor(), "text": self.text(12)}


def _page_id(number: int) -> Binary:
    return Binary.from_uuid(uuid5(NAMESPACE_URL, f"page-{number}"))


def _address(number: int) -> Document:
    return {"space": token("space", number % _SPACES), "slug": f"page-{number // _SPACES}"}
