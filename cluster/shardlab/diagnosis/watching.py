"""Watching what the application does for a few seconds, before the checks add reads of their own."""

import time
from collections.abc import Iterable, Mapping
from functools import partial

from shardlab.common.connections import Client, Namespace
from shardlab.diagnosis.attempts import Attempts
from shardlab.diagnosis.checks.rising import KeyEnds
from shardlab.diagnosis.kinds import OF_A_COLLECTION, OF_LOAD
from shardlab.diagnosis.reading.activity import (
    WATCH_SECONDS,
    Reading,
    RecentWork,
    rates_between,
    running_shapes,
)
from shardlab.diagnosis.reading.counters import read_served
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.progress import Progress

_GLANCE_SECONDS = 1


def watch(
    client: Client,
    names: Iterable[Namespace],
    sharded: Mapping[Namespace, ExaminedCollection],
    attempts: Attempts,
    progress: Progress,
) -> RecentWork:
    """A glance, and a longer look only if that shows some load."""
    activity = RecentWork()

    def read(names: Iterable[Namespace]) -> Reading:
        found = {
            name: attempts.make(
                partial(read_served, client, name), OF_A_COLLECTION if name in sharded else OF_LOAD, name
            )
            for name in names
        }
        return {name: served for name, served in found.items() if served}

    def end_interval(first: Reading, at: float) -> None:
        time.sleep(max(0, at - time.monotonic()))
        activity.latest = read(first)
        activity.intervals.append(rates_between(first, activity.latest))

    end, first = time.monotonic() + _GLANCE_SECONDS, read(names)
    if not first:
        return activity
    end_interval(first, end)
    written = [
        collection
        for name, collection in sharded.items()
        if not collection.key.hashed_field and _writes(activity.latest, name) > _writes(first, name)
    ]
    if activity.is_idle and not written:
        return activity
    progress.say(f"Watching the load for {WATCH_SECONDS} s")
    # The key's ends and the shapes only add to other checks, so their failure leaves nothing unchecked.
    optional = Attempts()
    ends = [optional.make(partial(KeyEnds.read, collection), ["rising-key"]) for collection in written]
    first, end = read(activity.latest), time.monotonic() + WATCH_SECONDS
    activity.shapes = optional.make(partial(running_shapes, client), []) or {}
    end_interval(first, end)
    for earlier in filter(None, ends):
        optional.check(earlier.passed(), ["rising-key"])
    attempts.faults += optional.faults
    return activity


def _writes(reading: Reading, name: Namespace) -> int:
    return sum(served.writes for served in reading.get(name, {}).values())
