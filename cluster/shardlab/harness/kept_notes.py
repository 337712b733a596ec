"""What is stored about each kept cluster, beside its state."""

from contextlib import suppress
from pathlib import Path

import msgspec

from shardlab.common.folders import home_folder
from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.harness.emptying import Setup
from shardlab.lifecycle.state import cluster_folder, read_state, write_whole


class Prepared(msgspec.Struct):
    """The result of a preparation. The next run with that recipe only empties these databases."""

    recipe: str
    lasting_state: str
    databases: dict[str, Setup]


class KeptNotes(msgspec.Struct):
    cluster_id: str | None = None  # None while it is being made.
    when_new: str = ""
    run: str | None = None  # The one that has it, or that was killed with it.
    set_aside: bool = False  # It may hold another program's data, so no run has it again.
    prepared: Prepared | None = None


def notes_of(name: str) -> KeptNotes | None:
    """None if there is no such cluster. One that the user made is refused, since all its data would go."""
    if (state := read_state(cluster_folder(name))) is None:
        return None
    with suppress(OSError, msgspec.DecodeError):
        notes = msgspec.json.decode(notes_file(name).read_bytes(), type=KeptNotes)
        if notes.cluster_id == state.id or (notes.cluster_id is None and state.phase != "ready"):
            return notes
    raise ShardlabError(
        f"A cluster named {name!r} exists already, and --keep did not make it. It would lose its databases, "
        f"so use another name, or remove it: {hint('destroy', name)}"
    )


def save_notes(name: str, notes: KeptNotes) -> None:
    notes_file(name).parent.mkdir(parents=True, exist_ok=True)
    write_whole(notes_file(name), msgspec.json.encode(notes))


def notes_file(name: str) -> Path:
    return home_folder() / "kept" / f"{name}.json"
