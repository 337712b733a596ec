"""Cutting a stream into parts that each fit one request."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_batches(
    items: Iterable[T], bytes_of: Callable[[T], int], most: int, most_bytes: int
) -> Iterator[list[T]]:
    """An item of more than `most_bytes` makes a batch by itself."""
    batch: list[T] = []
    filled = 0
    for item in items:
        size = bytes_of(item)
        if batch and (len(batch) == most or filled + size > most_bytes):
            yield batch
            batch, filled = [], 0
        batch.append(item)
        filled += size
    if batch:
        yield batch
