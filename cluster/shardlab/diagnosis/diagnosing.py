"""`shardlab.diagnose`."""

from collections.abc import Sequence
from pathlib import Path

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, connect
from shardlab.common.hints import DEFAULT_CLUSTER, hints_for
from shardlab.common.versions import require_version
from shardlab.diagnosis.demos import DEMO_DATABASE, demonstration
from shardlab.diagnosis.examination import Examination
from shardlab.diagnosis.kinds import DemoKind
from shardlab.diagnosis.results import ClusterDiagnosis
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.topology.spec import ClusterSettings
from shardlab.workload.operation import Workload
from shardlab.workload.reading import read_workload

# These win over the connection string: counters are the primaries', and every wait has its own limit.
_OPTIONS = {
    "appname": APPLICATION_NAME,
    "readPreference": "primary",
    "readConcernLevel": "local",
    "serverSelectionTimeoutMS": 5000,
    "socketTimeoutMS": 30_000,
    "tz_aware": False,
    "uuidRepresentation": "unspecified",
}


def diagnose(
    *,
    uri: str | None = None,
    name: str = DEFAULT_CLUSTER,
    database: str | None = None,
    workload: Sequence[Path | str] = (),
    thorough: bool = False,
    demo: DemoKind | None = None,
    settings: ClusterSettings | None = None,
    progress: Progress = SILENT,
) -> ClusterDiagnosis:
    """Find why the lab called `name`, or the cluster at `uri`, is uneven. Without `demo` it only reads.

    `settings` are for a lab that a demo has to start.
    """
    if demo and (uri is not None or database is not None):
        raise ShardlabError(
            "--demo breaks a database of its own in the lab, so it takes no --uri or --database."
        )
    paths = [workload] if isinstance(workload, str | Path) else workload
    operations = read_workload([*map(Path, paths)], progress, database) if paths else None
    for warning in operations.warnings if operations else ():
        progress.warn(warning)
    if uri is not None:
        return _examine(uri, None, database, operations, thorough, progress)
    if demo:
        with demonstration(demo, name, settings or {}, progress) as lab:
            return _examine(lab.uri, name, DEMO_DATABASE, operations, thorough, progress)
    # Not `attach`, which would write, to undo what a killed command left.
    return _examine(Cluster.open(name).uri, name, database, operations, thorough, progress)


def _examine(
    uri: str,
    lab: str | None,
    database: str | None,
    workload: Workload | None,
    thorough: bool,
    progress: Progress,
) -> ClusterDiagnosis:
    with hints_for(lab), connect(uri, **_OPTIONS) as client:
        if client.admin.command("hello").get("msg") != "isdbgrid":
            raise ShardlabError(
                "This server is not a mongos, so it has no shards to diagnose. Connect to a router."
            )
        require_version(client, "diagnose")
        return Examination(client, lab, database, workload, thorough, progress).run()
