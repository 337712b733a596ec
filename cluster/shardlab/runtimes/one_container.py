"""What the image shardlab/cluster and the program that it runs agree on."""

from pathlib import Path

from shardlab.topology.command_lines import CONTAINER_DATA
from shardlab.topology.nodes import USUAL_PORTS

PORT = USUAL_PORTS["router"]
# Not among the image's exposed ports, since GitLab and Testcontainers wait for those.
AUDIT_PORT = 27080
SERVERS = "/opt/mongodb/bin"
INITIAL_DATA = Path("/opt/shardlab/initial-data")
MOUNTED_PLAN = Path("/etc/shardlab/plan.yaml")
PLACES = {"SHARDLAB_HOME": CONTAINER_DATA, "SHARDLAB_CACHE": "/tmp/shardlab"}

# Locked while the cluster is ready. Unlike a file's presence, a lock does not outlast a killed container.
READY_FILE = Path("/tmp/shardlab-ready")
# It waits, so that it passes the moment the cluster is ready, and is run only once during a start.
HEALTH_WAIT_SECONDS = 20
HEALTH_CHECK = f"""\
import fcntl, sys, time
for _ in range({HEALTH_WAIT_SECONDS} * 20):
    try:
        with open({str(READY_FILE)!r}) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(0)
    except FileNotFoundError:
        pass
    time.sleep(0.05)
sys.exit("The cluster is not ready.")
"""
