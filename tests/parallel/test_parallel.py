import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from spamtune.errors import SpamtuneError
from spamtune.parallel import map_with_workers
from tests.support.scanning import wait_until_gone
from tests.support.workers import squaring


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_in_order_and_each_worker_starts_and_ends_once(tmp_path, jobs):
    results = map_with_workers(partial(squaring, tmp_path), range(50), jobs=jobs)
    assert list(results) == [n * n for n in range(50)]
    histories = [path.read_text() for path in tmp_path.glob("worker-*")]
    assert 1 <= len(histories) <= jobs
    assert set(histories) == {"start end "}


def test_it_works_beside_other_threads(tmp_path):
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        assert list(map_with_workers(partial(squaring, tmp_path), [2, 3], jobs=2)) == [4, 9]
    finally:
        done.set()


def test_items_are_read_only_a_little_ahead_and_workers_end_when_the_caller_stops(tmp_path):
    items = iter([2, "hang", *range(1000)])
    results = map_with_workers(partial(squaring, tmp_path), items, jobs=2)
    assert next(results) == 4
    results.close()
    assert next(items) < 20
    wait_until_gone([int(path.name.partition("-")[2]) for path in tmp_path.glob("worker-*")])


def test_a_dead_workers_items_are_done_again(tmp_path):
    results = map_with_workers(partial(squaring, tmp_path), [1, "die once", *range(20)], jobs=2)
    assert list(results) == [1, 0, *(n * n for n in range(20))]


def test_only_the_item_that_kills_workers_is_given_up(tmp_path):
    start = partial(squaring, tmp_path)
    assert list(map_with_workers(start, [2, "die", 3], jobs=1, if_fatal=str.upper)) == [4, "DIE", 9]
    with pytest.raises(SpamtuneError, match="keeps dying"):
        list(map_with_workers(start, [2, "die", 3], jobs=2))


def test_a_failure_to_start_reaches_the_caller(tmp_path):
    with pytest.raises(FileNotFoundError):
        list(map_with_workers(partial(squaring, tmp_path / "absent"), [1], jobs=2))


ABANDON_LARGE_WORK = """
import functools, pathlib, sys
from spamtune.parallel import map_with_workers
from tests.support.workers import squaring

start = functools.partial(squaring, pathlib.Path(sys.argv[1]))
results = map_with_workers(start, [2, "hang", "hang", *["x" * 1_000_000] * 9], jobs=2)
print(next(results))
results.close()
"""


def test_stopping_with_large_items_unread_ends_under_the_systems_python_too(tmp_path):
    usable = [p for p in ("/usr/bin/python3.11", sys.executable) if os.path.exists(p)]
    line = [usable[0], "-c", ABANDON_LARGE_WORK, tmp_path]
    checkout = Path(__file__).parents[2]
    assert subprocess.check_output(line, cwd=checkout, text=True, timeout=60) == "4\n"
