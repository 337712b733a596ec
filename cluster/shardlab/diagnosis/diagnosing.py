"""`shardlab.diagnose`."""

from collections.abc import Sequence
from pathlib import Path

from shardlab.cluster import Cluster
from shardlab.common.connections import connect
from shardlab.common.hints import DEFAULT_CLUSTER, hints_for
from shardlab.common.versions import require_version
from shardlab.diagnosis.allowing import Allowances
from shardlab.diagnosis.demos import DEMO_DATABASE, demonstration
from shardlab.diagnosis.examination import Examination
from shardlab.diagnosis.kinds import DemoKind
from shardlab.diagnosis.reading.direct import CLIENT_OPTIONS, shard_access
from shardlab.diagnosis.results import ClusterDiagnosis
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.topology.spec import ClusterSettings
from shardlab.workload.reading import read_workload

_SOCKET_MS = 30_000


def diagnose(
    *,
    uri: str | None = None,
    name: str = DEFAULT_CLUSTER,
    database: str | None = None,
    workload: Sequence[Path | str] = (),
    thorough: bool = False,
    allow: Sequence[str] = (),
    shard_uris: Sequence[str] = (),
    demo: DemoKind | None = None,
    settings: ClusterSettings | None = None,
    progress: Progress = SILENT,
) -> ClusterDiagnosis:
    """Find why the lab called `name`, or the cluster at `uri`, is uneven. Without `demo` it only reads.

    `allow` has KIND or KIND:DB.COLL for what is known and accepted.
    `settings` are for a lab that a demo has to start.
    """
    if demo and (uri is not None or database is not None):
        raise ShardlabError(
            "--demo breaks a database of its own in the lab, so it takes no --uri or --database."
        )
    allowances = Allowances.parse([allow] if isinstance(allow, str) else allow)
    paths = [workload] if isinstance(workload, str | Path) else workload
    operations = read_workload([*map(Path, paths)], progress, database) if paths else None
    for warning in operations.warnings if operations else ():
        progress.warn(warning)

    def examine(uri: str, lab: str | None, database: str | None) -> ClusterDiagnosis:
        with hints_for(lab), connect(uri, socketTimeoutMS=_SOCKET_MS, **CLIENT_OPTIONS) as client:
            if client.admin.command("hello").get("msg") != "isdbgrid":
                raise ShardlabError(
                    "This server is not a mongos, so it has no shards to diagnose. Connect to a router."
                )
            require_version(client, "diagnose")
            with shard_access(client, uri, lab, shard_uris) as shards:
                return allowances.mark(Examination(shards, database, operations, thorough, progress).run())

    if uri is not None:
        return examine(uri, None, database)
    if demo:
        with demonstration(demo, name, settings or {}, progress) as lab:
            return examine(lab.uri, name, DEMO_DATABASE)
    # Not `attach`, which would write, to undo what a killed command left.
    return examine(Cluster.open(name).uri, name, database)
