"""The applications, as the measurement sees them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
from benchmarks.applications.queues import Queues
from benchmarks.applications.registries import Registries
from benchmarks.applications.school import School
from benchmarks.applications.sessions import Sessions
from benchmarks.applications.telemetry import Telemetry
from benchmarks.applications.tenants import Tenants
from benchmarks.applications.tickets import Tickets
from benchmarks.applications.wiki import Wiki
from shardlab.common.connections import Document
from shardlab.harness.work_meter import MEASURED_SHARDS

# Takes a number of requests and a seed, and returns how many requests were refused.
Serve = Callable[[int, int], int]


@dataclass(frozen=True)
class Subject:
    application: type[Application]

    @property
    def name(self) -> str:
        """Its databases' names begin with this, in the dump and in the reference plan."""
        return self.application.__name__.lower()

    @property
    def requests(self) -> int:
        return self.application.requests

    @property
    def shards(self) -> int:
        """Those that it is planned for, and measured on."""
        return self.application.source_shards or MEASURED_SHARDS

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
    Tickets,
    Sessions,
    Queues,
    Registries,
    Tenants,
)
SUBJECTS = {subject.name: subject for subject in map(Subject, _KINDS)}
