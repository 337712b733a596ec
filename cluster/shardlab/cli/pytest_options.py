"""The pytest plugin's settings: the tasks' own flags, as options, ini keys and variables."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from shardlab.cli.auditing import Auditing, Testing
from shardlab.cli.flags import FROM_ENVIRONMENT, Flag, flags_of
from shardlab.cli.launch import Launch
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    import pytest

DEFAULT_LOGS = "shardlab-logs"


@dataclass
class ClusterChoice:
    attach: Annotated[str | None, "Use this running lab cluster, and leave it running", FROM_ENVIRONMENT] = (
        None
    )
    uri: Annotated[str | None, "Use the sharded cluster at this connection string", FROM_ENVIRONMENT] = None
    logs: Annotated[Path | None, f"Folder for server logs after a failure; {DEFAULT_LOGS} if not given"] = (
        None
    )
    new_databases: Annotated[bool, "Give each test a new database, and never one that was emptied"] = False


@dataclass(frozen=True)
class PytestSettings:
    source: ClusterChoice
    launch: Launch
    testing: Testing
    auditing: Auditing


def add_options(parser: "pytest.Parser") -> None:
    group = parser.getgroup("shardlab", "sharded MongoDB cluster (the ci profile unless told otherwise)")
    for flag in (
        flag for part in (ClusterChoice, Launch, Testing, Auditing) for flag in _prefixed_flags(part)
    ):
        # The ci profile has other defaults than those that `up` names.
        description = flag.help.replace("; 3 if not given", "")
        how: dict[str, Any] = {"action": "store_true"}
        if flag.kind is not bool:
            how = {
                "action": "append" if flag.repeats else "store",
                "metavar": flag.name.split("_")[-1].upper(),
            }
        group.addoption(flag.spelling, default=None, help=description, **how)
        kind = "linelist" if flag.repeats else "string"
        parser.addini(flag.name, description, cast("Any", kind))


def read_settings(config: "pytest.Config") -> PytestSettings:
    def read(part: Any) -> Any:
        return part(*(_value(config, flag) for flag in _prefixed_flags(part)))

    settings = PytestSettings(read(ClusterChoice), read(Launch), read(Testing), read(Auditing))
    if settings.source.attach and settings.source.uri:
        attach, uri = (_precedence(config, f"shardlab_{name}") for name in ("attach", "uri"))
        if attach == uri:
            raise ShardlabError("--shardlab-attach and --shardlab-uri each name a cluster. Give only one.")
        settings.source.attach, settings.source.uri = (
            (settings.source.attach, None) if attach > uri else (None, settings.source.uri)
        )
    if settings.source.uri and (settings.auditing.wanted or settings.auditing.record):
        what = "The audit" if settings.auditing.wanted else "--shardlab-record"
        raise ShardlabError(
            f"{what} needs a cluster of shardlab's own, so it cannot go with --shardlab-uri. "
            "Let the plugin start the cluster, or use --shardlab-attach."
        )
    return settings


def is_audit_asked_for(config: "pytest.Config") -> bool:
    """A guess that errs towards yes, for before the options are parsed in full."""
    return any(is_given(config, name) for name in ("audit", "fail_on_scatter", "junit", "write_allow_file"))


def is_given(config: "pytest.Config", flag: str) -> bool:
    name = f"shardlab_{flag}"
    return bool(
        getattr(config.known_args_namespace, name, None)
        or os.environ.get(name.upper())
        or config.getini(name)
    )


def picks_some_tests(config: "pytest.Config") -> bool:
    """As a person does at their desk. A job that asks for the gate by an option is meant in full."""
    if (
        config.getoption("keyword")
        or config.getoption("lf", False)
        or any("::" in word for word in config.args)
    ):
        return True
    return bool(config.getoption("file_or_dir")) and not config.getoption("shardlab_fail_on_scatter")


def _prefixed_flags(part: type) -> list[Flag]:
    return [dataclasses.replace(flag, name=f"shardlab_{flag.name}") for flag in flags_of(part)]


def _precedence(config: "pytest.Config", name: str) -> int:
    return 2 if config.getoption(name) else 1 if os.environ.get(name.upper()) else 0


def _value(config: "pytest.Config", flag: Flag) -> object:
    """An option wins over a variable, and a variable over the ini file."""
    option, ini = config.getoption(flag.name), config.getini(flag.name)
    if flag.repeats:
        return flag.value([*ini, *(option or ())])
    if option is not None or not ini or os.environ.get(flag.variable or ""):
        value, base = flag.value(option), config.invocation_params.dir
    else:
        value, base = flag.value(ini), config.inipath.parent if config.inipath else config.rootpath
    return base / value if isinstance(value, Path) else value
