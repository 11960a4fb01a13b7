"""What the local pool and the cluster have in common."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Generic, Protocol, TypeVar

from spamtune.errors import SpamtuneError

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
