"""An order of examples in which any short stretch stands for them all. Pure.

In a random order, one of four shards gets 50 of 200 requests, give or take 6. That luck is far more than
the machine's noise, and takes many rounds to average out. So the examples are sorted by their shard key, and
then dealt out evenly. Where the chunks lie plays no part, and every example still comes equally often.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.order import hashed, sort_key
from shardlab.keys.shard_key import ShardKey

T = TypeVar("T")
Position = list[tuple[Any, ...]]

# Steps of this size round a circle never repeat, and each lands in one of the widest gaps so far.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def position(document: Document, key: ShardKey) -> Position:
    """Sorts as the document lies among the chunks."""
    values = ((field_value(document, field), kind) for field, kind in key.parts)
    return [sort_key(hashed(value) if kind == "hashed" else value) for value, kind in values]


def evenly_mixed(examples: Sequence[T], position_of: Callable[[T], Position]) -> list[T]:
    in_order = sorted(examples, key=position_of)
    steps = np.arange(len(examples)) * _GOLDEN_RATIO % 1
    return [in_order[rank] for rank in steps.argsort().argsort()]
