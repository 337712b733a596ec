"""The files that tasks write: each is written whole, and never over somebody's work.

A file's last line is a stamp, in the file's own comment syntax, with a checksum of all before it.
"""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress

_STAMP = re.compile(rb"Written by shardlab \(([a-z ]+)\), checksum ([0-9a-f]{16})")
_END_BYTES = 2048


@dataclass(frozen=True)
class FileKind:
    """A file is replaced only by one of its own kind, so a report cannot take the place of a plan."""

    name: str
    comment: str = "# %s"
    # How such a file began and ended before there were stamps. It may have been edited, so a copy is kept.
    unstamped: tuple[bytes, bytes] | None = None
    # Whether a file with no stamp is provably shardlab's, and unedited.
    is_untouched: Callable[[Path], bool] = lambda path: False

    def check(self, path: Path, flag: str, apart_from: Iterable[Path | None] = ()) -> None:
        """Call before the work starts. `apart_from` are the task's inputs and its other outputs."""
        if path.is_dir():
            raise ShardlabError(f"{flag} {path} is a folder. Name a file.")
        if is_stream(path):
            return
        folder = path.resolve().parent
        if not folder.is_dir():
            raise ShardlabError(f"{flag}: there is no folder {path.parent}. Make it first.")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.R_OK | os.W_OK)):
            raise ShardlabError(f"{flag}: {path} cannot be written. Choose another place.")
        if any(other and _are_one_file(path, other) for other in apart_from):
            raise ShardlabError(
                f"{flag} {path} would overwrite the input, or another output. Name another file."
            )
        if objection := self.objection(path):
            raise ShardlabError(
                f"{flag}: {path} {objection}, so nothing was changed. Name another file, or delete that one."
            )

    def objection(self, path: Path) -> str | None:
        """Why the file must not be replaced or deleted, worded to follow its name."""
        if path.is_dir():
            return "is a folder"
        if not path.is_file() or not path.stat().st_size:
            return None
        if stamps := _STAMP.findall(_ends(path)[1]):
            kind, checksum = (part.decode() for part in stamps[-1])
            if kind != self.name:
                return f"holds a {kind}, not a {self.name}"
            return None if self._is_intact(path, checksum) else "has been edited since shardlab wrote it"
        if self.is_untouched(path) or self._is_unstamped(path):
            return None
        return "was not written by shardlab, or has been edited since"

    def stamped(self, text: str) -> str:
        """The text as `write` would store it."""
        return b"".join(self._encoded([text])).decode()

    def write(self, path: Path, text: str | Iterable[str], progress: Progress = SILENT) -> None:
        """If the file has become somebody's work since `check`, the text is saved beside it."""
        content = self._encoded([text] if isinstance(text, str) else text)
        try:
            if is_stream(path):
                with path.open("ab") as stream:
                    stream.writelines(content)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            objection = self.objection(path)
            place = _free_name(path, "new") if objection else path
            if not objection and self._is_unstamped(path):
                copy = shutil.copy2(path, _free_name(path, "old"))
                progress.say(f"An earlier shardlab wrote {path}. In case you edited it, it is kept as {copy}")
            with written_whole(place) as file:
                file.writelines(content)
        except BrokenPipeError:
            return  # The reader has seen enough.
        except OSError as error:
            raise ShardlabError(f"Cannot write the {self.name} to {path}: {error.strerror}.") from error
        if objection:
            raise ShardlabError(f"{path} {objection}, so the {self.name} was written to {place}.")

    def _encoded(self, pieces: Iterable[str]) -> Iterator[bytes]:
        digest, last = hashlib.sha256(), b"\n"
        for piece in filter(None, pieces):
            last = piece.encode(errors="backslashreplace")
            digest.update(_essence(last))
            yield last
        if not last.endswith(b"\n"):
            digest.update(b"\n")
            yield b"\n"
        yield self._stamp(digest.hexdigest()[:16]) + b"\n"

    def _stamp(self, checksum: str) -> bytes:
        return (self.comment % f"Written by shardlab ({self.name}), checksum {checksum}").encode()

    def _is_intact(self, path: Path, checksum: str) -> bool:
        digest, last = hashlib.sha256(), b""
        with path.open("rb") as file:
            for line in file:
                digest.update(_essence(last))
                last = line
        return last.rstrip() == self._stamp(checksum) and digest.hexdigest().startswith(checksum)

    def _is_unstamped(self, path: Path) -> bool:
        if self.unstamped is None or not path.is_file():
            return False
        head, tail = _ends(path)
        opening, closing = self.unstamped
        return head.startswith(opening) and tail.rstrip().endswith(closing) and not _STAMP.search(tail)


_JSON_LINE = '{"shardlab": "%s"}'
REPORT = FileKind(
    "report",
    "<!-- %s -->",
    (b"<!doctype html>", b"Measured by shardlab on a real sharded cluster.</footer>\n</body>\n</html>"),
)
PLAN = FileKind("plan")
WORKLOAD = FileKind("workload", _JSON_LINE)
JUNIT = FileKind("test report", "<!-- %s -->")
ALLOW_LIST = FileKind("list of findings")
LOG = FileKind("log", _JSON_LINE, (b'{"t":{"$date":', b""))


@contextmanager
def written_whole(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Whatever interrupts the block, `path` holds the old content or the new. A link stays a link."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _essence(content: bytes) -> bytes:
    """Git may change line ends on checkout, which is no edit."""
    return content.replace(b"\r", b"")


def _ends(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(0, path.stat().st_size - _END_BYTES))
        return _essence(head), _essence(file.read())


def is_stream(path: Path) -> bool:
    """/dev/stdout is one even when the shell has pointed it at a file."""
    is_descriptor = path.parent == Path("/dev/fd") or str(path) in ("/dev/stdout", "/dev/stderr")
    return is_descriptor or path.is_fifo() or path.is_char_device()


def _are_one_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def _free_name(path: Path, label: str) -> Path:
    names = (path.with_name(f"{path.stem}.{label}{number or ''}{path.suffix}") for number in count())
    return next(name for name in names if not os.path.lexists(name))
