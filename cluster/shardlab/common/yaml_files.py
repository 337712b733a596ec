"""Reading a user's YAML file into a checked structure, with errors that name the file and the field."""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from shardlab.common.wording import did_you_mean
from shardlab.errors import ShardlabError

T = TypeVar("T")

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
# These two are counted with aliases expanded, so that a small file cannot unfold into gigabytes.
MAX_VALUES = 200_000
MAX_CHARACTERS = 4_000_000

_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}
# Numbers to YAML 1.1 alone: 01234 would be octal, and 12:30 would be 750.
_NOT_A_NUMBER = re.compile(r"[-+]?0[\d_]+|.*:.*")
_UNSEEN = {"\t": "a tab. Indent with spaces", "\u00a0": "a no-break space. Type an ordinary one"}


class _Loader(yaml.SafeLoader):
    """Without PyYAML's surprises: the last of two equal keys winning, and codes such as NO or 007 changed."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call, unused-ignore]
        is_word = tag.endswith(":bool") and value.lower() in _YES_OR_NO
        is_code = tag.endswith((":int", ":float")) and _NOT_A_NUMBER.fullmatch(value)
        return self.DEFAULT_SCALAR_TAG if is_word or is_code else tag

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
        return msgspec.convert(
            _with_switches({} if content is None else content, inspect.type_info(shape)), shape, strict=False
        )
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`").replace("Object contains unknown", "Unknown")
        raise ShardlabError(
            f"{path}: {message}.{_suggestion(message, shape)}{_choices(message, shape)}"
        ) from error
    except ShardlabError as error:
        raise ShardlabError(f"{path}: {error}") from error


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
        if len(source) > MAX_BYTES:
            raise ShardlabError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a YAML file.")
        loader = _Loader(source)
        if (root := loader.get_single_node()) is None:
            return None
        _check_size(path, root)
        return loader.construct_document(root)
    except OSError as error:
        raise ShardlabError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ShardlabError(
            f"{path}{line}: not valid YAML: {error.problem}.{_unseen(source, error)}"
        ) from error
    except yaml.YAMLError as error:
        raise ShardlabError(f"{path} is not plain text in UTF-8. Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError, OverflowError) as error:
        raise ShardlabError(f"{path}: a date or number cannot be read: {error}.") from error
    except RecursionError as error:
        raise ShardlabError(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit.") from error


def _check_size(path: Path, root: yaml.Node) -> None:
    """Before any value is made, since merging with << copies."""
    values = characters = 0
    waiting = [(root, 0, False)]
    while waiting:
        node, depth, is_name = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        elif isinstance(node, yaml.MappingNode):
            waiting += [(pair[at], depth + 1, at == 0) for pair in node.value for at in (0, 1)]
        else:
            waiting += [(item, depth + 1, False) for item in node.value]
        values += not (is_name and isinstance(node, yaml.ScalarNode))
        if depth > MAX_DEPTH:
            raise RecursionError
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            raise ShardlabError(
                f"{path} holds more than {limit}, counting aliases in full, which is the limit."
            )


def _unseen(source: bytes, error: yaml.MarkedYAMLError) -> str:
    """A fault that the eye cannot find. The parser may notice it only on the next line."""
    last = error.problem_mark.line if error.problem_mark else 0
    lines = enumerate(source.decode(errors="replace").splitlines()[: last + 1], 1)
    for number, line in list(lines)[-2:]:
        for character, advice in _UNSEEN.items():
            if character in line:
                return f" Line {number} has {advice}."
    return ""


def _alternatives(kind: inspect.Type) -> Iterator[inspect.Type]:
    yield from kind.types if isinstance(kind, inspect.UnionType) else [kind]


def _with_switches(value: object, kind: inspect.Type) -> object:
    """yes, no, on and off mean true and false only where a setting wants one of those."""
    for alternative in _alternatives(kind):
        if isinstance(alternative, inspect.BoolType) and isinstance(value, str):
            return _YES_OR_NO.get(value.lower(), value)
        if isinstance(alternative, inspect.ListType) and isinstance(value, list):
            return [_with_switches(item, alternative.item_type) for item in value]
        if isinstance(alternative, inspect.DictType) and isinstance(value, dict):
            return {name: _with_switches(child, alternative.value_type) for name, child in value.items()}
        if isinstance(alternative, inspect.StructType) and isinstance(value, dict):
            kinds = {field.encode_name: field.type for field in alternative.fields}
            return {
                name: _with_switches(child, kinds.get(name, inspect.AnyType()))
                for name, child in value.items()
            }
    return value


def _choices(message: str, shape: type) -> str:
    place = re.match(r"Invalid enum value .* - at `(?:.*\.)?(\w+)`$", message)
    if not place:
        return ""
    choices = [
        str(choice)
        for definition in msgspec.json.schema(shape).get("$defs", {}).values()
        if (setting := definition.get("properties", {}).get(place[1]))
        for alternative in setting.get("anyOf", [setting])
        for choice in alternative.get("enum", ())
    ]
    return f" Use one of: {', '.join(dict.fromkeys(choices))}." if choices else ""


def _suggestion(message: str, shape: type) -> str:
    unknown = re.match(r"Unknown field `([^`]*)`", message)
    if not unknown:
        return ""
    definitions = msgspec.json.schema(shape).get("$defs", {}).values()
    known = {field for definition in definitions for field in definition.get("properties", ())}
    return did_you_mean(unknown[1], sorted(known - {unknown[1]}), "`{}`".format)
