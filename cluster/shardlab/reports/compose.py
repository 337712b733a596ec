"""A Compose project that has just been written, and what to do with it."""

import shlex

from shardlab.common.wording import printable
from shardlab.runtimes.compose.project import Project


def project_text(project: Project) -> str:
    return printable(
        f"Wrote a Compose project of {len(project.nodes)} nodes to {project.folder}.\n"
        f"Start it:        cd {shlex.quote(project.folder)} && docker compose up -d --wait\n"
        f"From the host:   {project.uri}\n"
        f"From a service:  {project.service_uri}"
    )
