"""One operation of an application, whether a log, a flag or a scenario gave it, and a workload of them."""

from datetime import datetime
from random import Random
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from shardlab.common.connections import Document
from shardlab.workload.field_paths import MapKeys, Mask

Kind = Literal["find", "aggregate", "count", "distinct", "findAndModify", "insert", "update", "delete"]
# The stage that reads or writes another collection, or the command that the server turns into a pipeline.
Via = Literal["lookup", "graphLookup", "unionWith", "out", "merge", "mapReduce"]
InputKind = Literal["full-log", "sampled-log", "slow-log", "query-stats", "recording", "capture", "none"]
OTHER_DATABASES = "*"  # The name under which those are counted that are too many to list.


class Operation(Struct, frozen=True, kw_only=True):
    collection: str  # DATABASE.COLLECTION, as the application named it: perhaps a view.
    kind: Kind
    filter: Document = {}  # For a pipeline, its leading $match stages.
    sort: Document = {}
    limit: int | None = None
    collation: Document | None = None  # None is the collection's own.
    pipeline: list[Document] = []  # The whole of it.
    update: Document | list[Document] | None = None  # A findAndModify without one removes.
    upsert: bool = False
    multi: bool = False  # An update or a delete of every match.
    document: Document | None = None  # What an insert wrote, where the source tells.
    field: str | None = None  # Of a distinct.
    # The command's other options that change what it does, such as arrayFilters or let.
    options: Document = {}
    via: Via | None = None
    # What a server said of it, where one did.
    time: datetime | None = None
    shards: int | None = None
    error_code: int | None = None
    transaction: str | None = None  # The same for every operation of one transaction.
    # The level that a transaction's first operation asks for, where the source tells. The usual is "local".
    read_concern: str | None = None
    retryable: bool | None = None  # Of an update. One in a transaction counts as retryable.
    batched: bool = False  # An update that was sent with others.
    ordered: bool = False  # An insert whose documents must be written one after another.
    application: str = ""  # The client's appName.
    comment: str = ""  # The command's `comment`, or the filter's `$comment`, which the filter then lacks.

    @property
    def database(self) -> str:
        return self.collection.partition(".")[0]


class Effort(Struct, kw_only=True, gc=False):
    """What servers reported of one shape's operations, summed over their batches and shards."""

    operations: int = 0  # How many the sums are of. With none, nothing is known.
    cpu_seconds: float = 0  # Stays 0 where the log has no cpuNanos.
    examined: int = 0  # Documents.
    keys_examined: int = 0
    returned: int = 0
    written: int = 0  # Documents inserted, changed or deleted.
    upserted: int = 0  # Of those, the ones that an upsert made.

    def add(self, other: "Effort", share: float = 1) -> None:
        if share != 1:
            other = Effort(**{name: type(value)(value * share) for name, value in asdict(other).items()})
        self.operations += other.operations
        self.cpu_seconds += other.cpu_seconds
        self.examined += other.examined
        self.keys_examined += other.keys_examined
        self.returned += other.returned
        self.written += other.written
        self.upserted += other.upserted


class Shape(Struct, kw_only=True):
    """Operations that differ only in their values."""

    collection: str
    kind: Kind
    shape: str  # Of the filter.
    count: float  # A scenario's or a --query's weight need not be whole.
    examples: list[Operation]  # A bounded, fair sample; never empty.
    # False where the examples hold stand-ins, {"$sample": FIELD}, to be filled from the data.
    has_values: bool = True
    name: str = ""  # The user's own, if any.
    detail: str = ""  # What else sets it apart, such as its sort, its stages or the fields that it sets.
    documents: int = 0  # How many its inserts wrote. `count` is of the commands.
    effort: Effort = field(default_factory=Effort)
    # Who sends it: a few of each, most frequent first.
    applications: list[str] = []
    comments: list[str] = []
    map_keys: MapKeys = field(default_factory=MapKeys)

    @property
    def mask(self) -> Mask:
        """Takes the data out of a field path that its examples name."""
        return self.map_keys.masked


class TransactionShape(Struct, kw_only=True):
    """Transactions that ran mostly the same steps, so that examples may differ in some."""

    count: int
    examples: list[list[Operation]]  # A bounded, fair sample, each in the order it ran.
    steps: list[str] = []  # Of all the examples, without values, as in `update shop.stock {sku: ?}`.
    optional_steps: list[str] = []  # Those that only some of them run.
    applications: list[str] = []
    comments: list[str] = []

    def some(self, count: int) -> list[list[Operation]]:
        """Random examples, the same in every run. The first ones would all be from the start of the log."""
        return Random(0).sample(self.examples, min(count, len(self.examples)))


class Workload(Struct, kw_only=True):
    kind: InputKind = "none"  # What it was read from.
    shapes: list[Shape] = []  # Most frequent first; operations inside transactions count here too.
    transactions: list[TransactionShape] = []
    # One example of each change stream and request for statistics. They read no documents, and have no shape.
    observers: list[Operation] = []
    skipped: dict[str, int] = {}  # By reason.
    warnings: list[str] = []
    seconds: float = 0  # The time in which the counted operations ran; 0 where the source has no times.
    is_complete: bool = False  # Whether the servers logged every operation, and not only slow ones.
    map_keys: dict[str, MapKeys] = {}  # By the collection's name without its database.

    @property
    def has_merged_databases(self) -> bool:
        return any(shape.collection.startswith(f"{OTHER_DATABASES}.") for shape in self.shapes)

    def mask(self, collection: str) -> Mask:
        """Takes the data out of a field path of DATABASE.COLLECTION."""
        return self.map_keys.get(collection.partition(".")[2], MapKeys()).masked
