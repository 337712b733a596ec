"""What the trials of one experiment share."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.judging.limits import Limits
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.trials.records import Record
from shardlab.common.connections import Client
from shardlab.sharding.scratch import Scratch
from shardlab.workload.operation import Operation


class Stopped(Exception):
    """The run was interrupted, or another trial failed."""


@dataclass(frozen=True)
class TrialContext:
    client: Client
    experiment: Experiment
    record: Record
    scratch: Scratch
    model: CollectionModel
    limits: Limits
    history: Sequence[
        int
    ]  # The places in the sample of the documents that are there before the fresh writes.
    runs: dict[Demand, list[Operation]]  # What is run under every key.
    balancer_is_on: bool
    may_zone: bool  # Zones belong to the whole cluster, so only a lab of shardlab's own gets any.
    stop: threading.Event = field(default_factory=threading.Event)

    def check_running(self) -> None:
        if self.stop.is_set():
            raise Stopped
