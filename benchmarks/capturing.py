"""What a capture costs a server: its CPU time for each read by _id, the cheapest operation, with and without.

python -m benchmarks.capturing
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from shardlab import Cluster
from shardlab.common.connections import Client, connect

_SECONDS, _ROUNDS, _DOCUMENTS = 10, 3, 1000


def _cpu_microseconds(client: Client) -> float:
    times = client.admin.command("serverStatus")["extra_info"]
    return float(times["user_time_us"] + times["system_time_us"])


def _cost_of_a_read(client: Client) -> float:
    before, end, reads = _cpu_microseconds(client), time.monotonic() + _SECONDS, 0
    while time.monotonic() < end:
        client.shop.orders.find_one({"_id": (reads := reads + 1) % _DOCUMENTS})
    return (_cpu_microseconds(client) - before) / reads


def _cost_while_capturing(client: Client, uri: str, share: float, out: Path) -> float:
    words = ["capture", f"--uri={uri}", f"--seconds={_SECONDS}", f"--share={share}", f"--out={out}"]
    with subprocess.Popen(
        [Path(sys.executable).with_name("shardlab"), *words], stderr=subprocess.PIPE
    ) as run:
        assert run.stderr
        run.stderr.readline()  # It says what it switches on, just before it starts to watch.
        cost = _cost_of_a_read(client)
        run.stderr.read()
    return cost


def main() -> None:
    with (
        Cluster.start(runtime="native", topology="replica-set", members=1) as server,
        connect(server.uri) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        client.shop.orders.insert_many({"_id": number} for number in range(_DOCUMENTS))
        costs: dict[float, list[float]] = {0: [], 0.03: [], 1: []}
        for _ in range(_ROUNDS):
            costs[0].append(_cost_of_a_read(client))
            for share in (0.03, 1):
                costs[share].append(_cost_while_capturing(client, server.uri, share, Path(folder, "capture")))
    for share, own in costs.items():
        more = median(own) / median(costs[0]) - 1
        print(f"--share {share:<4}  {more:+.1%}  (µs a read: {', '.join(f'{cost:.0f}' for cost in own)})")


if __name__ == "__main__":
    main()
