"""Flags, read off a function's annotations, and the conversion of their text to values."""

import dataclasses
import inspect
import math
import os
import re
import shlex
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from shardlab.common.passwords import from_variable, is_uri_with_password, remember_password
from shardlab.errors import ShardlabError

FROM_ENVIRONMENT = object()
"""Put this after a flag's help in `Annotated`, and SHARDLAB_<FLAG> stands in when the flag is not given."""
INSTEAD_OF_URI = object()
"""Likewise marks a flag, such as a file to read, with which SHARDLAB_URI does not stand in for --uri."""
WRITTEN = object()
"""Likewise marks one file that the task writes, for which `-` is standard output."""
STANDARD_OUTPUT = Path("/dev/stdout")

_REQUIRED = inspect.Parameter.empty
_SWITCH_WORDS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class Heading(str):
    """Put this after a flag's help, and --help lists it, and the rest of its dataclass, under that heading.

    Without one, a dataclass's heading is the first sentence of its docstring.
    """


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    kind: Any
    help: str
    default: object
    positional: bool
    variable: str | None
    instead_of_uri: bool = False
    heading: str = dataclasses.field(default="", compare=False)
    is_written: bool = False

    @property
    def spelling(self) -> str:
        return self.name.upper() if self.positional else "--" + self.name.replace("_", "-")

    @property
    def repeats(self) -> bool:
        return get_origin(self.kind) is list

    @property
    def description(self) -> str:
        notes = []
        if get_origin(self.kind) is Literal:
            notes.append(" | ".join(get_args(self.kind)))
        if self.default is _REQUIRED and not self.positional and not self.repeats:
            notes.append("required")
        elif self.default is not _REQUIRED and self.default:
            notes.append(f"default {self.default}")
        if self.variable:
            notes.append(self.variable)
        return f"{self.help} ({'; '.join(notes)})" if notes else self.help

    def value(self, given: Any) -> object:
        if self.repeats:
            source = self.spelling
            if not given and self.variable:
                given, source = _words_of(self.variable), self.variable
            return [_convert(text, get_args(self.kind)[0], source) for text in given or ()]
        if given is True:
            return True
        if given == "-" and self.is_written:
            return STANDARD_OUTPUT
        if isinstance(given, str):
            return _convert(given, self.kind, self.spelling)
        if self.variable and os.environ.get(self.variable):
            return _convert(os.environ[self.variable], self.kind, self.variable)
        if self.default is _REQUIRED:
            raise ShardlabError(f"{self.spelling} is required: {self.help[0].lower()}{self.help[1:]}.")
        return self.default


def flags_of(function: Callable[..., object]) -> Iterator[Flag]:
    """Each `Annotated[type, "help"]` parameter is a flag; a dataclass parameter is a group of flags."""
    for _, member in _members(function):
        yield from [member] if isinstance(member, Flag) else flags_of(member)


def call_with(function: Callable[..., object], given: Mapping[str, object]) -> object:
    positional, named = [], {}
    for name, member in _members(function):
        if not isinstance(member, Flag):
            named[name] = call_with(member, given)
        elif member.positional:
            positional.append(member.value(given.get(name)))
        else:
            named[name] = member.value(given.get(name))
    return function(*positional, **named)


def _members(function: Callable[..., object]) -> Iterator[tuple[str, Flag | type]]:
    hints = get_type_hints(function, include_extras=True)
    is_group = isinstance(function, type)
    # A dataclass with no docstring has its signature for one.
    heading = re.split(r"\.\s|\.$|^\w+\(", function.__doc__ or "")[0] if is_group else ""
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(hints[name]) is not Annotated:
            yield name, hints[name]
            continue
        kind, help_text, *marks = get_args(hints[name])
        if get_origin(kind) in (types.UnionType, Union):
            kind = get_args(kind)[0]
        variable = f"SHARDLAB_{name.upper()}" if FROM_ENVIRONMENT in marks else None
        positional = parameter.kind is parameter.POSITIONAL_ONLY
        own = next((mark for mark in marks if isinstance(mark, Heading)), heading)
        heading = own if is_group else ""
        instead_of_uri = INSTEAD_OF_URI in marks
        flag = Flag(name, kind, help_text, parameter.default, positional, variable, instead_of_uri, own)
        yield name, dataclasses.replace(flag, is_written=True) if WRITTEN in marks else flag


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise ShardlabError(
            f"{variable} is split into words as a shell does it: {str(error).lower()}."
        ) from None


def _connection_string(text: str, source: str) -> str:
    remember_password(text := from_variable(text, source))
    return text


def _password(text: str, flag: str) -> str:
    if not text.startswith("env:"):
        raise ShardlabError(
            f"Other users can read a command line, so {flag} takes only env:VARIABLE. Or set "
            f"SHARDLAB_PASSWORD, or give {flag}-file."
        )
    return from_variable(text, flag)


def _convert(text: str, kind: Any, source: str) -> object:
    if source.lower().endswith("uri"):
        return _connection_string(text, source)
    if source.lower().endswith("password"):
        return _password(text, source) if source.startswith("-") else text
    # Refused here, since a parser's own message could quote any piece of the password.
    if is_uri_with_password(text):
        raise ShardlabError(f"{source} does not take a connection string. That goes after --uri.")
    if get_origin(kind) is Literal:
        if text.lower() not in get_args(kind):
            raise ShardlabError(f"{source} must be one of {', '.join(get_args(kind))}, not {text!r}.")
        return text.lower()
    if kind is bool:
        if text.lower() not in _SWITCH_WORDS:
            raise ShardlabError(f"{source} must be true or false, not {text!r}.")
        return _SWITCH_WORDS[text.lower()]
    if kind is Path:
        if text == "-":
            raise ShardlabError(
                f"{source} takes the name of a file or folder, and cannot use standard input or output. "
                "For one that is named -, write ./-"
            )
        return Path(text).expanduser()
    if kind is str:  # In an ASCII locale, Python leaves other letters as the bytes that were typed.
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    try:
        value = kind(text)
        if kind is float and not math.isfinite(value):
            raise ValueError(text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise ShardlabError(f"{source} must be {wanted}, not {text!r}.") from None
    return value
