"""What the remedies of several checks share: a `repair` command, and a zone's next shard."""

from collections.abc import Sequence

from msgspec.structs import replace

from shardlab.common.hints import hint
from shardlab.diagnosis.kinds import RepairKind
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.results import Fault, FaultChoice

# A check gives this as its remedy, and the advisor is then asked once for all findings of the collection.
NEW_KEY = "It takes a better shard key."
_MOST_SHARDS_OFFERED = 3


def repair_command(kind: RepairKind, **flags: object) -> str:
    return hint(f"repair {kind}", **{flag: value for flag, value in flags.items() if value is not None})


def repair_choice(kind: RepairKind, name: str, effect: str, **flags: object) -> FaultChoice:
    return FaultChoice(name, effect, [repair_command(kind, **flags, choice=name)])


def following(fault: Fault, cause: Fault, *then: str) -> Fault:
    """Gives a fault the cure of the one that causes it. `then` are commands to run after that cure."""
    return replace(
        fault,
        commands=[*cause.commands, *then] if cause.commands else [],
        choices=[replace(choice, commands=[*choice.commands, *then]) for choice in cause.choices],
    )


def zone_choices(catalog: ClusterCatalog, zone: str, data: str, then: Sequence[str]) -> list[FaultChoice]:
    """Which shard may hold a zone's data is never a default, since a zone may stand for a country."""
    outside = [shard for shard in catalog.receiving if zone not in catalog.zones[shard]]
    choices = []
    for shard in sorted(outside, key=lambda shard: bool(catalog.zones[shard]))[:_MOST_SHARDS_OFFERED]:
        others = " and ".join(map(repr, catalog.zones[shard]))
        where = f"is in the zone {others}" if others else "is in no zone"
        effect = f"{shard}, which {where}, joins {zone!r}. The balancer then moves {data} there."
        choices.append(FaultChoice(f"add-{shard}", effect, [hint("zone add", zone=zone, shard=shard), *then]))
    return choices
