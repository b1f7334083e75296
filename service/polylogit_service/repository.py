"""Which model files there are on disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple


class ModelFile(NamedTuple):
    """Compares equal for as long as the file is unchanged."""

    path: Path
    signature: tuple[int, ...]


def scan(root: Path) -> dict[tuple[str, str], ModelFile]:
    """The files at or under `root`, by model name and version. Symbolic links are followed."""
    found = {}
    for name, version, path in _candidates(root):
        with suppress(OSError):  # a dangling link, a version that has no file yet, or one deleted just now
            status = path.stat()
            if S_ISREG(status.st_mode):
                signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                found[name.encode(errors="replace").decode(), version] = ModelFile(path, signature)
    return found


def _candidates(root: Path) -> Iterator[tuple[str, str, Path]]:
    if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises on a folder that cannot be entered)
        yield root.stem, "1", root
    for entry in _entries(root):
        if entry.suffix == ".onnx":
            yield entry.stem, "1", entry
        else:
            for folder in _entries(entry):
                if folder.name.isdecimal():
                    yield entry.name, str(int(folder.name)), folder / "model.onnx"


def _entries(folder: Path) -> list[Path]:
    """Hidden entries are left out: Kubernetes' `..data`, and the temporary files of rsync and of `train`."""
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        return []
