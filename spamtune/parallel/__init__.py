"""Map a function over items, in local processes or on a Dask cluster.

The function comes from `start`, a picklable callable that returns a context manager. Each
worker enters it once, so that costly set-up, such as loading rules, is paid once a worker.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from itertools import islice
from multiprocessing.util import Finalize
from typing import Any, Generic, Protocol, TypeVar

from spamtune.config import Cluster
from spamtune.errors import SpamtuneError, UsageError

# --- What the local pool and the cluster have in common.

Item = TypeVar("Item")
Result = TypeVar("Result")
Start = Callable[[], AbstractContextManager[Callable[[Item], Result]]]


class WorkerDiedError(SpamtuneError):
    def __init__(self) -> None:
        super().__init__("a worker process keeps dying; if memory is short, lower --jobs")


class Pool(Protocol):
    size: int

    def submit(self, item: Any) -> Callable[[], Any]:
        """Begin on `item`. The callable waits for the result, or raises WorkerDiedError."""

    def close(self) -> None: ...


class Worker(Generic[Item, Result]):
    """Starts on its first item, so that a failure to start reaches the caller like any other."""

    def __init__(self, start: Start[Item, Result]) -> None:
        self._start = start
        self._resources = ExitStack()
        self._work: Callable[[Item], Result] | None = None

    def __call__(self, item: Item) -> Result:
        if self._work is None:
            self._work = self._resources.enter_context(self._start())
        return self._work(item)

    def close(self) -> None:
        self._resources.close()


# --- Workers on this machine.


class LocalPool:
    def __init__(self, start: Start[Any, Any], size: int) -> None:
        self.size = size
        self._start = start
        self._shared = _Processes(start, size)

    def submit(self, item: Any) -> Callable[[], Any]:
        try:
            future = self._shared.submit(item)
        except BrokenProcessPool:
            self._shared.close()
            self._shared = _Processes(self._start, self.size)
            future = self._shared.submit(item)
        return lambda: self._result(future, item)

    def _result(self, future: Future[Any], item: Any) -> Any:
        with suppress(BrokenProcessPool):
            return future.result()
        # One death fails everything in flight; only a run on its own shows which item is to blame.
        with closing(_Processes(self._start, 1)) as alone, suppress(BrokenProcessPool):
            return alone.submit(item).result()
        raise WorkerDiedError

    def close(self) -> None:
        self._shared.close()


class _Processes:
    """Workers that end when their lifeline closes, as it does when this process is killed."""

    def __init__(self, start: Start[Any, Any], size: int) -> None:
        # Forking skips every import, but another thread might hold a lock at that moment.
        context = multiprocessing.get_context("fork" if threading.active_count() == 1 else "spawn")
        self._far_end, self._lifeline = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(
            size, context, _become_worker, (start, self._far_end, self._lifeline)
        )
        self._running: set[Future[Any]] = set()

    def submit(self, item: Any) -> Future[Any]:
        future = self._executor.submit(_work_on, item)
        self._running = {other for other in self._running if not other.done()} | {future}
        return future

    def close(self) -> None:
        if not all(future.done() for future in self._running):
            self._lifeline.close()
        if sys.version_info < (3, 11, 5) and (unread := self._executor._call_queue):  # type: ignore[attr-defined]
            # As on Debian 12: work that dead workers left unread would block the shutdown.
            with suppress(OSError, TypeError):  # the queue's own thread may be closing it too
                unread._reader.close()
        self._executor.shutdown(cancel_futures=True)
        self._lifeline.close()
        self._far_end.close()


_worker: Worker[Any, Any]


def _become_worker(start: Start[Any, Any], lifeline: Any, parents_end: Any) -> None:
    global _worker
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _worker = Worker(start)
    Finalize(None, _worker.close, exitpriority=0)

    def leave_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _work_on(item: Any) -> Any:
    return _worker(item)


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
