"""Temporary folders that do not pile up when a server is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "polylogit-scratch-"


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Make a private folder, which stays locked for as long as this process or a fork of it lives.

    Any folder beside it that is not locked was left by a killed server, and is removed.
    """
    # It gets its real name only once it is locked, or another server could take it for abandoned.
    hidden = Path(tempfile.mkdtemp(prefix=".", dir=parent))
    with _opened(hidden) as descriptor:
        with suppress(OSError):  # where there are no locks, no folder is taken for abandoned either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        folder = hidden.rename(hidden.with_name(_PREFIX + hidden.name[1:]))
        try:
            _remove_abandoned(folder.parent)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _opened(folder) as descriptor:
            if os.fstat(descriptor).st_uid == os.getuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
