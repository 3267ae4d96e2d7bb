"""The options --workers and --scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from thetahat.errors import DataError, Error, ModelError
from thetahat.work import Workers

_PATIENCE = 5  # seconds for a scheduler to answer, and again for its first worker


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[Workers]:
    """The number of threads, or a client of the Dask scheduler at an address, which is closed afterwards."""
    if scheduler is None:
        yield workers
        return
    if workers is not None:
        raise ModelError("--workers counts threads on this machine, and --scheduler uses a cluster. Give one of them.")
    if not scheduler.strip():  # Dask would look for an address in its settings, or start a cluster
        raise ModelError("--scheduler takes an address, such as tcp://127.0.0.1:8786.")
    if find_spec("distributed") is None:
        raise Error("--scheduler needs Dask. Install it with: pip install 'thetahat[dask]'")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_PATIENCE)  # type: ignore[no-untyped-call]
    except Exception as error:  # a bad address fails in a different way for each protocol
        raise Error(
            f"No Dask scheduler answers at {scheduler}: {error}\n"
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise Error(f"The scheduler at {scheduler} has no workers. Start some: dask worker {scheduler}") from None
        yield client


def is_parquet(data: str) -> bool:
    """Whether a path is a Parquet file or a folder, which a cluster reads by partitions."""
    return Path(data).is_dir() or (Path(data).is_file() and Path(data).suffix.lower() == ".parquet")


def partitioned(data: str) -> object:
    """A Parquet file or folder as a Dask frame. The workers must see it under the same path."""
    from dask.dataframe import read_parquet

    try:
        return read_parquet(str(Path(data).resolve()))
    except Exception as error:  # Arrow has its own exceptions
        raise DataError(f"Cannot read {data} as Parquet: {error}") from error
