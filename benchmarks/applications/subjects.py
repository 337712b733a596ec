"""An application as the measurement sees it, whether it runs in this process or in another."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pymongo import MongoClient

from benchmarks.applications.application import Application
from benchmarks.applications.catalogue import Catalogue
from benchmarks.applications.chat import Chat
from benchmarks.applications.feed import Feed
from benchmarks.applications.gateway import Gateway
from benchmarks.applications.helpdesk import Helpdesk
from benchmarks.applications.hotels import Hotels
from benchmarks.applications.invoicing import Invoicing
from benchmarks.applications.jobs import Jobs
from benchmarks.applications.ledger import Ledger
from benchmarks.applications.parcels import Parcels
from benchmarks.applications.school import School
from benchmarks.applications.telemetry import Telemetry
from benchmarks.applications.wiki import Wiki
from shardlab.common.connections import Document

# Takes a number of requests and a seed, and returns how many requests were refused.
Serve = Callable[[int, int], int]


class Subject(Protocol):
    @property
    def name(self) -> str:
        """Also its database, in the dump and in the reference plan."""

    @property
    def requests(self) -> int: ...

    @property
    def reference(self) -> Path: ...

    def load(self, uri: str, database: str) -> None: ...

    def serving(self, uri: str, database: str) -> AbstractContextManager[Serve]: ...


@dataclass(frozen=True)
class InProcess:
    application: type[Application]

    @property
    def name(self) -> str:
        return self.application.__name__.lower()

    @property
    def requests(self) -> int:
        return self.application.requests

    @property
    def reference(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.yaml")

    def load(self, uri: str, database: str) -> None:
        with MongoClient[Document](uri) as client:
            self.application(client[database]).load()

    @contextmanager
    def serving(self, uri: str, database: str) -> Iterator[Serve]:
        with MongoClient[Document](uri, appname=self.name) as client:
            yield self.application(client[database]).serve


_KINDS = (
    Invoicing,
    Chat,
    Jobs,
    Telemetry,
    Catalogue,
    Ledger,
    Gateway,
    Helpdesk,
    Parcels,
    Feed,
    Wiki,
    School,
    Hotels,
)
SUBJECTS = {subject.name: subject for subject in map(InProcess, _KINDS)}
