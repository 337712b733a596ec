"""MongoDB's JSON log lines, made readable."""

import json

from shardlab.common.wording import printable


def readable(line: str) -> str:
    try:
        entry = json.loads(line)
        details = json.dumps(entry["attr"], ensure_ascii=False) if "attr" in entry else ""
        line = f"{entry['t']['$date'][11:23]} {entry['s']} {entry['c']:<8} {entry['msg']} {details}"
    except (ValueError, TypeError, KeyError):
        pass  # What a server prints before its logging starts is plain text.
    return printable(line.rstrip())
