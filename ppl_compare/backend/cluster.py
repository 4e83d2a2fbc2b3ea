"""A Dask cluster that the user has started, and the mapping of a batch over its workers."""

import logging
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.device import is_double_precision
from ppl_compare.errors import UserError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 5
USER_MODULE_PREFIX = "_ppl_compare_user_"  # as `plugins` names the modules that it loads


@contextmanager
def connect_client(address: str) -> Iterator[Client]:
    """A client of the scheduler at `address`. A lost connection becomes a UserError."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError(
            '--cluster needs Dask. From the project\'s directory: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from error

    def should_log(record: logging.LogRecord) -> bool:
        return is_connected(client) or not record.exc_info  # Dask logs a traceback when it tries to reconnect

    with ExitStack() as cleanup, client:
        logger = logging.getLogger("distributed.client")
        logger.addFilter(should_log)
        cleanup.callback(logger.removeFilter, should_log)
        try:
            yield client
        except Exception as error:
            # Dask reports a lost scheduler as one of several exception types, or as cancelled futures.
            if is_connected(client) and not isinstance(error, ConnectionError):
                raise
            raise UserError(
                f"The connection to the Dask scheduler at {address} was lost. "
                "Finished fits are kept: the same command does the rest."
            ) from None


def is_connected(client: Client) -> bool:
    return client.status == "running"


def serialize(value: object) -> bytes:
    """A pickle that holds the code of users' files, since workers share no directory with the client."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.startswith(USER_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(value)


def _call_compiled(item: object, payload: bytes) -> object:
    fn, static, shared, is_double = pickle.loads(payload)
    with jax.enable_x64(is_double):
        return jax.device_get(jit_cached(fn, *static)(item, *shared))


@dataclass(frozen=True)
class Cluster:
    client: Client

    def map_compiled(
        self, fn: Callable, static: tuple[Hashable, ...], items: Sequence, shared: tuple
    ) -> list:
        """`Batch.map` on the workers. Items return to the client, so a lost worker costs only this call."""
        payload = serialize((fn, static, jax.device_get(shared), is_double_precision()))
        futures = [
            self.client.submit(_call_compiled, item, payload, pure=False) for item in jax.device_get(items)
        ]
        return self.client.gather(futures)


_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def get_cluster() -> Cluster | None:
    return _cluster.get()


def get_worker_thread_count() -> int:
    return sum(cluster.client.nthreads().values()) if (cluster := get_cluster()) else 0


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Within this block, and in this thread, batches run on the cluster at `address` if there is one."""
    if address is None:
        yield
        return
    with connect_client(address) as client:
        token = _cluster.set(Cluster(client))
        try:
            yield
        finally:
            _cluster.reset(token)
