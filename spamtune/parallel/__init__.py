"""Map a function over items, in local processes or on a Dask cluster.

The function comes from `start`, a picklable callable that returns a context manager. Each
worker enters it once, so that costly set-up, such as loading rules, is paid once a worker.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice

from spamtune.config import Cluster
from spamtune.errors import UsageError
from spamtune.parallel.local import Item, LocalPool, Pool, Result, Start, WorkerDiedError

_QUEUED_FOR_EACH_WORKER = 4


def map_with_workers(
    start: Start[Item, Result],
    items: Iterable[Item],
    *,
    jobs: int | None = None,
    cluster: Cluster | None = None,
    if_fatal: Callable[[Item], Result] | None = None,
) -> Generator[Result, None, None]:
    """Yield the results in order. `items` is read in the calling thread, a little ahead.

    A worker that dies is replaced and its work is done again. An item that kills a second worker
    gets `if_fatal(item)` as its result, or else ends the run.
    """
    jobs = jobs or core_count()
    pool: Pool
    if cluster and cluster.scheduler:
        pool = _cluster_pool(start, cluster)
    elif jobs == 1 and if_fatal is None:
        with start() as work:
            yield from map(work, items)
        return
    else:
        pool = LocalPool(start, jobs)

    with closing(pool):
        rest = iter(items)
        pending: deque[tuple[Item, Callable[[], Result]]] = deque()
        while True:
            room = pool.size * _QUEUED_FOR_EACH_WORKER - len(pending)
            pending.extend((item, pool.submit(item)) for item in islice(rest, room))
            if not pending:
                return
            item, wait = pending.popleft()
            try:
                yield wait()
            except WorkerDiedError:
                if if_fatal is None:
                    raise
                yield if_fatal(item)


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cluster_pool(start: Start[Item, Result], cluster: Cluster) -> Pool:
    try:
        from spamtune.parallel.cluster import ClusterPool
    except ModuleNotFoundError:
        raise UsageError("--scheduler needs Dask; install spamtune[cluster]") from None
    return ClusterPool(start, cluster)
