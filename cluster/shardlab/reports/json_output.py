"""Result objects as the JSON that --json prints."""

import json
import re
import sys

import msgspec


def to_json(result: object, /, **further_fields: object) -> str:
    """Encode msgspec structs, dataclasses and plain values; BSON values become relaxed Extended JSON."""
    encoded = msgspec.json.encode(result, enc_hook=_bson_value)
    if further_fields:
        encoded = msgspec.json.encode(msgspec.json.decode(encoded) | further_fields)
    text = msgspec.json.format(encoded, indent=2).decode()
    # Programs read JSON as UTF-8. In any other locale, only JSON's own escapes mean the same to them.
    is_utf8 = (getattr(sys.stdout, "encoding", None) or "utf-8").lower().replace("-", "") == "utf8"
    return text if is_utf8 else re.sub(r"[^\0-\x7f]+", lambda run: json.dumps(run[0])[1:-1], text)


def _bson_value(value: object) -> object:
    from shardlab.common.extended_json import spell

    return json.loads(spell(value))
