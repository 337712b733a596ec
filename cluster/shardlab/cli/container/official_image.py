"""The conventions of the official `mongo` image, for those who swap only the `image:` line."""

import os
import shutil
import subprocess
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from shardlab.common.folders import home_folder
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.topology.login import read_value

SCRIPTS = Path("/docker-entrypoint-initdb.d")
_SCRIPT_SECONDS = 1800
# MongoDB's own community image spells its variables the second way.
_PREFIXES = ("MONGO_INITDB_", "MONGODB_INITDB_")
# They ask for what this image does anyway.
_NEEDLESS_WORDS = ("mongod", "--bind_ip_all", "--quiet")
# A script is sourced, as the official image does it. A program that is missing here ends it even
# behind `|| true`, since the script was written for an image that has the program.
# The official image also gives scripts its shell as the array `mongo`, which would be an empty command here.
_RUN_SHELL_SCRIPT = """\
set -Eeuo pipefail
trap 'exit 127' USR1
command_not_found_handle() { echo "There is no program $1 in this image." >&2; kill -USR1 $$; return 127; }
shardlab_without_mongo() { echo 'There is no "${mongo[@]}" in this image.' >&2; kill -USR1 $$; return 127; }
mongo=(shardlab_without_mongo)
. "$0"
"""
_NOT_FOUND = 127
_RUN_JAVASCRIPT = "db = connect(process.env.MONGODB_URI).getSiblingDB(process.env.MONGO_INITDB_DATABASE)"
_WITHOUT_MONGOSH = (
    "This image has bash, Python and shardlab, but no mongosh or other tools. Add them in an image of your "
    "own, or write a .sh file that uses `shardlab load` or `shardlab shell`."
)


def own_words(words: Sequence[str], own_flags: Container[str]) -> list[str]:
    """A `command:` written for mongod, without the words that change nothing here."""
    kept = [word for word in words if word not in _NEEDLESS_WORDS]
    for flag in (word.partition("=")[0] for word in kept if word.startswith("--")):
        if flag not in own_flags:
            raise ShardlabError(
                f"This image starts a whole cluster, and does not take {flag}. Remove it from the command. "
                "Options for the servers, such as --slowms=5, go in SHARDLAB_SERVER_ARG."
            )
    return kept


def with_root_user(settings: dict[str, Any]) -> dict[str, Any]:
    login = {"username": _variable("ROOT_USERNAME"), "password": _variable("ROOT_PASSWORD")}
    if not any(login.values()):
        return settings
    if not all(login.values()):
        raise ShardlabError(
            "MONGO_INITDB_ROOT_USERNAME and MONGO_INITDB_ROOT_PASSWORD go together, and only one is set."
        )
    for setting, value in login.items():
        if settings.get(setting, value) != value:
            name = setting.upper()
            raise ShardlabError(f"MONGO_INITDB_ROOT_{name} and SHARDLAB_{name} differ. Set only one.")
    return settings | login


def refuse_foreign_data() -> None:
    """An empty cluster beside it would look as if the data were lost."""
    if (home_folder() / "WiredTiger").exists():
        raise ShardlabError(
            f"{home_folder()} holds the data of a plain mongod, which this image cannot open. Nothing was "
            "changed. Use a new volume, and bring the data over with mongodump and `shardlab load`."
        )


def find_scripts(progress: Progress) -> list[Path]:
    """In the order of their names. One that cannot run is refused now, before any server starts."""
    if SCRIPTS.is_file():
        raise ShardlabError(f"{SCRIPTS} is a file. Mount a folder there, or the file inside that folder.")
    scripts = []
    for path in sorted(SCRIPTS.iterdir()) if SCRIPTS.exists() else ():
        if path.name.startswith("."):  # Such as the links that Kubernetes keeps in a mounted folder.
            continue
        if path.suffix not in (".sh", ".js"):
            progress.say(f"Not running {path}: only .sh and .js files are run")
        elif path.is_dir():
            raise ShardlabError(f"{path} is a folder, as Docker makes it when the file to mount is missing.")
        elif not os.access(path, os.R_OK):
            raise ShardlabError(f"User {os.getuid()} cannot read {path}. Make it readable for all.")
        elif path.suffix == ".js" and not shutil.which("mongosh"):
            raise ShardlabError(f"{path} cannot be run, so nothing was started. {_WITHOUT_MONGOSH}")
        else:
            scripts.append(path)
    return scripts


def run_scripts(scripts: Sequence[Path], uri: str, progress: Progress) -> None:
    found = {name: _variable(name) for name in ("ROOT_USERNAME", "ROOT_PASSWORD")}
    found["DATABASE"] = _variable("DATABASE") or "test"
    variables = {f"MONGO_INITDB_{name}": value for name, value in found.items() if value}
    for path in scripts:
        progress.say(f"Running {path}")
        words = ["bash", "-c", _RUN_SHELL_SCRIPT, str(path)]
        if path.suffix == ".js":
            words = ["mongosh", "--nodb", "--quiet", "--eval", _RUN_JAVASCRIPT, "--file", str(path)]
        try:
            code = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                env=os.environ | variables | {"MONGODB_URI": uri},
                timeout=_SCRIPT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise ShardlabError(f"{path} did not end in {_SCRIPT_SECONDS // 60} minutes.") from None
        if code:
            advice = f" {_WITHOUT_MONGOSH}" if code == _NOT_FOUND else ""
            if b"\r\n" in path.read_bytes() and path.suffix == ".sh":
                advice = " It has Windows line ends, which bash cannot read. Save it with LF."
            raise ShardlabError(
                f"{path} failed with exit code {code}.{advice}\n"
                "The half-made cluster was removed, so the next start runs every script again."
            )


def _variable(ending: str) -> str | None:
    """Its value, or the content of the file that its _FILE form names. Empty is the same as not set."""
    names = [prefix + ending + form for prefix in _PREFIXES for form in ("", "_FILE")]
    given = [name for name in names if os.environ.get(name)]
    if not given:
        return None
    if len(given) > 1:
        raise ShardlabError(f"Both {given[0]} and {given[1]} are set. Set only one.")
    name, value = given[0], os.environ[given[0]]
    if name.endswith("_FILE") and not (value := read_value(Path(value))):
        raise ShardlabError(f"The file that {name} names is empty.")
    return value
