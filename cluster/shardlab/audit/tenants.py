"""A test's database has a name that tells the audit, and a reader of the logs, which test had it."""

import re
import uuid
from typing import NamedTuple

# Stands for every test's own database, so that one query is one finding and one line of an allow-list.
TEST_DATABASE = "sharded_db"
_MAX_NAME = 63
_NAME = re.compile(r"lab_(ok_)?[0-9a-f]{12}_(\w*)")


class Tenant(NamedTuple):
    test: str
    may_scatter: bool

    @property
    def label(self) -> str:
        """The test's name in the letters that a database's name may have."""
        return re.sub(r"[^A-Za-z0-9]+", "_", self.test).strip("_")


def database_name(tenant: Tenant) -> str:
    return f"lab_{'ok_' if tenant.may_scatter else ''}{uuid.uuid4().hex[:12]}_{tenant.label}"[:_MAX_NAME]


def tenant_of(database: str) -> Tenant | None:
    parts = _NAME.fullmatch(database)
    return Tenant(parts[2], may_scatter=bool(parts[1])) if parts else None


def shared_name(namespace: str) -> str:
    database, _, collection = namespace.partition(".")
    return f"{TEST_DATABASE}.{collection}" if tenant_of(database) else namespace


class Tenancy:
    """Which test has each database now. The pytest plugin tells when it hands one to another test."""

    def __init__(self) -> None:
        self._told: dict[str, str] = {}

    def note(self, database: str, test: str) -> None:
        self._told[database] = test

    def of(self, database: str) -> str | None:
        tenant = tenant_of(database)
        return self._told.get(database, tenant.test) if tenant else None
