"""The scenarios that wait for the balancer, beside the last release."""

import time
from collections.abc import Mapping, Sequence

from benchmarks.beside_release import released_program, running_lab
from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, run, seconds_for
from shardlab.common.connections import Client, connect
from shardlab.common.waiting import wait_until
from shardlab.progress import Progress

_SCENARIOS = ("iot", "jumbo", "monotonic-id", "game")
_BALANCER_SLEEP = 10


def scenarios(runs: int, progress: Progress) -> Figures:
    figures = Figures("Seconds for a scenario, on a running native cluster")
    with released_program() as released:
        _time_all(released, {"released": []}, runs, figures, progress)
    _time_all([SHARDLAB], {"today": [], "not measured": ["--skip-measurement"]}, runs, figures, progress)
    for name in _SCENARIOS:
        figures.compare("today", name, ["released"], at_most=0.5)
    return figures


def _time_all(
    program: Sequence[object], flags: Mapping[str, list[str]], runs: int, figures: Figures, progress: Progress
) -> None:
    """The runs begin at evenly spaced moments of the balancer's sleep, so that luck favours no contender."""
    with running_lab(program) as lab, connect(run(*lab, "uri").strip()) as client:
        for contender, own_flags in flags.items():
            for name in _SCENARIOS:
                progress.say(f"{name}, {contender}")
                for number in range(runs):
                    _await_round(client)
                    time.sleep(_BALANCER_SLEEP * (number + 0.5) / runs)
                    figures.record(contender, {name: seconds_for(*lab, "scenario", name, *own_flags)})


def _await_round(client: Client) -> None:
    def rounds() -> int:
        return int(client.admin.command("balancerStatus")["numBalancerRounds"])

    before = rounds()
    wait_until(lambda: rounds() > before, "a round of the balancer", seconds=60)
