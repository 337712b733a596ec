"""Keeping passwords out of messages, however badly the connection string around them is written."""

import json
import os
import re

from shardlab.errors import ShardlabError

MASK = "***"
_SCHEME = r"(?:mongo[\w+]*:/+|[\w+]*://)"
# Up to the last @, since a password may hold any sign unescaped.
_LOGIN_IN_TEXT = re.compile(r"(?i)(mongo[\w+]{0,8}:/+[^\s:/]*:)(?!PASSWORD@)\S+@")
# One whole argument may also hold spaces, and lack the scheme or the host.
_LOGIN_IN_ARGUMENT = re.compile(
    rf"(?is)(?:{_SCHEME}[^:/]*|^[\w.%-]+):(?!//)(.+)@(?!sha256:)"
    rf"|{_SCHEME}[^:/@\[]*:(?!\d*(?:[,/?\s\"']|$))([^@]+)$"
)
_SECRET_OPTION = re.compile(r"(?i)(password=|AWS_SESSION_TOKEN(?::|%3A))[^&\s\"']+")

# What to replace, with the signs around it: a password alone may be a common word.
_given: dict[str, str] = {}


def from_variable(text: str, source: str) -> str:
    """env:NAME is the variable NAME, which keeps a password out of the process list."""
    if text.startswith("env:") and not (text := os.environ.get(text.removeprefix("env:"), "")):
        raise ShardlabError(f"The variable that {source} names is not set.")
    return text


def is_uri_with_password(argument: str) -> bool:
    is_uri = re.match(rf"(?i)\s*[\"']?{_SCHEME}", argument)
    return bool(is_uri and (_LOGIN_IN_ARGUMENT.search(argument) or _SECRET_OPTION.search(argument)))


def remember_password(argument: str) -> None:
    """Note any password in something that the user gave, in each way that a message may quote it."""
    secrets = {found[0]: found[1] + MASK for found in _SECRET_OPTION.finditer(argument)}
    if (login := _LOGIN_IN_ARGUMENT.search(argument)) and not argument.startswith(("{", "[")):
        secrets |= {f":{login[1]}@": f":{MASK}@"} if login[1] else {f":{login[2]}": f":{MASK}"}
    for secret, masked in secrets.items():
        as_json = json.dumps(secret, ensure_ascii=False)[1:-1]
        _given.update(dict.fromkeys((secret, repr(secret)[1:-1], as_json), masked))


def without_given_passwords(text: str) -> str:
    """For results, in which a value of the user's data must stay as it is, even if it looks like a URI."""
    for secret in sorted(_given, key=len, reverse=True):
        text = text.replace(secret, _given[secret])
    return text


def without_passwords(text: str) -> str:
    text = _LOGIN_IN_TEXT.sub(rf"\1{MASK}@", without_given_passwords(text))
    return _SECRET_OPTION.sub(rf"\1{MASK}", text)
