"""Finding input files, and writing a file so that a reader sees the old one or the whole new one."""

import glob
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from polylogit.errors import DataError, PolylogitError


def files_at(given: str | os.PathLike[str]) -> list[Path]:
    """The regular files that a path, a folder or a glob stands for, in order."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    try:
        if path.is_dir():
            found = list(_below(path, set()))
        elif path.exists():
            found = [path]
        else:
            found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 (may be absolute)
        return sorted(filter(Path.is_file, found))
    except OSError as error:
        raise DataError(f"Cannot read {given}: {error.strerror}.", code="cannot_read") from None


def _below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Spark and Dask leave names such as _SUCCESS beside the data. A link may lead to a folder twice."""
    seen.add(folder.resolve())
    for each in sorted(folder.iterdir()):
        if each.name.startswith((".", "_")) and "=" not in each.name:
            continue
        if not each.is_dir():
            yield each
        elif each.resolve() not in seen:
            yield from _below(each, seen)


def check_writable(path: str | os.PathLike[str], inputs: Iterable[str | Path | None] = ()) -> Path:
    """Refuse a destination that cannot be written or is one of the `inputs`, before any work is done."""
    target = Path(path)
    if target.is_dir():
        raise PolylogitError(f"cannot write {target}: it is a folder. Give a file name.", code="cannot_write")
    if not target.parent.is_dir():
        raise PolylogitError(
            f"cannot write {target}: the folder {target.parent} does not exist. Create it first.",
            code="cannot_write",
        )
    if target.is_file() and any(target.samefile(file) for each in inputs if each for file in files_at(each)):
        raise PolylogitError(
            f"cannot write {target}: it is also an input. Give another name.", code="cannot_write"
        )
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it into place if the block succeeds."""
    target = check_writable(path)
    if target.exists() and not target.is_file():
        yield target  # a pipe or a device, which a rename would destroy
        return
    target = target.resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise PolylogitError(
            f"cannot write {path}: {error.strerror or error}", code="cannot_write"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
