"""What MongoDB's shells print in place of JSON. Calls that make a value are read, and the rest is named."""

import json
import re

from shardlab.data.readers.records import MAX_RECORD_VALUES

# Closed or not, since a pattern that could fail would be tried again from each later quote.
ANY_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
REGEX = (
    r"(?<=[:,\[\s])/(?![/*])(?P<pattern>(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.){0,1000}+\]){1,32764}+)/"
    r"(?P<flags>[gimsuxy]*+)(?=\s*+[,}\]])"
)
_WRAPPERS = {
    "ObjectId": "$oid",
    "ISODate": "$date",
    "NumberInt": "$numberInt",
    "Int32": "$numberInt",
    "NumberLong": "$numberLong",
    "Long": "$numberLong",
    "Double": "$numberDouble",
    "NumberDecimal": "$numberDecimal",
    "Decimal128": "$numberDecimal",
    "UUID": "$uuid",
}
_CALL = re.compile(
    rf"""{ANY_STRING}
    | {REGEX}
    | \b(?:
      new\ Date\((?P<date>-?\d{{1,19}}|"\d{{4}}-[\w.:+-]++")\)
    | (?:new\ )?(?:
        (?P<name>{"|".join(_WRAPPERS)})\(["']?(?P<text>[\w.:+\ -]*+)["']?\)
      | BinData\((?P<subtype>\d{{1,3}}),\ ?["'](?P<base64>[\w+/=]*+)["']\)
      | Timestamp\((?:\{{\ ?t:\ ?)?(?P<t>\d++),\ ?(?:i:\ ?)?(?P<i>\d++)(?:\ ?\}})?\)
    ))""",
    re.VERBOSE,
)
# A call, a name with no quotes, a single quote, a regular expression or comment, a constant, or a prompt.
_SHELL_ONLY = re.compile(
    r"""(?:new )?[\w.$]+ ?[(:]|['/]|undefined|M..Key|[\w :\[\]-]*> |Type "it"|\.\.\. \d"""
)


def without_shell_calls(text: str) -> str:
    return _CALL.sub(_as_json, text, MAX_RECORD_VALUES) if "(" in text or "/" in text else text


def shell_advice(rest: str) -> str:
    """A sentence to append if `rest`, the text at which JSON failed, is the shell's."""
    if not _SHELL_ONLY.match(rest):
        return ""
    return ". This looks like MongoDB shell syntax: export with mongoexport, or print with EJSON.stringify()"


def _as_json(call: re.Match[str]) -> str:
    if call["name"]:
        return f'{{"{_WRAPPERS[call["name"]]}": "{call["text"]}"}}'
    if call["pattern"]:
        # The shell escapes each slash. Of JavaScript's flags, the server has no g and no y.
        pattern = re.sub(r"\\(/)|(\\.)", r"\1\2", call["pattern"])
        options = "".join(sorted(set(call["flags"]) - set("gy")))
        return json.dumps({"$regularExpression": {"pattern": pattern, "options": options}})
    if call["date"]:
        return f'{{"$date": {call["date"]}}}'
    if call["subtype"]:
        return f'{{"$binary": "{call["base64"]}", "$type": "{int(call["subtype"]):x}"}}'
    return f'{{"$timestamp": {{"t": {call["t"]}, "i": {call["i"]}}}}}' if call["t"] else call[0]
