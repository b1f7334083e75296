"""Finding input files, and writing a file so that a reader sees the old one or the whole new one.

A file's `Location` is on a disk or in a bucket. Both have the same methods, so no format tells them apart.
"""

import glob
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from polylogit.buckets.paths import ObjectPath
from polylogit.buckets.stores import request_pool
from polylogit.buckets.writing import Upload, check_upload, uploading
from polylogit.errors import DataError, PolylogitError

Location: TypeAlias = Path | ObjectPath
PathOrUrl: TypeAlias = str | os.PathLike[str] | ObjectPath


class FileKind(NamedTuple):
    """A kind of file, told by its first bytes and not by its name. A truncated file still counts."""

    name: str
    start: re.Pattern[bytes]


# ONNX's first field is its version, a small number. The tag of another of its fields follows.
MODEL_FILE = FileKind("an ONNX model", re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]"))
REPORT_FILE = FileKind("an HTML page", re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype )?html", re.IGNORECASE))
_START_BYTES = 256
# Some of these cannot be read. They are listed so that such a picture is refused, and not silently left out.
_PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".pgm", ".ppm", ".pbm"),
)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")


def locate(given: PathOrUrl) -> Location:
    """Turn a path or a bucket's URL into a `Location`."""
    if isinstance(given, ObjectPath):
        return given
    text = os.fspath(given)
    return ObjectPath.parse(text) if _URL.match(text) else Path(text)


def locate_input(given: PathOrUrl) -> Location:
    """Like `locate`, but a leading ~ is the home folder, since a quoted glob escapes the shell."""
    path = locate(given)
    if isinstance(path, ObjectPath):
        return path
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def selected(paths: Sequence[Location], test: Callable[[Location], bool]) -> list[Location]:
    """Keep the paths that pass a test. Those in a bucket are tested concurrently, as each takes a request."""
    remote = [path for path in paths if isinstance(path, ObjectPath)]
    results: dict[Location, bool] = {}
    if remote:
        results.update(zip(remote, request_pool().map(test, remote), strict=True))
    for path in paths:
        if not isinstance(path, ObjectPath):
            results[path] = test(path)
    return [path for path in paths if results[path]]


def files_at(given: PathOrUrl) -> Sequence[Location]:
    """List the regular files that a path, a folder or a glob stands for, in order."""
    path = locate_input(given)
    with _listing(given):
        if isinstance(path, ObjectPath):
            return path.find(_is_hidden)
        return _files_on_disk(path)


@contextmanager
def _listing(given: PathOrUrl) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {given}: {error.strerror}.", code="cannot_read") from None


def files_in_underscored_folders(given: PathOrUrl) -> list[Location]:
    """List what `files_at` omits of a folder's subfolders such as _background, but not of __MACOSX."""
    root = locate_input(given)
    with _listing(given):
        listed: list[Location] = list(root.glob("_*/**/*"))
    found: list[Location] = []
    for path in listed:
        folder, *names = path.parts[len(root.parts) :]
        if _is_hidden(folder) and not _is_hidden(folder[1:]) and not any(map(_is_hidden, names)):
            found.append(path)
    return sorted((path for path in found if path.is_file()), key=str)


def subfolder_names(given: PathOrUrl) -> list[str]:
    """List the visible folders in a folder on disk. A bucket has no folders, only objects."""
    root = locate_input(given)
    if not isinstance(root, Path) or not root.is_dir():
        return []
    with _listing(given):
        return sorted(path.name for path in root.iterdir() if path.is_dir() and not _is_hidden(path.name))


def has_picture_suffix(name: str) -> bool:
    return name.lower().endswith(_PICTURE_SUFFIXES)


def _is_hidden(name: str) -> bool:
    """Whether a name is not data, such as Spark's _SUCCESS. A camera's _DSC0001.JPG is data."""
    if name.startswith("_") and has_picture_suffix(name):
        return False
    return name.startswith((".", "_")) and "=" not in name


def _files_on_disk(path: Path) -> list[Path]:
    if path.is_dir():
        return list(_walk(path, set()))
    if path.exists():
        return [path] if path.is_file() else []
    found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
    return sorted(filter(Path.is_file, found))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder, in order. `seen` stops a link from leading to a folder twice."""
    seen.add(folder.resolve())
    with os.scandir(folder) as entries:  # which know their types, where a path must ask the disk
        visible = [entry for entry in entries if not _is_hidden(entry.name)]
    for entry in sorted(visible, key=lambda entry: os.path.normcase(entry.name)):
        path = folder / entry.name
        if entry.is_file(follow_symlinks=False) or path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)


def check_writable(
    path: PathOrUrl, inputs: Iterable[PathOrUrl | None] = (), kind: FileKind | None = None
) -> Location:
    """Refuse a destination that cannot be written, is one of the `inputs`, or is a file of another `kind`."""
    target = locate(path)
    with _writing(target):
        _check_target(target, [each for each in inputs if each], kind)
        if isinstance(target, ObjectPath):
            check_upload(target.bucket, target.key)
    return target


def _check_target(target: Location, inputs: Sequence[PathOrUrl], kind: FileKind | None) -> None:
    if target.is_dir():
        raise PolylogitError(f"cannot write {target}: it is a folder. Give a file name.", code="cannot_write")
    if isinstance(target, Path) and not target.parent.is_dir():
        raise PolylogitError(
            f"cannot write {target}: the folder {target.parent} does not exist. Create it first.",
            code="cannot_write",
        )
    if not target.is_file():
        return
    if any(_is_among(target, given) for given in inputs):
        raise PolylogitError(
            f"cannot write {target}: it is also an input. Give another name.", code="cannot_write"
        )
    if kind:
        _check_kind(target, kind)


def _is_among(target: Location, given: PathOrUrl) -> bool:
    """Whether the target is one of the files that a path, a folder or a glob stands for."""
    if type(locate(given)) is not type(target):  # one is on a disk, and the other in a bucket
        return False
    files: Sequence[Any] = files_at(given)
    return any(map(target.samefile, files))


def _check_kind(target: Location, kind: FileKind) -> None:
    with target.open("rb") as file:
        start = file.read(_START_BYTES)
    if start and not kind.start.match(start):
        raise PolylogitError(
            f"cannot write {target}: that would replace a file which is not {kind.name}. "
            "Give another name, or delete it first.",
            code="cannot_write",
        )


@contextmanager
def _writing(path: PathOrUrl) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PolylogitError(
            f"cannot write {path}: {error.strerror or error}", code="cannot_write"
        ) from error


@contextmanager
def replacing(path: PathOrUrl, kind: FileKind | None = None) -> Iterator[Path | Upload]:
    """Yield a temporary file to write, which replaces `path` if the block succeeds."""
    target = locate(path)
    with _writing(path):
        _check_target(target, (), kind)
        if isinstance(target, ObjectPath):
            with uploading(target.bucket, target.key) as upload:
                yield upload
        else:
            with _renaming(target) as temporary:
                yield temporary


@contextmanager
def _renaming(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and then rename it. It keeps the old file's permissions."""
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
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Copy the owner, the group and the mode, as far as this user and this file system allow."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
