"""Clients for single nodes, bypassing mongos."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pymongo import AsyncMongoClient, MongoClient

from shardlab.common.connections import APPLICATION_NAME, Client, Document
from shardlab.topology.nodes import Node

Identity = Literal["internal", "administrator", "anonymous"]


@dataclass(frozen=True)
class Login:
    user: str
    password: str

    def __repr__(self) -> str:
        return f"Login({self.user!r})"


@dataclass(frozen=True)
class Access:
    # Host and port by node name, as seen from where this code runs.
    endpoints: Mapping[str, tuple[str, int]]
    # The members' own identity, from the key file. It works before any user exists, and on every member.
    internal: Login | None = None
    administrator: Login | None = None
    authority_file: str | None = None

    def client(self, node: Node, identity: Identity = "internal", /, **options: Any) -> Client:
        return MongoClient(*self.endpoints[node.name], **self._settings(node, identity) | options)

    def async_client(self, node: Node) -> AsyncMongoClient[Document]:
        return AsyncMongoClient(*self.endpoints[node.name], **self._settings(node, "internal"), connect=False)

    def _settings(self, node: Node, identity: Identity) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "directConnection": True,
            "appname": APPLICATION_NAME,
            "serverSelectionTimeoutMS": 5000,
            "datetime_conversion": "DATETIME_AUTO",
            # Streaming would hold a second connection and a thread open on every node.
            "serverMonitoringMode": "poll",
        }
        if node.role == "router" and identity == "internal":
            identity = "administrator"  # A router has no `local` database to check the members' identity in.
        if login := {"internal": self.internal, "administrator": self.administrator}.get(identity):
            source = "local" if identity == "internal" else "admin"
            settings |= {"username": login.user, "password": login.password, "authSource": source}
            settings["authMechanism"] = "SCRAM-SHA-256"
        if self.authority_file:
            settings |= {"tls": True, "tlsCAFile": self.authority_file}
        return settings
