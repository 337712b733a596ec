"""Carrying out a list of steps, and saying how far it got if one of them fails."""

from collections.abc import Sequence
from contextlib import ExitStack

from pymongo.errors import PyMongoError

from shardlab.common.connections import Client
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.balancer import migrations_paused
from shardlab.sharding.steps.step import PlanStep


def take_steps(steps: Sequence[PlanStep], client: Client, progress: Progress) -> None:
    """Takes the steps in order. A failure or Ctrl-C stops it, and the message lists what was done."""
    paused = None
    with ExitStack() as pause:
        for number, step in enumerate(steps):
            try:
                if paused != (wanted := step.namespace if step.pauses_balancer else None):
                    pause.close()
                    if paused := wanted:
                        pause.enter_context(migrations_paused(client, paused))
                step.take(client, progress)
            except (PyMongoError, ShardlabError) as error:
                failure = f"{_subject(step)}: could not {step.what}: {brief(error)}"
                raise ShardlabError(f"{failure}\n{_account(steps, number)}") from error
            except KeyboardInterrupt:
                progress.warn(_account(steps, number))
                raise


def _account(steps: Sequence[PlanStep], stopped_at: int) -> str:
    parts = {
        "Done": steps[:stopped_at],
        "Begun, and not finished": steps[stopped_at : stopped_at + 1],
        "Not done": steps[stopped_at + 1 :],
    }
    lines = []
    for title, part in parts.items():
        lines.append(f"{title}:" if part else f"{title}: nothing")
        lines += [f"  {_subject(step)}: {step}" for step in part]
    return "\n".join([*lines, "To go on, run the same command again. It takes only the steps still missing."])


def _subject(step: PlanStep) -> str:
    return str(step.namespace or "The cluster")
