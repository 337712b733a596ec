"""One module for each kind of file. A new one needs only to be here, with the functions of `Format`."""

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from typing import Protocol

from shardlab.common.connections import Document
from shardlab.workload.logs.entries import Entry, Notes


class Format(Protocol):
    def recognises(self, record: Document) -> bool: ...

    def entries(self, records: Iterable[str], source: str, notes: Notes) -> Iterator[Entry]:
        """Each record is the JSON of one object. `source` names the file in warnings."""


def format_of(record: Document) -> Format | None:
    names = (found.name for found in pkgutil.iter_modules(__path__, f"{__name__}."))
    formats: Iterator[Format] = map(importlib.import_module, names)
    return next((candidate for candidate in formats if candidate.recognises(record)), None)
