"""The two ways to ask for a change: a command to MongoDB, and a task of shardlab's.

Both hold parsed values. Names come from users' data, so they are quoted only here, each for its language.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardlab.common.connections import Client, Document
from shardlab.common.hints import hint, task_line
from shardlab.common.mongosh import call
from shardlab.keys.indexes import Index
from shardlab.progress import Progress

# As a task's cluster: the one whose connection string the user has put in the shell variable URI. The string
# itself may hold a password, and reports get shared.
BY_URI = "$URI"
# The commands for which mongosh has a helper: its name, and the fields that are its further arguments.
_HELPERS = {
    "enableSharding": ("sh.enableSharding", ()),
    "split": ("sh.splitAt", ("middle",)),
    "moveRange": ("sh.moveRange", ("toShard", "min")),
    "addShardToZone": ("sh.addShardToZone", ("zone",)),
    "removeShardFromZone": ("sh.removeShardFromZone", ("zone",)),
    "updateZoneKeyRange": ("sh.updateZoneKeyRange", ("min", "max", "zone")),
}


@dataclass(frozen=True)
class ServerCall:
    command: Document
    database: str = "admin"
    announcement: str = ""  # Said before a command that may take long.

    def __call__(self, client: Client, progress: Progress) -> Document:
        if self.announcement:
            progress.say(self.announcement)
        return dict(client[self.database].command(self.command, codec_options=client.codec_options))

    def for_mongosh(self) -> str:
        (name, subject), *others = self.command.items()
        fields, database = dict(others), call("db.getSiblingDB", self.database)
        if name == "create":
            return call(f"{database}.createCollection", subject, fields)
        if name == "createIndexes" and len(fields["indexes"]) == 1:
            collection = call(f"{database}.getCollection", subject)
            return call(f"{collection}.createIndex", *_index_arguments(fields["indexes"][0]))
        if name in ("shardCollection", "reshardCollection"):
            return call(f"sh.{name}", subject, *_key_arguments(fields))
        if name == "updateZoneKeyRange" and fields["zone"] is None:
            return call("sh.removeRangeFromZone", subject, fields["min"], fields["max"])
        helper, arguments = _HELPERS.get(name, ("", ()))
        if helper and fields.keys() == set(arguments):
            return call(helper, subject, *(fields[argument] for argument in arguments))
        return call("db.adminCommand" if self.database == "admin" else f"{database}.runCommand", self.command)


@dataclass(frozen=True)
class TaskCall:
    name: str
    flags: Mapping[str, object] = field(default_factory=dict)  # True makes a bare flag.
    arguments: tuple[str, ...] = ()
    cluster: str | None = None  # A lab's name, or BY_URI. None for a task that starts its own.
    after_dashes: tuple[str, ...] = ()

    def __str__(self) -> str:
        task = shlex.join([self.name, *self.arguments])
        if self.cluster == BY_URI:
            line = f'{task_line(task, self.flags)} --uri "{BY_URI}"'
        else:
            line = hint(task, self.cluster, **self.flags) if self.cluster else task_line(task, self.flags)
        return f"{line} -- {shlex.join(self.after_dashes)}" if self.after_dashes else line


def _index_arguments(spec: Document) -> list[Document]:
    options = {name: value for name, value in spec.items() if name != "key"}
    if options["name"] == Index(tuple(spec["key"].items())).name:
        del options["name"]
    return [spec["key"], options] if options else [spec["key"]]


def _key_arguments(fields: Document) -> list[object]:
    options = {name: value for name, value in fields.items() if name not in ("key", "unique")}
    is_unique = fields.get("unique", False)
    if options:
        return [fields["key"], is_unique, options]
    return [fields["key"], True] if is_unique else [fields["key"]]
