"""Object mappers save a document by its _id alone, unless its class declares the shard key. Pure.

The line that calls save() has no filter to edit, so the fix is that declaration, as each mapper's manual
spells it.
"""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shardlab.keys.shard_key import ShardKey


class _Mapper(NamedTuple):
    name: str
    # In lower case: what it adds to the driver's name in a handshake, or its Python package.
    signs: tuple[str, ...]
    where: str = "class"
    declaration: Callable[[ShardKey], str] | None = None


def _quoted(key: ShardKey) -> list[str]:
    return [json.dumps(field, ensure_ascii=False) for field in key.fields]


def _mongoose(key: ShardKey) -> str:
    fields = ", ".join(f"{field if field.isidentifier() else json.dumps(field)}: 1" for field in key.fields)
    return f"new Schema({{...}}, {{shardKey: {{{fields}}}}})"


def _mongoengine(key: ShardKey) -> str:
    fields = ['"id"' if field == '"_id"' else field for field in _quoted(key)]
    return f'meta = {{"shard_key": ({", ".join(fields)}{"," if len(fields) == 1 else ""})}}'


def _mongoid(key: ShardKey) -> str:
    kinds = (":hashed" if kind == "hashed" else "1" for _, kind in key.parts)
    return "shard_key " + ", ".join(
        f"{field}: {kind}" for field, kind in zip(_quoted(key), kinds, strict=True)
    )


def _spring_data(key: ShardKey) -> str:
    """Without immutableKey, each save first reads the document by its _id."""
    return f"@Sharded(shardKey = {{{', '.join(_quoted(key))}}}, immutableKey = true)"


def _doctrine(key: ShardKey) -> str:
    fields = ", ".join(f"'{field}' => '{'asc' if kind == 1 else kind}'" for field, kind in key.parts)
    return f"#[ShardKey(keys: [{fields}])]"


def _morphia(key: ShardKey) -> str:
    parts = (
        f"@ShardKey({field})" if kind == 1 else f"@ShardKey(value = {field}, type = ShardKeyType.HASHED)"
        for field, (_, kind) in zip(_quoted(key), key.parts, strict=True)
    )
    return f"@ShardKeys({{{', '.join(parts)}}})"


_MAPPERS = (
    _Mapper("Mongoose", ("mongoose",), "schema", _mongoose),
    _Mapper("MongoEngine", ("mongoengine",), "class", _mongoengine),
    _Mapper("Mongoid", ("mongoid",), "class", _mongoid),
    _Mapper("Morphia", ("morphia",), "class", _morphia),
    _Mapper("Spring Data", ("spring-data", "spring-boot"), "class", _spring_data),
    _Mapper("Doctrine", ("doctrine",), "class", _doctrine),
    _Mapper("Beanie", ("beanie",)),
    _Mapper("ODMantic", ("odmantic",)),
    # It is handed a client that the application has made, and so the handshake does not name it.
    _Mapper("Morphia", ("mongo-java-driver",), "class", _morphia),
)


def mapper_fix(clues: Iterable[str], key: ShardKey) -> str:
    """For a write by _id that lacks the key. `clues` are drivers' names, and packages on the call's stack."""
    named = " ".join(clues).lower()
    mapper = next((mapper for mapper in _MAPPERS if any(sign in named for sign in mapper.signs)), None)
    if mapper is None:
        return ""
    fields = " and ".join(field for field in key.fields if field != "_id")
    if mapper.declaration is None:
        return (
            f"{mapper.name} has no way to declare a shard key, and saves by _id alone. "
            f"Write with a filter that has {fields} too, or shard on _id."
        )
    return (
        f"Add {fields} to the filter. If {mapper.name} writes the filter, declare the key in the "
        f"{mapper.where}: {mapper.declaration(key)}"
    )
