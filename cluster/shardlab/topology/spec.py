"""What a user asks for, from flags, variables or a spec file, checked before anything starts."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec

from shardlab.common.passwords import MASK
from shardlab.errors import ShardlabError
from shardlab.topology.login import LOGIN_SETTINGS, check_login, with_password
from shardlab.topology.nodes import LOOPBACK, Topology, new_members, new_topology, shard_names
from shardlab.topology.options import Arguments, NodeOptions, Options, Parameters

DEFAULT_VERSION = "8.0"
MAX_SHARDS = 64
_OLDEST_SERIES = (7, 0)
_PROFILES = {
    "default": {"shards": 2, "members": 3, "config_members": 3, "routers": 1},
    "ci": {"shards": 2, "members": 1, "config_members": 1, "routers": 1},
}
_MAX_VOTERS = 7
_ONLY_SHARDED = ("shards", "config_members", "routers", "config_shard", "chunk_size")
_RANGES = {
    "shards": (1, MAX_SHARDS),
    "members": (1, _MAX_VOTERS),
    "arbiters": (0, _MAX_VOTERS - 1),
    "cache_gb": (0.25, 10_000),
    "config_members": (1, _MAX_VOTERS),
    "routers": (1, 16),
    "port": (1, 65535),
    "chunk_size": (1, 1024),
}


class ClusterSettings(TypedDict, total=False):
    """`up`'s flags, as keyword arguments. None is the same as leaving one out."""

    spec: Path | str | None
    profile: Literal["default", "ci"] | None
    shards: int | None
    members: int | None
    config_members: int | None
    routers: int | None
    runtime: Literal["auto", "docker", "native"] | None
    mongo_version: str | float | None
    image: str | None
    bin_dir: Path | str | None
    port: int | None
    chunk_size: int | None
    auth: bool | None
    username: str | None
    password: str | None
    password_file: Path | str | None
    tls: bool | None
    bind: str | None
    topology: Literal["sharded", "replica-set"] | None
    arbiters: int | None
    config_shard: bool | None
    set_parameter: Sequence[str] | Mapping[str, object] | None
    server_arg: Sequence[str] | None
    test_commands: bool | None
    cache_gb: float | None
    nodes: Mapping[str, Mapping[str, object]] | None


class Spec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """None means "not asked": a stored cluster keeps its own value, and a new one takes the default."""

    format: Literal[1] = 1
    profile: Literal["default", "ci"] | None = None
    shards: int | None = None
    members: int | None = None
    config_members: int | None = None
    routers: int | None = None
    runtime: Literal["auto", "docker", "native"] | None = None
    mongo_version: str | float | None = None  # YAML reads an unquoted 8.0 as a number.
    image: str | None = None
    bin_dir: str | None = None
    port: int | None = None
    chunk_size: int | None = None
    auth: bool | None = None
    username: str | None = None
    password: str | None = None
    password_file: str | None = None  # `read_spec` turns it into `password`.
    tls: bool | None = None
    bind: str | None = None
    kind: Literal["sharded", "replica-set"] | None = msgspec.field(default=None, name="topology")
    arbiters: int | None = None
    config_shard: bool | None = None
    set_parameter: Parameters | None = None
    server_arg: Arguments | None = None
    test_commands: bool | None = None
    cache_gb: float | None = None
    nodes: dict[str, NodeOptions] | None = None

    def __post_init__(self) -> None:
        for setting, (least, most) in _RANGES.items():
            value = getattr(self, setting)
            if value is not None and not least <= value <= most:
                raise ShardlabError(f"{flag(setting)} must be from {least} to {most}, not {value}.")
        if self.version is not None:
            check_version(self.version)
        if self.bind is not None:
            _check_address(self.bind)
        if self.image and (self.bin_dir or self.runtime == "native"):
            raise ShardlabError("--image is for Docker, so it cannot go with --bin-dir or --runtime native.")
        if self.bin_dir and self.runtime == "docker":
            raise ShardlabError("--bin-dir is for native processes, so it cannot go with --runtime docker.")
        if self.kind == "replica-set":
            self.check_fits_replica_set()
        self.options().server_options()

    def __repr__(self) -> str:
        """Kept clusters are named after it, so it differs by password, and is as before without a login."""
        shown = {
            name: value
            for name, value in msgspec.structs.asdict(self).items()
            if value is not None or name not in LOGIN_SETTINGS
        }
        if self.password:
            import hashlib

            shown["password"] = MASK + hashlib.sha256(self.password.encode()).hexdigest()[:8]
        return f"Spec({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def check_fits_replica_set(self) -> None:
        for setting in _ONLY_SHARDED:
            if getattr(self, setting):
                raise ShardlabError(f"{flag(setting)} is for a sharded cluster, and this is a replica set.")
        if self.bind not in (None, LOOPBACK):
            raise ShardlabError(
                "--bind is for routers. A replica set's members give clients addresses that work only on "
                "this machine."
            )

    def options(self, stored: Options | None = None) -> Options:
        """Each setting that is given takes the place of the stored one."""
        given = {
            name: value for name in Options.__struct_fields__ if (value := getattr(self, name)) is not None
        }
        return msgspec.structs.replace(stored or Options(), **{name: given[name] or None for name in given})

    @property
    def version(self) -> str | None:
        return None if self.mongo_version is None else str(self.mongo_version)

    @property
    def required_runtime(self) -> Literal["docker", "native"] | None:
        if self.runtime == "docker" or self.image:
            return "docker"
        return "native" if self.runtime == "native" or self.bin_dir else None

    def asked_shape(self) -> dict[str, int]:
        """The counts given outright or through a profile."""
        given = {name: value for name in _PROFILES["default"] if (value := getattr(self, name)) is not None}
        return (_PROFILES[self.profile] if self.profile else {}) | given

    def topology(self) -> Topology:
        """Its nodes have no options yet."""
        shape, arbiters = _PROFILES["default"] | self.asked_shape(), self.arbiters or 0
        if shape["members"] + arbiters > _MAX_VOTERS:
            raise ShardlabError(
                f"A replica set has at most {_MAX_VOTERS} voters, and {shape['members']} members with "
                f"{arbiters} arbiters are more."
            )
        shards = shard_names(shape.pop("shards") - bool(self.config_shard))
        if self.kind == "replica-set":
            topology = Topology(new_members(shards[0], "replica", shape["members"], arbiters))
        elif arbiters and not shards:
            raise ShardlabError(
                "MongoDB allows no arbiter among config servers, and they are the only shard."
            )
        else:
            topology = new_topology(shards, **shape, arbiters=arbiters)
        self.options().check_scopes(topology)
        return replace(topology, config_shard=bool(self.config_shard))

    def check_runs_on(self, version: str) -> None:
        if self.config_shard and int(version.partition(".")[0]) < 8:
            raise ShardlabError(f"--config-shard needs MongoDB 8.0 or later, and this is {version}.")


def read_spec(spec: Path | str | None = None, **settings: Any) -> Spec:
    """Settings given directly win over those in the `spec` file."""
    given = with_password({name: value for name, value in settings.items() if value is not None})
    if "bin_dir" in given:
        given["bin_dir"] = str(Path(given["bin_dir"]).expanduser().resolve())
    if spec is not None:
        from shardlab.common.yaml_files import read_yaml

        from_file = msgspec.to_builtins(read_yaml(Path(spec), Spec))
        if from_file["bin_dir"]:
            from_file["bin_dir"] = str(
                (Path(spec).parent / Path(from_file["bin_dir"]).expanduser()).resolve()
            )
        overridden = {"password": None, "password_file": None} if "password" in given else {}
        given = with_password(from_file | overridden, Path(spec)) | given
    try:
        read = msgspec.convert(given, Spec)
    except msgspec.ValidationError as error:
        raise ShardlabError(f"Bad cluster setting: {str(error).replace('`$.', '`')}.") from error
    if read.username is None and read.password is None:
        return read
    check_login(read.username, read.password)
    if read.auth is False:
        raise ShardlabError(
            "A user name or password is given, but auth is turned off. Leave out one of them."
        )
    return msgspec.structs.replace(read, auth=True)


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def check_version(version: str) -> str:
    numbers = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", version, re.ASCII)
    if not numbers or (int(numbers[1]), int(numbers[2])) < _OLDEST_SERIES:
        raise ShardlabError(f"--mongo-version must be 7.0 or later, as in 7.0, 8.0 or 8.3, not {version!r}.")
    return version


def check_name(name: str, what: str = "cluster") -> str:
    """Names become folders and container names, on file systems that may ignore letter case."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise ShardlabError(
            f"{name!r} cannot name a {what}. Use up to 40 lower-case letters, digits, - and _, "
            "starting with a letter or digit."
        )
    return name


def is_loopback(address: str) -> bool:
    return ipaddress.IPv4Address(address).is_loopback


def _check_address(address: str) -> None:
    try:
        ipaddress.IPv4Address(address)
    except ValueError:
        raise ShardlabError(
            f"--bind must be an IPv4 address, such as {LOOPBACK} or 0.0.0.0, not {address!r}."
        ) from None
