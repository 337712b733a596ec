"""Why a server ended, from its exit code and its log."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Enough of a log to hold a backtrace and what led to it.
LOG_TAIL = 300

_MEANINGS = {
    0: "it was told to shut down",
    1: "it could not start",
    2: "it refused its command line",
    14: "it hit a fatal error",
    48: "its port is taken by another program",
    62: "its data was written by another version of MongoDB. Run that version, or destroy the cluster",
    100: "it could not open its data",
    126: "the server program cannot be run",
    127: "the server program, or a library that it needs, was not found",
    132: "this CPU has no AVX, which MongoDB 5.0+ needs. "
    "In a virtual machine, pass the host's CPU type through",
    134: "it aborted on a fatal error",
    137: "it was killed, by someone or for want of memory",
    139: "it crashed with a segmentation fault",
    143: "it was told to stop before it was ready",
}
_DISK_FULL = "the disk is full. Free some space and start it again"
# A server that dies gives back a little.
_FULL_BELOW_BYTES = 20 * 1024**2
_CAUSES_IN_LOG = {
    "No space left on device": _DISK_FULL,
    "Too many open files": "it ran out of file descriptors. Raise `ulimit -n` to 64000",
    '"id":12257600': "this MongoDB release refuses this Linux kernel. Try another --mongo-version",
}
_MAX_LINES = 4
_MAX_LINE_LENGTH = 240


def explain_exit(code: int | None, log: Iterable[str], log_folder: Path | None = None) -> str:
    """Completes "shard1-b ...", then quotes the log lines that matter.

    A log cannot tell of its own disk being full, so the disk of `log_folder` is looked at too.
    """
    lines = _last_run(log)
    if code is None:
        code = _code_in_log(lines)
    problems = [problem for line in lines if (problem := _problem(line))]
    cause = next((why for sign, why in _CAUSES_IN_LOG.items() if any(sign in line for line in lines)), None)
    if log_folder and shutil.disk_usage(log_folder).free < _FULL_BELOW_BYTES:
        cause = _DISK_FULL
    if code is None:
        summary = f"ended without shutting down: {cause or _MEANINGS[137]}."
    else:
        summary = f"exited with code {code}: {cause or _MEANINGS.get(code, 'see its log')}."
    quoted = [] if code in (0, 137) and not cause else list(dict.fromkeys(problems))[:_MAX_LINES]
    return "\n  ".join([summary, *quoted])


def ended_cleanly(code: int | None, log: Iterable[str]) -> bool:
    lines = _last_run(log)
    return not lines or (_code_in_log(lines) if code is None else code) == 0


def _last_run(log: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for line in log:
        if '"msg":"Build Info"' in line:
            lines.clear()
        lines.append(line)
    return lines


def _code_in_log(lines: list[str]) -> int | None:
    """Only a parent learns a process's exit code, but a server that can still write tells it."""
    for line in reversed(lines):
        if found := re.search(r'"exitCode":(\d+)', line):
            return int(found[1])
        if found := re.search(r"Got signal: (\d+)", line):
            return 128 + int(found[1])
    return None


def _problem(line: str) -> str | None:
    try:
        entry: dict[str, Any] = json.loads(line)
        if entry["s"] not in ("E", "F") or entry["msg"] in ("BACKTRACE", "Frame"):
            return None
        line = f"{entry['msg']} {json.dumps(entry['attr']) if 'attr' in entry else ''}"
    except (ValueError, TypeError, KeyError):
        # What comes before logging starts, such as a refused option, is plain text. This was cut short.
        if line.startswith("{"):
            return None
    return line.strip()[:_MAX_LINE_LENGTH] or None
