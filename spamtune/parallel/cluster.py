"""Workers on a Dask cluster. The scheduler gives a dead worker's items to another."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker, Security, WorkerPlugin, get_worker

from spamtune.config import Cluster
from spamtune.errors import SpamtuneError, UsageError
from spamtune.parallel import Start, Worker, WorkerDiedError

SECONDS_TO_CONNECT = 10
SECONDS_WITHOUT_WORKERS = 60
_SECONDS_BETWEEN_LOOKS = 1
_ADDRESS = re.compile(
    r"(?:(?P<scheme>tcp|tls)://)?(?P<place>(?:[\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5})"
)


class ClusterPool:
    def __init__(self, start: Start[Any, Any], cluster: Cluster) -> None:
        self._address = cluster.scheduler
        self._name = f"spamtune-{secrets.token_hex(8)}"
        self._client = _connect(cluster)
        try:
            self._client.register_plugin(_Workers(start), name=self._name)
        except ImportError as error:
            self._client.close()
            raise SpamtuneError(
                f"the cluster at {self._address} cannot load spamtune ({error}); "
                "install the same version on its scheduler and workers"
            ) from None
        self.size = max(1, self._threads())

    def submit(self, item: Any) -> Callable[[], Any]:
        try:
            future = self._client.submit(_work_on, self._name, _Opaque(item), pure=False)
        except Exception as error:  # Dask has no one class for a closed connection
            raise self._lost() from error
        return lambda: self._result(future)

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.unregister_worker_plugin(self._name)
        self._client.close()

    def _result(self, future: Future) -> Any:
        last_worker_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=_SECONDS_BETWEEN_LOOKS)
            except KilledWorker:
                raise WorkerDiedError from None
            except CancelledError:
                raise self._lost() from None
            except TimeoutError:
                if threads := self._threads():
                    self.size, last_worker_seen = threads, time.monotonic()
                elif time.monotonic() - last_worker_seen > SECONDS_WITHOUT_WORKERS:
                    raise SpamtuneError(
                        f"the scheduler at {self._address} has no workers; start some and run again"
                    ) from None

    def _threads(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        try:
            return sum(self._client.nthreads().values())
        except OSError:
            raise self._lost() from None

    def _lost(self) -> SpamtuneError:
        return SpamtuneError(f"lost the scheduler at {self._address}; restart it and run again")


def _connect(cluster: Cluster) -> Client:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # failures are reported here, once
    security = _security(cluster)
    _check_address(cluster.scheduler or "", security)
    try:
        return Client(
            cluster.scheduler, security=security, timeout=SECONDS_TO_CONNECT, set_as_default=False
        )
    except OSError as error:
        raise SpamtuneError(
            f"cannot reach a Dask scheduler at {cluster.scheduler}: {error.__cause__ or error}"
        ) from None


def _check_address(address: str, security: Security) -> None:
    """A client that Dask refuses to start would hang, and then complain as it is destroyed."""
    form = _ADDRESS.fullmatch(address)
    if not form:
        raise UsageError(
            f"{address} is no scheduler's address; write tcp://HOST:PORT or tls://HOST:PORT"
        )
    if form["scheme"] == "tls" and not (security.tls_ca_file and security.tls_client_cert):
        raise UsageError(f"{address} needs --tls-ca-file and --tls-cert")
    if form["scheme"] != "tls" and security.require_encryption:
        raise UsageError(f"{address} would carry mail in the clear; write tls://{form['place']}")
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise UsageError(f"cannot load the TLS certificate and key (PEM files): {error}") from None


def _security(cluster: Cluster) -> Security:
    """With no files named, Dask's own configuration decides."""
    files = {
        "tls_ca_file": cluster.tls_ca_file,
        "tls_client_cert": cluster.tls_cert,
        "tls_client_key": cluster.tls_key,
    }
    given = {name: str(path) for name, path in files.items() if path}
    if not given:
        return Security()
    for path in given.values():
        open(path, "rb").close()  # the TLS library would not say which one is missing
    return Security(require_encryption=True, **given)


class _Opaque:
    """Keeps Dask from looking inside an item for tasks and keys."""

    def __init__(self, item: Any) -> None:
        self.item = item


class _Workers(WorkerPlugin):  # type: ignore[misc]
    """Lives in each Dask worker, those that join later included, with a Worker for each thread."""

    def __init__(self, start: Start[Any, Any]) -> None:
        self._start = start
        self._by_thread: dict[int, Worker[Any, Any]] = {}

    def work_on(self, item: Any) -> Any:
        return self._by_thread.setdefault(threading.get_ident(), Worker(self._start))(item)

    def teardown(self, worker: object) -> None:
        for each in self._by_thread.values():
            each.close()


def _work_on(plugin: str, wrapped: _Opaque) -> Any:
    return get_worker().plugins[plugin].work_on(wrapped.item)
