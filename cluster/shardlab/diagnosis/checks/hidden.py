"""The finding for documents that mongos hides, with its two readings.

Such a document was either written straight to the shard, or is a leftover of a move whose deletion task
was lost. If the cluster has no document with its _id, then in the first case it is the only copy of a
write. In the second it was deleted since. Nothing in the cluster tells which.
"""

from collections.abc import Iterator

import pymongo
from pymongo.errors import PyMongoError

from shardlab.common.connections import Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.direct import ShardAccess
from shardlab.diagnosis.reading.shard_copy import HiddenTally, ShardCopy
from shardlab.diagnosis.remedies import repair_choice, repair_command
from shardlab.diagnosis.results import Fault, FaultChoice
from shardlab.errors import ShardlabError
from shardlab.sharding.duplicate_ids import READ_WHOLE

RESTORE, SET_ASIDE = "restore", "set-aside"
_LOOK_SECONDS = 10


def hidden_faults(
    shards: ShardAccess, name: Namespace, shard: str, number: int, where: str, *, is_fast_count: bool
) -> Iterator[Fault]:
    """`number` is what showed through mongos. A fast count can be wrong after an unclean stop."""
    tally = _look(shards, name, shard)
    if tally and not tally.total:
        return
    remedy = "Point every client at mongos. `repair` copies each document aside before it deletes it there."
    commands: list[str] = []
    choices: list[FaultChoice] = []
    if tally is None:
        evidence = (
            f"{shard} {'counts' if is_fast_count else 'has at least'} {counted(number, 'document')} {where}."
        )
        choices = hidden_choices(name, shard, f"up to {counted(number, 'document')}")
        remedy += " It connects to the shard, which failed here: it may need --shard-uri."
    else:
        at_least = "" if tally.is_complete else "at least "
        evidence = (
            f"{shard} has {at_least}{counted(tally.total, 'document')} {where}. For "
            f"{tally.twinned or 'none'} of them, mongos finds another document with the same _id."
        )
        if tally.alone or not tally.is_complete:
            choices = hidden_choices(name, shard, at_least + counted(tally.alone, "document"))
        else:
            commands = [repair_command("misplaced-documents", collection=name, shard=shard)]
    is_unconfirmed = is_fast_count and tally is None
    yield Fault(
        kind="misplaced-documents",
        severity="warning" if is_unconfirmed else "problem",
        collection=str(name),
        shard=shard,
        evidence=evidence + (" That count can be wrong after an unclean stop." if is_unconfirmed else ""),
        cause="They were written straight to the shard, or a move left them and its deletion task was lost, "
        "as in a point-in-time restore. No query finds them.",
        remedy=remedy,
        commands=commands,
        choices=choices,
    )
    if is_unconfirmed:
        raise CannotCheck("Only the shard itself can confirm its count. Give its address with --shard-uri.")


def hidden_choices(name: Namespace, shard: str | None, alone: str) -> list[FaultChoice]:
    """`alone` counts the documents whose _id the cluster does not have."""
    effects = {
        RESTORE: f"If clients wrote to the shard: inserts {alone} through mongos, each only if its _id is "
        "not there. After a lost move, this would bring deleted documents back.",
        SET_ASIDE: f"If a move left them: inserts nothing, so {alone} that mongos does not have will be "
        "only in the copy that is set aside.",
    }
    return [
        repair_choice("misplaced-documents", choice, effect, collection=name, shard=shard)
        for choice, effect in effects.items()
    ]


def _look(shards: ShardAccess, name: Namespace, shard: str) -> HiddenTally | None:
    """None if the shard cannot be reached or read, or does not tell in time."""
    whole = HiddenTally()
    try:
        with pymongo.timeout(_LOOK_SECONDS):
            for copy in ShardCopy.all_on(shards.router, shards.primary(shard), shard, name):
                part = copy.tally(READ_WHOLE)
                whole.twinned += part.twinned
                whole.alone += part.alone
                whole.unsure += part.unsure
                whole.is_complete &= part.is_complete
    except (PyMongoError, ShardlabError):
        return None
    return whole if whole.total or whole.is_complete else None
