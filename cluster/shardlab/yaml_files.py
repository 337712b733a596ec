"""Reading a user's YAML file into a checked structure, with errors that name the file and the field."""

import difflib
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from shardlab.errors import ShardlabError

T = TypeVar("T")

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000  # Counted with aliases expanded, so that a small file cannot unfold into gigabytes.


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win, which hides a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, shape: type[T]) -> T:
    """Read `path` as `shape`, a msgspec struct."""
    content = _load(path)
    try:
        return msgspec.convert({} if content is None else content, shape, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`").replace("Object contains unknown", "Unknown")
        raise ShardlabError(f"{path}: {message}.{_suggestion(message, shape)}") from error
    except ShardlabError as error:
        raise ShardlabError(f"{path}: {error}") from error


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
        if len(source) > MAX_BYTES:
            raise ShardlabError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a YAML file.")
        content = yaml.load(source, _UniqueKeyLoader)
        for count, depth in enumerate(_depths(content, 0)):
            if depth > MAX_DEPTH:
                raise RecursionError
            if count > MAX_VALUES:
                raise ShardlabError(f"{path} holds more than {MAX_VALUES:,} values, which is the limit.")
    except OSError as error:
        raise ShardlabError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ShardlabError(f"{path}{line}: not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise ShardlabError(f"{path} is not plain text in UTF-8. Save it as UTF-8.") from error
    except ValueError as error:
        raise ShardlabError(f"{path}: a date or number cannot be read: {error}.") from error
    except RecursionError as error:
        raise ShardlabError(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit.") from error
    return content


def _depths(value: object, depth: int) -> Iterator[int]:
    yield depth
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _depths(child, depth + 1)


def _suggestion(message: str, shape: type) -> str:
    unknown = re.match(r"Unknown field `([^`]*)`", message)
    if not unknown:
        return ""
    definitions = msgspec.json.schema(shape).get("$defs", {}).values()
    known = {field for definition in definitions for field in definition.get("properties", ())}
    close = difflib.get_close_matches(unknown[1].lower(), sorted(known - {unknown[1]}), n=1)
    return f" Did you mean `{close[0]}`?" if close else ""
