"""What a capture costs a server that answers reads by _id, the cheapest operation, and its own memory.

python -m benchmarks.capturing

The same reads go in turn to a second server that is not captured, so that a change in the machine's pace
falls on both alike.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rich.console import Console

from benchmarks.figures import Figures, tables_view
from benchmarks.machine import SHARDLAB, cost_of, scratch_folder
from shardlab import Cluster
from shardlab.common.connections import Client

_DOCUMENTS, _RUNS = 1000, 3
_SECONDS = 17  # At the default share, that is one whole window.
_DEFAULT = "the default share"
_SHORT, _LONG = 5, 20  # At --share 1, these log as much as 3 and 11 minutes do by default.


def main() -> None:
    figures = Figures("A capture's cost")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Cluster.start(runtime="native", topology="replica-set", members=1))
            for _ in range(2)
        ]
        captured, control = (stack.enter_context(server.client()) for server in servers)
        for client in (captured, control):
            client.shop.orders.insert_many({"_id": number} for number in range(_DOCUMENTS))
        out = stack.enter_context(scratch_folder()) / "capture"

        def record(contender: str, seconds: int, *words: object) -> None:
            figures.record(contender, _cost_of_running(words, seconds, captured, control))

        record("no capture", _SHORT, "sleep", _SHORT)
        capture = (SHARDLAB, "capture", f"--uri={servers[0].uri}", f"--out={out}")
        for _ in range(_RUNS):
            record(_DEFAULT, _SECONDS, *capture, f"--seconds={_SECONDS}")
        for seconds in (_SHORT, _LONG):
            record(f"all of {seconds} s", seconds, *capture, f"--seconds={seconds}", "--share=1")
    figures.hold(_DEFAULT, "more CPU, %", at_most=5)
    figures.compare(f"all of {_LONG} s", "peak MB", [f"all of {_SHORT} s"], at_most=1.1)
    Console().print(tables_view([figures]))


def _cost_of_running(
    words: tuple[object, ...], seconds: int, captured: Client, control: Client
) -> dict[str, float]:
    """A capture ends with its last window, which may come early. The reads go on for all `seconds`."""
    before = _cpu_microseconds(captured), _cpu_microseconds(control)
    end, reads = time.monotonic() + seconds, 0
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(cost_of, *words)
        while time.monotonic() < end or not command.done():
            reads += 1
            for client in (captured, control):
                client.shop.orders.find_one({"_id": reads % _DOCUMENTS})
        _, peak = command.result()
    ratio = (_cpu_microseconds(captured) - before[0]) / (_cpu_microseconds(control) - before[1])
    return {"more CPU, %": 100 * (ratio - 1), "peak MB": peak, "reads": reads}


def _cpu_microseconds(client: Client) -> float:
    times = client.admin.command("serverStatus")["extra_info"]
    return float(times["user_time_us"] + times["system_time_us"])


if __name__ == "__main__":
    main()
