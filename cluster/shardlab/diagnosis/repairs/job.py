"""What a repair is given, and what it collects while it plans and takes its steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardlab.common.connections import Client, Document, Namespace
from shardlab.diagnosis.kinds import RepairKind
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.direct import ShardAccess
from shardlab.diagnosis.reading.records import users_name
from shardlab.diagnosis.results import FaultChoice
from shardlab.errors import ShardlabError
from shardlab.sharding.catalog import ShardedCollection, check_not_being_copied, require_sharded
from shardlab.sharding.steps.privileges import Privileges

MAJORITY: Document = {"w": "majority", "wtimeout": 60_000}


@dataclass(frozen=True)
class RepairRequest:
    kind: RepairKind
    collection: Namespace | None = None
    shard: str | None = None
    choice: str | None = None
    index: str | None = None
    database: str | None = None
    to: str | None = None
    seconds: int = 300


class Undecided(Exception):
    """The fault has several readings, and the user has picked none."""

    def __init__(self, choices: Sequence[FaultChoice]) -> None:
        super().__init__()
        self.choices = list(choices)


@dataclass
class RepairJob:
    request: RepairRequest
    shards: ShardAccess
    catalog: ClusterCatalog
    counts: Counter[str] = field(default_factory=Counter)
    set_aside_in: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # Sentences on what is still wrong after the last step.
    lacking: list[str] = field(default_factory=list)  # Sentences on missing privileges.
    _privileges: dict[str | None, Privileges] = field(default_factory=dict)

    @property
    def client(self) -> Client:
        return self.shards.router

    @property
    def namespace(self) -> Namespace:
        if self.request.collection is None:
            raise refused(f"`repair {self.request.kind}` needs --collection DATABASE.COLLECTION.")
        return self.request.collection

    @property
    def shard(self) -> str:
        if self.request.shard is None:
            raise refused(f"`repair {self.request.kind}` needs --shard.")
        return self.request.shard

    def sharded(self) -> ShardedCollection:
        sharded = require_sharded(self.client, self.namespace)
        check_not_being_copied(self.client, self.namespace)
        return sharded

    def choose(self, choices: Sequence[FaultChoice]) -> str:
        names = [choice.name for choice in choices]
        if self.request.choice is None:
            raise Undecided(choices)
        if self.request.choice not in names:
            raise refused(f"--choice must be one of {', '.join(names)}, not {self.request.choice!r}.")
        return self.request.choice

    def needs(self, stored: Namespace | None, *actions: str, on_shard: str | None = None) -> None:
        """Notes each of these privileges that the user lacks. No namespace stands for the cluster."""
        if on_shard not in self._privileges:
            self._privileges[on_shard] = Privileges.read(
                self.shards.primary(on_shard) if on_shard else self.client
            )
        name = stored and users_name(stored)
        for action in actions:
            if not self._privileges[on_shard].allows(action, name, on_buckets=name != stored):
                who = f"The user on {on_shard}" if on_shard else "This user"
                self.lacking.append(f"{who} lacks the privilege {action} on {stored or 'the cluster'}.")

    def needs_direct(self, shard: str, stored: Namespace | None, *actions: str) -> None:
        """From 8.0 on, any operation that bypasses mongos takes a privilege of its own."""
        if self.catalog.version >= (8, 0):
            self.needs(None, "issueDirectShardOperations", on_shard=shard)
        self.needs(stored, *actions, on_shard=shard)


def refused(why: str) -> ShardlabError:
    return ShardlabError(f"{why} Nothing was changed.")


def written(reply: Document) -> Document:
    """A write command reports these failures in a reply that says ok."""
    for failure in [*reply.get("writeErrors", ()), *filter(None, [reply.get("writeConcernError")])]:
        # The server's message can quote a document.
        raise ShardlabError(
            f"MongoDB answered a write with the error {failure.get('codeName', failure['code'])}."
        )
    return reply
