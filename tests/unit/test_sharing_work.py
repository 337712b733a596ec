"""Work that is cut into batches, or done side by side."""

import threading

import pytest

from shardlab.common.batches import in_batches
from shardlab.common.waiting import side_by_side


def test_a_batch_ends_at_its_count_or_its_bytes_and_a_large_item_goes_alone():
    batches = in_batches([1, 1, 1, 1, 6, 4, 50, 1], lambda size: size, most=3, most_bytes=10)
    assert list(batches) == [[1, 1, 1], [1, 6], [4], [50], [1]]


def test_only_so_many_run_at_once_and_the_results_keep_their_order():
    three, threads = threading.Barrier(3, timeout=10), set()

    def work(number):
        three.wait()
        threads.add(threading.get_ident())
        return -number

    assert side_by_side(work, range(9), at_once=3) == [-number for number in range(9)]
    assert len(threads) == 3


def test_after_a_failure_the_waiting_items_are_not_begun():
    begun = []

    def work(number):
        begun.append(number)
        if number == 0:
            raise ValueError
        threading.Event().wait(0.2)

    with pytest.raises(ValueError):
        side_by_side(work, range(100), at_once=2)
    assert len(begun) < 100
