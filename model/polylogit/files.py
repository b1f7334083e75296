"""Writing a file so that a reader sees the old one or the whole new one, never a part."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from polylogit.errors import PolylogitError


def check_writable(path: str | os.PathLike[str], inputs: Iterable[str | Path | None] = ()) -> Path:
    """Refuse a destination that cannot be written or is one of the `inputs`, before any work is done."""
    target = Path(path)
    if target.is_dir():
        raise PolylogitError(f"cannot write {target}: it is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise PolylogitError(
            f"cannot write {target}: the folder {target.parent} does not exist. Create it first."
        )
    if target.is_file() and any(each and Path(each).is_file() and target.samefile(each) for each in inputs):
        raise PolylogitError(f"cannot write {target}: it is also an input. Give another name.")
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
        raise PolylogitError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)
