"""A topology as Kubernetes objects. They name no namespace, and each cluster needs one of its own."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardlab.runtimes.archives import SERVER_UID
from shardlab.topology.command_lines import (
    CONTAINER_DATA,
    CONTAINER_SECRETS,
    ENVIRONMENT,
    KEY_FILE,
    Placement,
    command_line,
)
from shardlab.topology.nodes import ANY_ADDRESS, LOOPBACK, Node, Topology

Object = dict[str, Any]

PASSWORD_KEY = "password"
NODE_LABEL = "shardlab.node"
SET_LABEL = "shardlab.set"
_OURS = {"app.kubernetes.io/name": "shardlab"}
_HOST, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_MEMORY_BESIDE_CACHE_MB = 256

# Under fsGroup a Secret's files are readable by the group, and the server refuses such a key file.
_WRITE_KEY = f"""\
import os
os.umask(0o077)
with open("{CONTAINER_SECRETS}/{KEY_FILE}", "w") as file:
    file.write(os.environ["SHARDLAB_KEY"])
"""
_RUN_BOOTSTRAP = """\
import importlib.util, os, subprocess, sys
if not importlib.util.find_spec("pymongo"):
    pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", "/tmp/packages", "pymongo>=4.13,<5"], check=True)
    os.environ["PYTHONPATH"] = "/tmp/packages"
os.execv(sys.executable, [sys.executable, "-u", "/bootstrap/bootstrap.py", *sys.argv[1:]])
"""


@dataclass(frozen=True)
class ManifestSettings:
    image: str
    python_image: str
    storage: str
    storage_class: str | None
    # The name of the user's Secret, if there is auth.
    secret: str | None


def server_objects(topology: Topology, settings: ManifestSettings) -> Iterator[Object]:
    """A StatefulSet and a Service for each node give it the address that it has on Docker."""
    for node in topology.nodes:
        yield _service(node)
        yield _stateful_set(node, topology, settings)
    for name in topology.replica_sets:
        # A smaller set cannot spare a member, and a budget for it would only keep a machine from draining.
        if len(topology.members_of(name)) >= 3:
            budget = {"maxUnavailable": 1, "selector": {"matchLabels": _OURS | {SET_LABEL: name}}}
            yield _object("policy/v1", "PodDisruptionBudget", name.lower(), spec=budget)


def bootstrap_objects(plan: Object, script: str, settings: ManifestSettings) -> tuple[Object, Object]:
    """A Job cannot be changed, so both are named after their content."""
    digest = hashlib.sha256(repr((plan, script, settings, _RUN_BOOTSTRAP)).encode()).hexdigest()
    name = f"bootstrap-{digest[:8]}"
    mounts = {"script": "/bootstrap", "scratch": "/tmp"}
    words = ["python", "-c", _RUN_BOOTSTRAP, json.dumps(plan)]
    container = _container("bootstrap", settings.python_image, words, mounts)
    if secret := settings.secret:
        container["env"] = [_key(secret), _from_secret("SHARDLAB_PASSWORD", secret, PASSWORD_KEY)]
    volumes = [{"name": "script", "configMap": {"name": name}}, {"name": "scratch", "emptyDir": {}}]
    pod = _pod(restartPolicy="Never", containers=[container], volumes=volumes)
    # Each try waits a few minutes for the servers, and takes up where the last one stopped.
    job = {"backoffLimit": 10, "template": {"metadata": {"labels": _OURS}, "spec": pod}}
    return (
        _object("v1", "ConfigMap", name, data={"bootstrap.py": script}),
        _object("batch/v1", "Job", name, spec=job),
    )


def _service(node: Node) -> Object:
    spec = {
        "clusterIP": "None",
        # Otherwise members that are all down could not find each other again.
        "publishNotReadyAddresses": True,
        "selector": _OURS | {NODE_LABEL: node.name},
        "ports": [{"name": "mongodb", "port": node.port}],
    }
    return _object("v1", "Service", node.name, _labels(node), spec=spec)


def _stateful_set(node: Node, topology: Topology, settings: ManifestSettings) -> Object:
    placement = Placement(ANY_ADDRESS, CONTAINER_DATA, CONTAINER_SECRETS)
    words = command_line(node, topology, placement, auth=bool(settings.secret))
    server = _container(words[0], settings.image, words, {"data": CONTAINER_DATA, "key": CONTAINER_SECRETS})
    server |= {
        "env": [{"name": name, "value": value} for name, value in ENVIRONMENT.items()],
        "ports": [{"name": "mongodb", "containerPort": node.port}],
        # There is no liveness probe, which would kill a member that is busy with a sync or an index.
        "readinessProbe": {"tcpSocket": {"port": node.port}, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "100m", "memory": f"{_memory_mb(words)}Mi"}},
    }
    volumes: list[Object] = [{"name": "key", "emptyDir": {"medium": "Memory"}}]
    pod = _pod(
        affinity=_spread(node),
        # A member looks for itself by name as it starts, when DNS may still have the last pod's address.
        hostAliases=[{"ip": LOOPBACK, "hostnames": [node.host]}],
        terminationGracePeriodSeconds=60,
        containers=[server],
        volumes=volumes,
    )
    if settings.secret:
        writer = _container(
            "key", settings.python_image, ["python", "-c", _WRITE_KEY], {"key": CONTAINER_SECRETS}
        )
        pod["initContainers"] = [writer | {"env": [_key(settings.secret)]}]
    spec = {
        "serviceName": node.name,
        "replicas": 1,
        # By default a pod that never became ready is not replaced when its manifest is corrected.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": _OURS | {NODE_LABEL: node.name}},
        "template": {"metadata": {"labels": _labels(node)}, "spec": pod},
    }
    if node.replica_set:
        spec["volumeClaimTemplates"] = [_claim(settings)]
    else:
        volumes.append({"name": "data", "emptyDir": {}})
    return _object("apps/v1", "StatefulSet", node.name, _labels(node), spec=spec)


def _claim(settings: ManifestSettings) -> Object:
    spec: Object = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": settings.storage}},
    }
    if settings.storage_class:
        spec["storageClassName"] = settings.storage_class
    return {"metadata": {"name": "data"}, "spec": spec}


def _spread(node: Node) -> Object:
    """Preferred and not required, so that fewer machines than members still run the cluster."""
    peers = _OURS | {SET_LABEL: _labels(node)[SET_LABEL]}
    terms = [
        {"weight": weight, "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": labels}}}
        for weight, key, labels in ((100, _HOST, peers), (50, _ZONE, peers), (5, _HOST, _OURS))
    ]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}


def _memory_mb(words: list[str]) -> int:
    cache = re.search(r" --wiredTigerCacheSizeGB[ =]([\d.]+)", " ".join(words))
    return _MEMORY_BESIDE_CACHE_MB + round(1024 * float(cache[1] if cache else 0))


def _pod(**rest: object) -> Object:
    """With `_container`, all that the `restricted` Pod Security level asks for."""
    security = {
        "runAsNonRoot": True,
        **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), SERVER_UID),
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": security,
        **rest,
    }


def _container(name: str, image: str, words: list[str], mounts: dict[str, str]) -> Object:
    return {
        "name": name,
        "image": image,
        "command": [word.replace("$", "$$") for word in words],  # Kubernetes expands $(NAME).
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
    }


def _key(secret: str) -> Object:
    return _from_secret("SHARDLAB_KEY", secret, KEY_FILE)


def _from_secret(variable: str, secret: str, key: str) -> Object:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def _labels(node: Node) -> dict[str, str]:
    return _OURS | {NODE_LABEL: node.name, SET_LABEL: node.replica_set or "routers"}


def _object(api: str, kind: str, name: str, labels: dict[str, str] = _OURS, **rest: object) -> Object:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels}, **rest}
