"""Groups of flags that many tasks share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from shardlab.cli.flags import FROM_ENVIRONMENT
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from shardlab.cluster import Cluster
    from shardlab.connections import Client, ShardConnector
    from shardlab.progress import Progress

T = TypeVar("T")

CollectionFlag = Annotated[str, "The collection, as DATABASE.COLLECTION"]
DEFAULT_COLLECTION = "lab.users"


@dataclass
class Output:
    json: Annotated[bool, "Print one JSON document; progress goes to stderr"] = False

    @cached_property
    def progress(self) -> "Progress":
        from shardlab.reports.terminal import TerminalProgress

        return TerminalProgress()

    def show(self, result: T, view: Callable[[T], "RenderableType"]) -> None:
        if self.json:
            from shardlab.reports.json_output import to_json

            print(to_json(result))
        else:
            from shardlab.reports.terminal import console

            console().print(view(result))

    def tell(self, result: object, line: str) -> None:
        """For a result that is one line of shardlab's own, which must not be wrapped."""
        if self.json:
            self.show(result, str)
        else:
            print(line)


@dataclass
class Lab:
    """A cluster that shardlab started."""

    name: Annotated[str, "The cluster", FROM_ENVIRONMENT] = "default"

    def cluster(self) -> "Cluster":
        """The stored cluster, in whatever state it is."""
        from shardlab.cluster import Cluster

        return Cluster.open(self.name)

    def running_cluster(self) -> "Cluster":
        from shardlab.cluster import Cluster

        return Cluster.attach(self.name)


@dataclass
class Target(Lab):
    """A lab cluster, or any other by its connection string."""

    uri: Annotated[str | None, "Connection string of a cluster that shardlab did not start"] = None

    def connection_string(self) -> str:
        return self.running_cluster().uri if self.uri is None else self.uri

    @contextmanager
    def client(self) -> Iterator["Client"]:
        from pymongo import MongoClient
        from pymongo.errors import ConfigurationError

        try:
            client: Client = MongoClient(self.connection_string(), serverSelectionTimeoutMS=5000)
        except (ConfigurationError, ValueError) as error:
            raise ShardlabError(f"--uri is not a usable connection string: {error}") from error
        with client:
            yield client

    def shard_connector(self) -> "ShardConnector | None":
        """A lab's own way to its shards, whose host names may resolve only inside Docker."""
        return self.running_cluster().shard_client if self.uri is None else None


@dataclass
class Launch:
    """`up`'s flags. What is not given comes from the stored cluster, or else from the defaults."""

    shards: Annotated[int | None, "Shards in a new cluster; 2 if not given", FROM_ENVIRONMENT] = None
    members: Annotated[int | None, "Members of each shard; 3 if not given", FROM_ENVIRONMENT] = None
    config_members: Annotated[int | None, "Members of configRS; 3 if not given", FROM_ENVIRONMENT] = None
    routers: Annotated[int | None, "mongos routers; 1 if not given", FROM_ENVIRONMENT] = None
    profile: Annotated[
        Literal["default", "ci"] | None, "ci is one config member and one-member shards", FROM_ENVIRONMENT
    ] = None
    runtime: Annotated[
        Literal["auto", "docker", "native"] | None, "auto takes Docker if an engine answers", FROM_ENVIRONMENT
    ] = None
    mongo_version: Annotated[str | None, "MongoDB 7.0, 8.0 or 8.3; 8.0 if not given", FROM_ENVIRONMENT] = None
    image: Annotated[str | None, "Docker image to run", FROM_ENVIRONMENT] = None
    bin_dir: Annotated[Path | None, "Folder holding your own mongod and mongos", FROM_ENVIRONMENT] = None
    port: Annotated[int | None, "Port of the first router", FROM_ENVIRONMENT] = None
    chunk_size: Annotated[int | None, "The cluster's chunk size in MB", FROM_ENVIRONMENT] = None
    spec: Annotated[Path | None, "YAML file holding any of these settings", FROM_ENVIRONMENT] = None
    auth: Annotated[bool | None, "Require a generated password", FROM_ENVIRONMENT] = None
    tls: Annotated[bool | None, "Require TLS, from a generated authority", FROM_ENVIRONMENT] = None
    bind: Annotated[str | None, "Address the routers listen on; needs --auth", FROM_ENVIRONMENT] = None

    def settings(self) -> dict[str, Any]:
        """What was given, as keyword arguments for `Cluster.up` and `Cluster.start`."""
        return {name: value for name, value in vars(self).items() if value is not None}
