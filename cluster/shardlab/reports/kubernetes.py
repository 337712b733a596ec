"""Manifests that have just been written, and what to do with them."""

import shlex

from shardlab.common.wording import printable
from shardlab.runtimes.kubernetes.manifests import Manifests


def manifests_text(manifests: Manifests) -> str:
    kubectl = "kubectl -n lab"
    steps = ["kubectl create namespace lab"]
    if manifests.secret:
        steps.append(
            f"{kubectl} create secret generic {manifests.secret} "
            '--from-literal=keyfile="$(openssl rand -hex 48)" '
            '--from-literal=password="$(openssl rand -hex 16)"'
        )
    steps += [
        f"{kubectl} apply -f {shlex.quote(manifests.folder)}",
        f"{kubectl} wait --for=condition=complete --timeout=15m job/{manifests.job}",
    ]
    lines = [
        f"Wrote manifests for {len(manifests.nodes)} nodes to {manifests.folder}. To start them:",
        *(f"  {step}" for step in steps),
        f"From a pod there:   {manifests.uri}",
        f"From this machine:  {kubectl} port-forward {manifests.forward}",
    ]
    return printable("\n".join(lines))
