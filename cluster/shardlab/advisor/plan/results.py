"""A plan, as --json prints it. It holds no value from the user's data. Shares run from 0 to 1."""

from typing import Literal

from msgspec import Struct, field

from shardlab.advisor.results import Action, Measurement, ScalePoint
from shardlab.keys.shard_key import KeyDocument
from shardlab.sharding.steps.step import PrintedStep
from shardlab.workload.operation import InputKind, Kind
from shardlab.workload.routing import Outcome

ProblemKind = Literal[
    "refused",
    "cross-shard",
    "scatter",
    "fan-out",
    "wide",
    "key-change",
    "uniqueness",
    "primary-shard",
    "limit",
    "broken-limit",
    "different-answer",
    "index",
    "unique-order",
    "hot",
    "not-judged",
]


class Speedup(Struct, frozen=True):
    """Today's work on one server, divided by the busiest shard's under the whole plan.

    It is modelled, and then corrected.
    """

    shards: int
    factor: float


class Expense(Struct, kw_only=True):
    """What a decision takes. Sizes are before compression, and those of indexes are estimates."""

    indexes: list[str] = []  # To build.
    index_bytes: int = 0
    moved_bytes: int = 0
    free_bytes_per_shard: int = 0


class PlannedIndex(Struct, kw_only=True):
    key: dict[str, int | str]
    unique: bool = False
    # The unique index that has the same fields in another order. It stays, as a plain index.
    replaces: str | None = None
    bytes: int = 0  # An estimate.


class Range(Struct, frozen=True):
    low: int
    high: int


class Memory(Struct, kw_only=True):
    """The working set: the bytes that must be in the cache for most operations to need no disk."""

    limit: int | None  # Each shard's cache, from --memory or the source.
    # On one server, and on the planned shard that needs most.
    indexes: Range
    documents: Range
    shard_indexes: Range
    shard_documents: Range


class CollectionPlan(Struct, kw_only=True):
    collection: str
    action: Action
    key: KeyDocument | None
    indexes: list[PlannedIndex] = []  # To build, besides the key's own.
    # For an unsharded one: those with the same number share a shard. None if all stay on one.
    place: int | None = None
    moves: bool = False  # Whether that is another shard than today's.
    why: str  # A few words, such as "small" or "pinned".
    reasons: list[str]
    runner_up: KeyDocument | None = None  # The next best key, or the best for a collection left unsharded.
    why_not_runner_up: str = ""  # A few words.
    documents: int
    bytes: int
    unenforced: list[str] = []  # Unique indexes that then hold only within each shard.
    # The rest is modelled.
    projected_bytes: int
    rating: str | None = None
    scale: list[ScalePoint] = []
    useful_shards: int | None = None
    present_key: KeyDocument | None = None
    work_share: float = 0  # Of one server's work.
    work_by_shard: list[float] = []  # Likewise, on each of the planned shards. The first is the primary.
    cost: Expense | None = None
    gets_worse: list[str] = []  # Operations that reach more shards than under the present key.


class Group(Struct, kw_only=True):
    """Sharded collections that the workload joins, and whose keys start with the field that joins them."""

    fields: dict[str, str]  # By collection.
    zones: int  # One for each shard at the planned size, or 0 if the plan does not keep them together.
    reasons: list[str]


class JoinResult(Struct, kw_only=True):
    collection: str
    via: str
    shape: str
    outcome: Outcome
    reason: str


class OperationResult(Struct, kw_only=True):
    """`outcome` is the worst of the operation's own and its joins'."""

    collection: str
    kind: Kind
    shape: str
    detail: str
    count: int
    share: float  # Of the work.
    outcome: Outcome
    reason: str
    replayed: int = 0  # Examples that ran in the lab.
    found: int = 0  # Those of them for which the lab held a matching document.
    shards_reached: dict[int, int] = {}  # Measured: how many examples reached that many of the lab's shards.
    shards_at_scale: float | None = None  # Modelled: the mean.
    error_code: int | None = None
    changes_key: bool = False
    joins: list[JoinResult] = []


class TransactionResult(Struct, kw_only=True):
    """Counts are those of the replayed examples, scaled to `count`."""

    operations: list[str]
    count: int
    replayed: int
    cross_shard: int
    two_phase: int  # Those that wrote on several shards.
    refused: int
    not_judged: int
    cross_shard_at_scale: int  # Modelled.
    reason: str
    remedy: str


class Transactions(Struct, kw_only=True):
    count: int
    cross_shard: int  # Measured at the lab's shard count, like the next three.
    two_phase: int
    refused: int
    not_judged: int
    cross_shard_at_scale: int  # Modelled.
    shapes: list[TransactionResult]


class Problem(Struct, kw_only=True):
    kind: ProblemKind
    subject: str
    count: int
    share: float  # Of the work.
    evidence: Literal["measured", "modelled", "none"]
    effect: str
    remedy: str  # Empty where none fits.
    speedup_if_cured: float | None = None  # The whole plan's, at the planned number of shards.
    applications: list[str] = []  # The clients' appName.
    comments: list[str] = []


class OtherPlan(Struct, kw_only=True):
    """A plan that is scored beside the advised one."""

    speedup: list[Speedup]
    limits: list[str]  # Those that it breaks.
    differences: list[str] = []  # What it would gain by each of the advised decisions, the most first.


class PlanInput(Struct, frozen=True):
    """What the workload was read from."""

    kind: InputKind = "none"
    trust: str = ""  # What it can tell, and what it cannot.


class WithoutSharding(Struct, kw_only=True):
    """What the plan's indexes gain alone, on today's server."""

    factor: float = 1
    measured: float | None = None  # On the sample, where scans may be shorter.


class WithChanges(Struct, kw_only=True):
    """The best plan if the application's code gets a few changes."""

    changes: list[str]  # Each with what it gains.
    speedup: list[Speedup]
    keys: dict[str, KeyDocument]  # By collection.
    is_written: bool = False  # Whether the rest of the result, and the plan file, are this plan.
    lifts_limits: bool = False  # Whether it breaks fewer than the plan for the code as it stands.


class Plan(Struct, kw_only=True):
    input: PlanInput = PlanInput()
    source: str = ""
    date: str
    command: str = ""
    server_version: str = ""  # Of the lab in which the workload was replayed.
    lab_shards: int = 0
    for_shards: int
    size_bytes: int
    sampled_documents: int
    verdict: str = ""
    verdict_lines: list[str] = []  # The same, one statement at a time.
    # Of the whole plan. None if it uses one shard, or if the input cannot tell a gain.
    measured: Measurement | None = None
    without_sharding: WithoutSharding | None = None  # None if the input cannot tell a gain.
    with_changes: WithChanges | None = None
    memory: Memory | None = None  # None if the input cannot tell.
    changes: list[Problem] = []  # The three things to change first.
    collections: list[CollectionPlan]
    groups: list[Group]
    operations: list[OperationResult]
    transactions: Transactions
    problems: list[Problem]  # By share of the work, largest first.
    scale: list[ScalePoint]  # Modelled, for the whole database.
    roll_out: list[PrintedStep]
    roll_back: list[PrintedStep]
    skipped: dict[str, int]  # Records of the workload's files that were not used, by reason.
    notes: list[str]  # What was assumed, and what could not be seen.
    speedup: list[Speedup] = []  # Empty if the input cannot tell.
    advised_shards: int = 1  # 1 means: do not shard yet.
    useful_shards: int = 1  # More add little.
    against: OtherPlan | None = None  # The user's own.
    present: OtherPlan | None = None  # The keys and places of a source that uses several shards already.
    commit_work_by_shard: list[float] = []  # As a collection's `work_by_shard`.
    shards_per_operation: float = 1  # The routers' work, which is no part of the speed-up.
    best_change: Problem | None = None  # The change to the application that would gain most.
    cost: Expense = field(default_factory=Expense)
