"""Changing a sharded collection's key: refining it in place, or resharding to any other."""

import time
from typing import Literal

import msgspec

from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.common.hints import hint
from shardlab.common.versions import require_at_least
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import refusal
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import check_not_being_copied, require_sharded
from shardlab.sharding.collections import vet_key
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.key_checks.index import key_index
from shardlab.sharding.key_checks.warnings import absences, why_it_cannot_spread
from shardlab.sharding.rekeying.reshard_operation import ReshardOperation
from shardlab.sharding.steps import changes


class KeyChange(msgspec.Struct, frozen=True):
    collection: str
    method: Literal["refine", "reshard"]
    changed: bool
    seconds: float
    warnings: list[str]
    before: Distribution
    after: Distribution
    notes: list[str] = []  # What is left to the user, and checks that could not be made.


def refine(
    client: Client, namespace: Namespace, key: ShardKey, *, force: bool = False, progress: Progress = SILENT
) -> KeyChange:
    """Add fields to the end of the shard key. No document moves, but chunks can then split more finely.

    Only a reshard takes it back, so a field that no document has is refused, unless `force`.
    """
    began, current = time.monotonic(), require_sharded(client, namespace)
    check_not_being_copied(client, namespace)
    before, warnings = distribution(client, namespace), []
    if key != current.key:
        if not key.extends(current.key):
            raise refusal(
                f"Refining only adds fields to the end of the key, and {key} does not start with "
                f"{current.key}. For any other key, run "
                f"`{hint('reshard', collection=namespace, key=key)}`."
            )
        warnings = vet_key(
            client,
            namespace,
            key,
            unique=current.unique,
            progress=progress,
            faults=lambda sample: [] if force else absences(sample),
        )
        with key_index(namespace.on(client), key, unique=current.unique, progress=progress):
            changes.refine(namespace, key).take(client, progress)
    return _change("refine", began, warnings, before, distribution(client, namespace))


def reshard(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    connect: ShardConnector | None = None,
    seconds: float | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> KeyChange:
    """Rewrite the collection under another key, spread over all shards, while it stays in use.

    A key that no document has, or that would give jumbo chunks, is refused, unless `force`.
    With `connect`, a lab's way to its replica sets, the server's five-minute minimum is lifted meanwhile.
    If interrupted, or not done in `seconds`, the operation is aborted and the old key stays.
    After a kill the server goes on, and the same call follows it to the end.
    """
    began = time.monotonic()
    if require_sharded(client, namespace).time_series:
        require_at_least(client, (8, 0, 10), "Resharding a time series")
    before, warnings = distribution(client, namespace), []
    operation = ReshardOperation(client, namespace, key, before.documents, connect, seconds, progress)
    has_worked, notes = operation.finish_earlier_run(), []
    check_not_being_copied(client, namespace)
    if key == require_sharded(client, namespace).key:
        has_worked |= operation.finish_spreading()
    else:
        warnings = vet_key(
            client,
            namespace,
            key,
            unique=False,
            progress=progress,
            faults=lambda sample: [] if force else why_it_cannot_spread(key, sample),
        )
        notes = operation.run()
    if key != (now := require_sharded(client, namespace).key):
        raise ShardlabError(f"The server did not reshard {namespace}: its key is still {now}. Try again.")
    change = _change("reshard", began, warnings, before, distribution(client, namespace))
    return msgspec.structs.replace(change, changed=change.changed or has_worked, notes=notes)


def _change(
    method: Literal["refine", "reshard"],
    began: float,
    warnings: list[str],
    before: Distribution,
    after: Distribution,
) -> KeyChange:
    changed = list(before.key.items()) != list(after.key.items())
    return KeyChange(
        after.collection, method, changed, round(time.monotonic() - began, 1), warnings, before, after
    )
