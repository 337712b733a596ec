"""Whether the user may take the steps, by the privileges that the target lists for the connection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardlab.common.connections import Client, Document, Namespace
from shardlab.sharding.steps.step import PlanStep

_CONFIG_WRITES = [
    ("find", "shards"),
    ("update", "shards"),
    ("find", "tags"),
    ("update", "tags"),
    ("remove", "tags"),
]


@dataclass(frozen=True)
class Privileges:
    granted: list[Document] | None  # None if the cluster asks for no login.

    @classmethod
    def read(cls, client: Client) -> "Privileges":
        login = client.admin.command("connectionStatus", showPrivileges=True)["authInfo"]
        return cls(login["authenticatedUserPrivileges"] if login["authenticatedUsers"] else None)

    def lacking(self, steps: Sequence[PlanStep], *, time_series: bool) -> Iterator[str]:
        """A sentence for each privilege that is missing. `time_series`: it is a view of its buckets."""
        for step in steps:
            for action in step.actions:
                # The chunks of a time series are those of its buckets.
                on_buckets = time_series and action in ("splitChunk", "moveChunk")
                if not self.allows(action, step.namespace, on_buckets=on_buckets):
                    place = (
                        f"the buckets of {step.namespace}" if on_buckets else step.namespace or "the cluster"
                    )
                    yield f"This user lacks the privilege {action} on {place}, to {step.what}."
            for action in step.database_actions:
                if step.namespace and not self.allows(action, step.namespace._replace(collection="")):
                    whole = f"the database {step.namespace.database}"
                    yield f"This user lacks the privilege {action} on {whole}, to {step.what}."
            if step.changes_zones and not self._may_change_zones():
                yield f"This user lacks the privilege enableSharding on the cluster, to {step.what}."

    def may_pause_balancer(self) -> bool:
        needs = [("update", "collections"), ("find", "settings")]
        return all(self.allows(action, Namespace("config", name)) for action, name in needs)

    def _may_change_zones(self) -> bool:
        return self.allows("enableSharding", None) or all(
            self.allows(action, Namespace("config", name)) for action, name in _CONFIG_WRITES
        )

    def allows(self, action: str, namespace: Namespace | None, *, on_buckets: bool = False) -> bool:
        """No namespace is the cluster."""
        if self.granted is None:
            return True
        # The server lets whoever may insert create a collection too.
        enough = {action, "anyAction", "insert"} if action == "createCollection" else {action, "anyAction"}
        return any(
            enough.intersection(grant["actions"]) and _covers(grant["resource"], namespace, on_buckets)
            for grant in self.granted
        )


def _covers(resource: Document, namespace: Namespace | None, on_buckets: bool) -> bool:
    if resource.get("anyResource"):
        return True
    if namespace is None:
        return bool(resource.get("cluster"))
    database, collection = (
        resource.get("db", ""),
        resource.get("system_buckets" if on_buckets else "collection"),
    )
    if on_buckets and resource.get("collection"):
        collection = resource["collection"].partition("system.buckets.")[2] or None
    # An empty name stands for any, but for the server's own database.
    any_database = ("",) if namespace.database != "config" or collection else ()
    return database in (namespace.database, *any_database) and collection in (namespace.collection, "")
