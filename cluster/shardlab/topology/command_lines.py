"""Each node's command line. Every setting that is not MongoDB's default is here, with its reason."""

from dataclasses import dataclass

from shardlab.topology.nodes import CONFIG_SET, Node, Topology

KEY_FILE = "keyfile"
AUTHORITY_FILE = "ca.pem"

CONTAINER_DATA = "/data/db"
# The official image's entrypoint hands over only this folder and /data/db to the server's user.
CONTAINER_SECRETS = "/data/configdb"
CONTAINER_TRAFFIC = "/tmp"
# Starts the name of each recording of a node's traffic, which is a file or, on 8.3, a folder.
TRAFFIC_PREFIX = "shardlab-traffic-"

# With glibc holding rseq, TCMalloc does without the per-CPU caches that crash 8.x on Linux 6.19 and later.
ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.pthread.rseq=1"}

OPEN_FILES = 64000

# With ndots set, Docker's resolver says at once that a stopped peer's name is unknown. Otherwise it passes
# the question on, and the lookup hangs for 10 s.
RESOLVER_OPTIONS = ("ndots:1",)

_MONGOD_OPTIONS = {
    # Otherwise every node sizes its cache and its oplog as if it had the host to itself.
    "--wiredTigerCacheSizeGB": "0.25",
    "--oplogSize": "256",
    # The journal is as durable as ever, but does not reserve 200 MB per node ahead of need. Room for
    # 33,000 operations at once is memory that every node would clear while it starts.
    "--wiredTigerEngineConfigString": "log=(file_max=2MB,prealloc=false),session_max=5000",
}
_MONGOD_PARAMETERS = {
    # A stopping server would wait 15 s for its clients to leave.
    "shutdownTimeoutMillisForSignaledShutdown": "0",
    # Sampling every statistic each second, for MongoDB's support staff, is most of an idle node's work.
    "diagnosticDataCollectionEnabled": "false",
}
# Once chunks are five minutes old, the balancer tries to merge them at each start, and then sleeps for
# 15 s. Nothing interrupts that sleep, so a stop would wait for its end.
_CONFIG_PARAMETERS = {"autoMergerThrottlingMS": "100"}
_MONGOS_PARAMETERS = {
    "mongosShutdownTimeoutMillisForSignaledShutdown": "0",
    # A router would otherwise not listen until it has reached the shards, which start beside it.
    "warmMinConnectionsInShardingTaskExecutorPoolOnStartup": "false",
}
# Until a node has a user of its own, anyone on its host could otherwise create one.
_AUTH_PARAMETERS = {"enableLocalhostAuthBypass": "false"}


@dataclass(frozen=True)
class Placement:
    """What a runtime decides about a node. Paths are as the node sees them."""

    listen_on: str
    data_folder: str
    secrets_folder: str
    traffic_folder: str | None = None  # Where it may record its clients' requests, when an audit asks it to.


def certificate_file(node: Node) -> str:
    return f"{node.name}.pem"


def command_line(
    node: Node, topology: Topology, placement: Placement, *, auth: bool = False, tls: bool = False
) -> list[str]:
    # Port, address and folder are always spelled out: their defaults vary with the role and the image.
    options = {"--port": str(node.port), "--bind_ip": placement.listen_on}
    if node.replica_set is None:
        words, parameters = ["mongos"], dict(_MONGOS_PARAMETERS)
        options["--configdb"] = topology.seed_list(CONFIG_SET)
    else:
        words = ["mongod", *{"config": ["--configsvr"], "shard": ["--shardsvr"]}.get(node.role, [])]
        parameters = _MONGOD_PARAMETERS | (_CONFIG_PARAMETERS if node.role == "config" else {})
        options |= {"--replSet": node.replica_set, "--dbpath": placement.data_folder, **_MONGOD_OPTIONS}
        if sum(member.is_arbiter for member in topology.members_of(node.replica_set)) > 1:
            parameters["allowMultipleArbiters"] = "true"
    if placement.traffic_folder and node.role in ("router", "replica"):
        parameters["trafficRecordingDirectory"] = placement.traffic_folder
    words.append("--nounixsocket")  # A killed server would leave its socket in /tmp.
    if auth:
        options["--keyFile"] = f"{placement.secrets_folder}/{KEY_FILE}"
        parameters |= _AUTH_PARAMETERS
    if tls:
        words.append("--tlsAllowConnectionsWithoutCertificates")
        options |= {
            "--tlsMode": "requireTLS",
            "--tlsCertificateKeyFile": f"{placement.secrets_folder}/{certificate_file(node)}",
            "--tlsCAFile": f"{placement.secrets_folder}/{AUTHORITY_FILE}",
        }
    overridden = {argument.partition("=")[0] for argument in node.arguments}
    for option, value in options.items():
        words += [] if option in overridden else [option, value]
    for parameter, value in (parameters | node.parameters).items():
        words += ["--setParameter", f"{parameter}={value}"]
    return [*words, *node.arguments]
