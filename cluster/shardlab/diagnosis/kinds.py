"""The kinds of finding. The command line imports this, so it loads nothing else."""

from typing import Literal, get_args

# In this order among findings of one severity: lost or doubled data first, and causes before their effects.
DemoKind = Literal[
    "misplaced-documents",
    "duplicate-id",
    "metadata",
    "index-differs",
    "draining-stuck",
    "balancer-off",
    "balancer-window",
    "migrations-off",
    "zone-pinned",
    "jumbo",
    "rising-key",
    "primary-shard",
    "hot-shard",
    "orphans",
    "below-threshold",
]
FaultKind = Literal["unreachable", "majority-lag", DemoKind, "unused-disk", "resharding", "balancing"]
KINDS: tuple[FaultKind, ...] = get_args(FaultKind)

# The kinds that `repair` cures. The others take another task, such as `reshard`, or a person.
RepairKind = Literal[
    "misplaced-documents",
    "duplicate-id",
    "metadata",
    "index-differs",
    "draining-stuck",
    "balancer-window",
    "migrations-off",
    "jumbo",
    "primary-shard",
    "orphans",
    "unused-disk",
]

# The checks that cannot be made without a collection's counters.
OF_LOAD: tuple[FaultKind, ...] = ("hot-shard", "primary-shard")
OF_A_COLLECTION: tuple[FaultKind, ...] = (
    *("misplaced-documents", "duplicate-id", "index-differs", "migrations-off", "zone-pinned", "jumbo"),
    *("rising-key", *OF_LOAD, "orphans", "below-threshold", "balancing"),
)
