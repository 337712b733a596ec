"""What a user may bring to `plan`: a dump with a log or $queryStats, or a capture."""

import json
import time
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

from bson import json_util

from benchmarks.applications.subjects import Serve, Subject
from benchmarks.machine import SHARDLAB, launched, run
from shardlab import Cluster
from shardlab.common.connections import Client
from shardlab.harness.work_meter import stop_debug_spills
from shardlab.sharding.catalog import shard_names
from tests.conda_tools import conda_tool

_WARMING_SEED, _LOGGED_SEED, _SAMPLED_SEED, _FIRST_CAPTURED_SEED = range(1000, 1004)  # No turn has these.
_SAMPLE_RATE = 0.05
_SLOW_MILLISECONDS = 1  # Hardly an operation on so little data takes longer.
# To be quick, it logs all of 3 s. By default a capture logs 9 s in 300.
_CAPTURE_FLAGS = ("--seconds=3", "--share=1")
_WORKLOADS = {
    "full-log": "mongod.log",
    "sampled-log": "sampled.log",
    "slow-log": "slow.log",
    "query-stats": "query-stats.json",
}


@dataclass(frozen=True)
class Recording:
    subject: Subject
    folder: Path

    @property
    def dump(self) -> Path:
        return self.folder / "dump.archive.gz"

    @property
    def capture(self) -> Path:
        return self.folder / "capture"

    @property
    def is_whole(self) -> bool:
        return self.capture.exists()  # It is written last.

    def inputs(self) -> dict[str, list[object]]:
        """`plan`'s arguments for each kind of input, the best first."""
        dump: list[object] = ["--dump", self.dump]
        if self.subject.application.source_shards:  # Only a capture tells where its collections lie.
            return {"capture": [self.capture], "none": dump}
        logs = {kind: [*dump, "--workload", self.folder / file] for kind, file in _WORKLOADS.items()}
        return logs | {"capture": [self.capture], "none": dump}

    def record(self) -> None:
        """Each input has the steady workload, and none of the loading."""
        subject = self.subject
        self.folder.mkdir(parents=True, exist_ok=True)
        with _source(subject) as source, source.client() as client:
            _place_databases(client, subject, subject.name)
            subject.load(source.uri, subject.name)
            with subject.serving(source.uri, subject.name) as serve:
                serve(subject.requests // 10, _WARMING_SEED)
                if subject.application.source_shards:
                    self._run_tool("mongodump", source)
                else:
                    stop_debug_spills(client)
                    self._write_full_and_slow_logs(source, client, serve)
                    self._run_tool("mongodump", source)
                    self._write_sampled_log_and_query_stats(source, client, serve)
                self._write_capture(source, serve)

    def restore(self, cluster: Cluster, prefix: str) -> None:
        """`prefix` takes the place of the subject's name in its databases' names."""
        with cluster.client() as client:
            _place_databases(client, self.subject, prefix)
        own = f"{self.subject.name}*"
        self._run_tool("mongorestore", cluster, f"--nsInclude={own}", f"--nsFrom={own}", f"--nsTo={prefix}*")

    def _write_full_and_slow_logs(self, source: Cluster, client: Client, serve: Serve) -> None:
        (node,) = source.node_names
        client.admin.command("profile", 0, slowms=-1)
        start = len(source.logs(node))
        serve(self.subject.requests, _LOGGED_SEED)
        lines = source.logs(node)[start:]
        self._write("full-log", lines)
        self._write("slow-log", [line for line in lines if _milliseconds(line) >= _SLOW_MILLISECONDS])

    def _write_sampled_log_and_query_stats(self, source: Cluster, client: Client, serve: Serve) -> None:
        (node,) = source.node_names
        start = len(source.logs(node))  # Only the line that notes the setting tells that the log is sampled.
        client.admin.command("profile", 0, slowms=-1, sampleRate=_SAMPLE_RATE)
        client.admin.command("setParameter", 1, internalQueryStatsRateLimit=-1)
        serve(self.subject.requests, _SAMPLED_SEED)
        self._write("sampled-log", source.logs(node)[start:])
        self._write("query-stats", [json_util.dumps(list(client.admin.aggregate([{"$queryStats": {}}])))])
        client.admin.command("setParameter", 1, internalQueryStatsRateLimit=0)
        client.admin.command("profile", 0, slowms=100, sampleRate=1.0)

    def _write_capture(self, source: Cluster, serve: Serve) -> None:
        words = ("capture", f"--uri={source.uri}", f"--out={self.capture}", *_CAPTURE_FLAGS)
        with launched(SHARDLAB, *words) as (process, output):
            seeds, deadline = count(_FIRST_CAPTURED_SEED), time.monotonic() + 60
            while process.poll() is None and time.monotonic() < deadline:
                serve(50, next(seeds))
            output()

    def _write(self, kind: str, lines: list[str]) -> None:
        (self.folder / _WORKLOADS[kind]).write_text("".join(f"{line.rstrip()}\n" for line in lines))

    def _run_tool(self, name: str, cluster: Cluster, *flags: str) -> None:
        tool = conda_tool("mongo-tools", name)
        run(tool, f"--uri={cluster.uri}", "--gzip", f"--archive={self.dump}", *flags)


def _source(subject: Subject) -> Cluster:
    if subject.application.source_shards:
        return Cluster.start(runtime="native", profile="ci", shards=subject.application.source_shards)
    return Cluster.start(runtime="native", topology="replica-set", members=1)


def _place_databases(client: Client, subject: Subject, prefix: str) -> None:
    """A sharded source has its databases on its shards in turn."""
    if subject.application.source_shards:
        for suffix, shard in zip(subject.application.database_suffixes, cycle(shard_names(client))):
            client.admin.command("enableSharding", prefix + suffix, primaryShard=shard)


def _milliseconds(line: str) -> float:
    return float(json.loads(line).get("attr", {}).get("durationMillis", 0))
