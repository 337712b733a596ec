"""What `scenario` and `compare` report. These are the fields of --json: add to them, never rename them.

Values from users' data appear only as text (relaxed Extended JSON), which a view must still escape.
"""

from typing import Literal

from msgspec import Struct

from shardlab.harness.work_meter import MeasuredSpeedup
from shardlab.keys.profile import KeyProfile
from shardlab.keys.shard_key import KeyDocument

PerShard = dict[str, int]
"""A count for every shard of the cluster, zeros included, in the order of `Comparison.shards`."""

Severity = Literal["problem", "warning", "note"]
"""A problem rules a key out, a warning counts against it, and a note only informs."""

Rating = Literal["good", "fair", "poor", "impossible"]


Action = Literal["shard", "leave", "keep", "refine", "reshard"]


class Measurement(MeasuredSpeedup, kw_only=True):
    """The workload, replayed on the sample: unsharded, and under the advised keys on four real shards."""

    modelled: float  # What the model expected of that same replay, before any correction.
    requests: int
    replayed_work: float  # The part of the workload's work that the replay stands for.
    # Operations that read far more in the log than on the sample, so the log's cost counts.
    scaled: list[str]
    corrected: bool  # Whether the two differed so much that the model's costs were corrected one by one.


class Finding(Struct, frozen=True):
    kind: str  # A stable name for scripts, such as "hot-shard".
    severity: Severity
    text: str


class ScalePoint(Struct, frozen=True, kw_only=True):
    """The model's figures for one number of shards. Each is the busiest shard's share, from 0 to 1."""

    shards: int
    busiest_writes: float  # Of all the sample's fresh writes, which is what a live trial counts.
    peak_writes: float  # At one moment. More than `busiest_writes` under bursts, or once a date moves on.
    busiest_reads: float  # Of one server's work for the queries and updates. 1 if they all ask every shard.
    busiest_storage: float
    shards_per_read: float  # The mean.
    speedup: float = 0  # One unsharded server's work, divided by the busiest shard's.


class Reach(Struct, frozen=True, kw_only=True):
    """How many shards one query or update reaches, by the model, over many values."""

    name: str
    weight: float
    scatter: float  # The share of its runs that ask most or all shards.
    mean_shards: float
    shares: dict[int, float]  # Of its runs, by the number of shards reached.


class Limit(Struct, frozen=True):
    """The first thing that stops a key, as the collection grows."""

    kind: Literal["jumbo", "none-seen", "none"]
    # The collection's size at a jumbo chunk. For "none-seen", the size up to which the sample can tell.
    bytes: int | None
    text: str


class ModelCheck(Struct, frozen=True, kw_only=True):
    """The model against the live trial, at the lab's number of shards."""

    modelled_writes: float  # The busiest shard's share, as the model's findings give it.
    measured_writes: float
    modelled_reach: float | None  # The mean share of the shards that the same runs reach.
    measured_reach: float | None
    agrees: bool


class ChunkSpan(Struct, frozen=True, kw_only=True):
    shard: str
    min: str
    max: str
    documents: int
    bytes: int
    jumbo: bool


class QueryCost(Struct, frozen=True, kw_only=True):
    """The median run of a query. One that takes values from sampled documents is run several times."""

    name: str
    filter: str
    weight: float  # Share of the workload, from 0 to 1.
    targeted: bool  # False is scatter-gather.
    shards: int
    shard_names: list[str]
    returned: int
    docs_examined: int
    in_memory_sort: bool
    refusal: str | None = None  # The server's words, when it will not run this under the key.
    title: str = ""  # As `name`, but never with a value.
    runs: list[int] = []  # The shards that each run reached.


class ZoneCheck(Struct, frozen=True, kw_only=True):
    zone: str
    shards: list[str]
    documents: int
    misplaced: int


class KeyProjection(Struct, frozen=True, kw_only=True):
    writes_per_second: dict[str, float]  # By shard.
    days_to_outgrow_chunk: float | None  # None when the key can split one source's documents.


class Candidate(Struct, frozen=True, kw_only=True):
    """One key. An impossible key has its findings, no collection, and empty measurements."""

    key: KeyDocument
    label: str  # The key as --key takes it.
    current: bool = False  # The source collection is sharded on it now.
    collection: str | None
    rating: Rating
    penalty: float | None  # The share of the shards that its speed-up leaves unused. Lower is better.
    findings: list[str]  # The texts of `finding_details`, worst first.
    finding_details: list[Finding]
    documents: int
    profile: KeyProfile | None
    fresh_writes: PerShard
    writes_over_time: list[PerShard]  # The fresh writes in equal slices, in arrival order; not cumulative.
    stored_documents: PerShard
    stored_bytes: PerShard
    chunks: list[ChunkSpan]  # In key order.
    jumbo_chunks: int
    jumbo_at_bytes: int | None  # Size of the collection at which `top_value` fills a default chunk.
    splits_by_hand: int
    moves_by_hand: int
    migrations: int | None  # Made by the balancer; None when the experiment did not wait for it.
    queries: list[QueryCost]
    zones: list[ZoneCheck]
    projection: KeyProjection | None
    # The fields below are modelled. Those above are measured, but for `profile`, `jumbo_at_bytes`, and the
    # rating with its penalty and findings.
    scale: list[ScalePoint] = []
    useful_shards: int | None = None  # More shards stop helping; 64 is the most that is modelled.
    first_limit: Limit | None = None
    reach: list[Reach] = []  # At `Comparison.for_shards`, for each of `queries`.
    model_check: ModelCheck | None = None
    equal_to_best: bool = False  # The winner, and any key that is about as good.

    @property
    def is_recommendable(self) -> bool:
        return self.rating in ("good", "fair")


class Projection(Struct, frozen=True, kw_only=True):
    """Arithmetic on the measurements, not a measurement. Every view shows `label` beside it."""

    label: str
    field: str
    sources: int
    every_seconds: float
    writes_per_second: float


class CommandText(Struct, frozen=True):
    """A command, already quoted for its language, to show as text."""

    language: Literal["shell", "mongosh"]
    text: str


class Outcome(Struct, frozen=True):
    """One of a scenario's expectations."""

    expected: str
    found: str
    met: bool


class Listed(Struct, frozen=True):
    """A built-in scenario."""

    name: str
    lesson: str
    file: str


class Comparison(Struct, frozen=True, kw_only=True):
    title: str
    lesson: str  # The scenario's own words; empty for `compare`.
    recommended: KeyDocument | None  # None when no candidate is good.
    verdict: str  # One sentence.
    reasons: list[str]
    candidates: list[Candidate]  # In the order given.
    commands: list[CommandText]  # They apply the recommended key.
    projection: Projection | None
    expectations: list[Outcome]
    notes: list[str]  # How it was measured: what was sampled, and what was split or moved by hand.
    server_version: str
    shards: list[str]
    documents: int  # Replayed under each key.
    fresh_documents: int
    source_documents: int  # More than `documents` when the data was sampled.
    seed: int
    for_shards: int = 0  # The verdict is for this many shards,
    size_bytes: int = 0  # and for a collection of this size.
    size_given: bool = False
    keys_searched: int = 0
    modelled_documents: int = 0  # The whole sample, of which a search tries only a part on real shards.
    alternatives: list[Candidate] = []  # A key that the search found to be better than all that were given.
    measured: Measurement | None = None  # Of the recommended key.
    date: str = ""  # Of the run, in UTC.
    command: str = ""  # That made it, without credentials.
