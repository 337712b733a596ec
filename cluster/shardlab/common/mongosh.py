"""Commands as one types them in mongosh. Every argument is quoted, so users' names stay text."""

import json


def call(function: str, *arguments: object) -> str:
    """`call("sh.addShard", "shard1/host:1")` is `sh.addShard("shard1/host:1")`."""
    return f"{function}({', '.join(map(literal, arguments))})"


def literal(value: object) -> str:
    """Plain JSON, unless it holds a value that JavaScript lacks, such as MinKey, a date or a long."""
    if _is_plain(value):
        return json.dumps(value)
    from bson import json_util

    # Canonical, since JavaScript would round a long that is written as a number.
    spelled = json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS)
    return f'EJSON.deserialize({spelled}, {{"relaxed": false}})'


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if type(value) in (int, float):
        return abs(value) < 2**53  # type: ignore[arg-type]  # Also false for NaN.
    return value is None or type(value) in (str, bool)
