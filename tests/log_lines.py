"""Lines in the forms that servers write."""

import json

from shardlab.workload.reading import read_workload

SESSION = {"lsid": {"id": {"$uuid": "00000000-0000-4000-8000-000000000001"}}}
FIND = {"find": "orders", "filter": {"tenant": 1}}
SET = {"q": {"_id": 1}, "u": {"$set": {"a": 1}}, "multi": False, "upsert": False}


def line(command, second=0, ctx="conn1", truncated=None, **attr):
    session = {} if "q" in command else SESSION
    attr = {"type": "command", "ns": "shop.orders", "command": command | session, "locks": {}} | attr
    entry = {"t": {"$date": f"2025-01-01T00:00:{second:02}.000+01:00"}, "s": "I", "id": 51803, "ctx": ctx}
    entry |= {"msg": "Slow query", "attr": {"durationMillis": 0} | attr}
    return json.dumps(entry | ({"truncated": truncated} if truncated else {}), separators=(",", ":")) + "\n"


def read_texts(folder, *contents, **options):
    paths = [folder / f"{number}.log" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_workload(paths, **options)


def counts(workload):
    return {f"{shape.kind} {shape.shape}": shape.count for shape in workload.shapes}
