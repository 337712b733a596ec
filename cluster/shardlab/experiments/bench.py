"""What the trials of one experiment share."""

import threading
from dataclasses import dataclass, field

from shardlab.connections import Client, Document
from shardlab.experiments.experiment import Experiment
from shardlab.experiments.records import Record
from shardlab.experiments.replay import Replay
from shardlab.experiments.scratch import Scratch
from shardlab.experiments.survey import Survey


class Stopped(Exception):
    """The run was interrupted, or another trial failed."""


@dataclass(frozen=True)
class Bench:
    client: Client
    experiment: Experiment
    replay: Replay
    record: Record
    scratch: Scratch
    survey: Survey
    examples: list[list[Document]]  # For each operation, where it takes its values from under every key.
    balancer_is_on: bool
    stop: threading.Event = field(default_factory=threading.Event)

    def check_running(self) -> None:
        if self.stop.is_set():
            raise Stopped
