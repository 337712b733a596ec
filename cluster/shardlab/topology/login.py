"""The administrator's name and password, when the user chooses them."""

from pathlib import Path
from typing import Any

from shardlab.common.passwords import from_variable
from shardlab.errors import ShardlabError

LOGIN_SETTINGS = ("username", "password", "password_file")
MAX_CHARACTERS = 1024
# The members sign in to each other under this name.
_RESERVED_USER = "__system"


def with_password(settings: dict[str, Any], spec_file: Path | None = None) -> dict[str, Any]:
    """`password_file` becomes `password`. In a spec file, so does env:NAME, and a path starts from there."""
    settings = dict(settings)
    file, password = settings.pop("password_file", None), settings.get("password")
    if file is not None and password is not None:
        raise ShardlabError("There is both a password and a password file. Give only one.")
    if file is not None:
        folder = spec_file.parent if spec_file else Path()
        settings["password"] = read_value(folder / Path(file).expanduser())
    elif spec_file and password is not None:
        settings["password"] = from_variable(password, f"password in {spec_file}")
    return settings


def read_value(path: Path) -> str:
    """A file that holds one value, as a Docker secret does. Its last line end is no part of the value."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(2 * MAX_CHARACTERS).rstrip("\n")
    except OSError as error:
        raise ShardlabError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ShardlabError(f"{path} is not UTF-8 text. Save it as that.") from None


def check_login(username: str | None, password: str | None) -> None:
    """What the server would refuse only once the cluster runs. No message quotes the password."""
    for what, text in (("user name", username), ("password", password)):
        if text is not None and not (0 < len(text) <= MAX_CHARACTERS and text.isprintable()):
            raise ShardlabError(
                f"The {what} must be one line of 1 to {MAX_CHARACTERS:,} characters, with no tab or other "
                "invisible character."
            )
    if username == _RESERVED_USER:
        raise ShardlabError(f"MongoDB keeps the user name {_RESERVED_USER} for itself. Choose another.")
    if password and not password.isascii():
        from pymongo.saslprep import saslprep

        try:
            saslprep(password)
        except ValueError:
            raise ShardlabError(
                "MongoDB cannot store this password. It takes no emoji, and no mix of left-to-right and "
                "right-to-left letters."
            ) from None
