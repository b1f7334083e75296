"""Opens the backend that `--memory-limit` and `--scheduler` choose."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec

from pydantic import ByteSize, TypeAdapter, ValidationError

from polylogit.errors import MessagePart, Option, PolylogitError, PolylogitWarning, quoted, warn
from polylogit.rows import Backend
from polylogit.rows.local import LocalBackend
from polylogit.system.machine import peak_memory_bytes

# A smaller limit, such as a bare 4 or 512, was meant in larger units.
_MIN_LIMIT_BYTES = 1000


@contextmanager
def open_backend(memory_limit: int | str | None = None, scheduler: str | None = None) -> Iterator[Backend]:
    """Open a backend. Whatever it holds or has started is given up at the end of the block."""
    limit = None if memory_limit is None else _parse_size(memory_limit)
    if scheduler is not None:
        require_dask(Option("scheduler"))
        from polylogit.rows.cluster import connect

        with connect(scheduler, limit) as cluster:
            yield cluster
        return
    backend = LocalBackend(limit)
    earlier_peak = peak_memory_bytes()
    with closing(backend.cache):
        yield backend
    if limit is None:
        return
    peak = peak_memory_bytes()
    if peak > max(limit, earlier_peak):
        warning = PolylogitWarning(
            f"Memory peaked at {peak / 1e6:,.0f} MB, above ",
            Option("memory_limit", memory_limit),
            ". The limit decides where rows are held, but the libraries, the model, a few chunks and "
            "any sample that terms are chosen on are always in memory.",
            code="over_memory_limit",
        )
        warn(warning, stacklevel=4)


def require_dask(purpose: MessagePart) -> None:
    if find_spec("distributed") is None:
        raise PolylogitError(
            purpose,
            " needs the dask extra. Install it with: pip install 'polylogit[dask]'",
            code="missing_extra",
        )


def _parse_size(size: int | str) -> int:
    with suppress(ValidationError, OverflowError):
        count = int(TypeAdapter(ByteSize).validate_python(size))
        if count >= _MIN_LIMIT_BYTES:
            return count
    raise PolylogitError(
        Option("memory_limit"), f" is a size with its unit, such as 500MB or 4GiB, not {quoted(size)}."
    )
