"""What a user brings to `plan`: a dump, and the log of one server at work."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.applications.subjects import Subject
from benchmarks.machine import run
from shardlab import Cluster
from shardlab.harness.work_meter import stop_debug_spills
from tests.conda_tools import conda_tool

_WARMING_SEED, _LOGGED_SEED = 1000, 1001  # No measured turn has these.


@dataclass(frozen=True)
class DumpAndLog:
    folder: Path

    @property
    def dump(self) -> Path:
        return self.folder / "dump.archive.gz"

    @property
    def log(self) -> Path:
        return self.folder / "mongod.log"

    def record(self, subject: Subject) -> None:
        """The log has every operation of the steady workload, and none of the loading."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with Cluster.start(runtime="native", topology="replica-set", members=1) as server:
            (node,) = server.node_names
            subject.load(server.uri, subject.name)
            with subject.serving(server.uri, subject.name) as serve, server.client() as client:
                stop_debug_spills(client)
                serve(subject.requests // 10, _WARMING_SEED)
                client.admin.command("profile", 0, slowms=-1)
                start = len(server.logs(node))
                serve(subject.requests, _LOGGED_SEED)
                lines = server.logs(node)[start:]
            _run_tool("mongodump", server.uri, self.dump, f"--db={subject.name}")
        self.log.write_text("".join(f"{line.rstrip()}\n" for line in lines))

    def restore(self, uri: str, database: str) -> None:
        _run_tool("mongorestore", uri, self.dump, "--nsFrom=$db$.$name$", f"--nsTo={database}.$name$")


def _run_tool(name: str, uri: str, archive: Path, *flags: str) -> None:
    run(conda_tool("mongo-tools", name), f"--uri={uri}", "--gzip", f"--archive={archive}", *flags)
