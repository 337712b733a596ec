"""The flags that describe a cluster to start."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from shardlab.cli.flags import FROM_ENVIRONMENT, Heading


@dataclass
class Launch:
    """`up`'s flags. What is not given comes from the stored cluster, or else from the defaults."""

    shards: Annotated[
        int | None,
        "Shards in a new cluster; 2 if not given",
        FROM_ENVIRONMENT,
        Heading("The cluster's shape"),
    ] = None
    members: Annotated[int | None, "Members of each shard; 3 if not given", FROM_ENVIRONMENT] = None
    config_members: Annotated[int | None, "Members of configRS; 3 if not given", FROM_ENVIRONMENT] = None
    routers: Annotated[int | None, "mongos routers; 1 if not given", FROM_ENVIRONMENT] = None
    profile: Annotated[
        Literal["default", "ci"] | None, "ci is one config member and one-member shards", FROM_ENVIRONMENT
    ] = None
    topology: Annotated[
        Literal["sharded", "replica-set"] | None, "replica-set is one set and no router", FROM_ENVIRONMENT
    ] = None
    arbiters: Annotated[int | None, "Arbiters of each shard, beyond --members", FROM_ENVIRONMENT] = None
    config_shard: Annotated[bool | None, "Make configRS one of the shards; 8.0+", FROM_ENVIRONMENT] = None
    spec: Annotated[Path | None, "YAML file holding any of these settings", FROM_ENVIRONMENT] = None

    runtime: Annotated[
        Literal["auto", "docker", "native"] | None,
        "auto takes Docker if an engine answers",
        FROM_ENVIRONMENT,
        Heading("What it runs on"),
    ] = None
    mongo_version: Annotated[str | None, "MongoDB 7.0, 8.0 or 8.3; 8.0 if not given", FROM_ENVIRONMENT] = None
    image: Annotated[str | None, "Docker image to run", FROM_ENVIRONMENT] = None
    bin_dir: Annotated[Path | None, "Folder holding your own mongod and mongos", FROM_ENVIRONMENT] = None

    port: Annotated[
        int | None, "Port of the first router", FROM_ENVIRONMENT, Heading("Network and security")
    ] = None
    bind: Annotated[str | None, "Address the routers listen on; needs --auth", FROM_ENVIRONMENT] = None
    auth: Annotated[bool | None, "Require a password; it is generated if not given", FROM_ENVIRONMENT] = None
    username: Annotated[str | None, "The root user; admin if not given. Implies --auth", FROM_ENVIRONMENT] = (
        None
    )
    password: Annotated[str | None, "Its password, as env:VARIABLE. Implies --auth", FROM_ENVIRONMENT] = (
        field(default=None, repr=False)
    )
    password_file: Annotated[Path | None, "File that holds the password", FROM_ENVIRONMENT] = None
    tls: Annotated[bool | None, "Require TLS, from a generated authority", FROM_ENVIRONMENT] = None

    chunk_size: Annotated[
        int | None, "The cluster's chunk size in MB", FROM_ENVIRONMENT, Heading("Server options")
    ] = None
    cache_gb: Annotated[float | None, "Each mongod's cache in GB; 0.25 if not given", FROM_ENVIRONMENT] = None
    set_parameter: Annotated[
        list[str] | None, "A server parameter, as [ROLE:]NAME=VALUE; repeatable", FROM_ENVIRONMENT
    ] = None
    server_arg: Annotated[
        list[str] | None, "A server's own option, as [ROLE:]--NAME=VALUE; repeatable", FROM_ENVIRONMENT
    ] = None
    test_commands: Annotated[bool | None, "Allow failpoints and other test commands", FROM_ENVIRONMENT] = None

    def settings(self) -> dict[str, Any]:
        """What was given, as keyword arguments for `Cluster.up` and `Cluster.start`."""
        return {name: value for name, value in vars(self).items() if value not in (None, [])}
