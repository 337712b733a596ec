"""Result objects as the JSON that --json prints."""

import json

import msgspec


def to_json(result: object, /, **further_fields: object) -> str:
    """Encode msgspec structs, dataclasses and plain values; BSON values become relaxed Extended JSON."""
    encoded = msgspec.json.encode(result, enc_hook=_bson_value)
    if further_fields:
        encoded = msgspec.json.encode(msgspec.json.decode(encoded) | further_fields)
    return msgspec.json.format(encoded, indent=2).decode()


def _bson_value(value: object) -> object:
    from shardlab.common.extended_json import spell

    return json.loads(spell(value))
