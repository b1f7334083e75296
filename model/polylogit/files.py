"""Finding input files, and writing a file so that a reader sees the old one or the whole new one."""

import glob
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from polylogit.errors import DataError, PolylogitError


class FileKind(NamedTuple):
    """Known by how it starts, whatever its name, so that a file that was cut short is still of its kind."""

    name: str
    start: re.Pattern[bytes]


# ONNX's first field is its version, a small number. The tag of another of its fields follows.
MODEL_FILE = FileKind("an ONNX model", re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]"))
REPORT_FILE = FileKind("an HTML page", re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype )?html", re.IGNORECASE))
_START_BYTES = 256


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


def check_writable(
    path: str | os.PathLike[str], inputs: Iterable[str | Path | None] = (), kind: FileKind | None = None
) -> Path:
    """Refuse a destination that cannot be written, is one of the `inputs`, or is a file of another `kind`."""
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
    if kind and target.is_file():
        _check_kind(target, kind)
    return target


def _check_kind(target: Path, kind: FileKind) -> None:
    try:
        with target.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise PolylogitError(f"cannot write {target}: {error.strerror}", code="cannot_write") from None
    if start and not kind.start.match(start):
        raise PolylogitError(
            f"cannot write {target}: that would replace a file which is not {kind.name}. "
            "Give another name, or delete it first.",
            code="cannot_write",
        )


@contextmanager
def replacing(path: str | os.PathLike[str], kind: FileKind | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it into place if the block succeeds.

    It takes on the permissions of the file that it replaces.
    """
    target = check_writable(path, kind=kind)
    if target.exists() and not target.is_file():
        yield target  # a pipe or a device, which a rename would destroy
        return
    target = target.resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        if target.exists():
            temporary.touch(0o600)  # nobody else may open it before it has those permissions
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            _copy_permissions(target.stat(), temporary)
        temporary.replace(target)
    except OSError as error:
        raise PolylogitError(
            f"cannot write {path}: {error.strerror or error}", code="cannot_write"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """As far as this user and this file system allow. The mode means little without the owner and group."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
