"""Which model files there are on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

# What a path raises that is simply not there: a dangling link, or a version that has no file yet.
_ABSENT = (FileNotFoundError, NotADirectoryError)


class ModelFile(NamedTuple):
    """Compares equal for as long as the file is unchanged."""

    path: Path
    signature: tuple[int, ...]


@dataclass
class Listing:
    """What one look found. A failure says nothing of whether the files under it are still there."""

    files: dict[tuple[str, str], ModelFile] = field(default_factory=dict)  # by model name and version
    failures: dict[Path, str] = field(default_factory=dict)  # why each path could not be looked at

    def could_not_see(self, path: Path) -> bool:
        return any(path.is_relative_to(failed) for failed in self.failures)


class Store:
    """One model file, or a folder of NAME.onnx and NAME/VERSION/model.onnx. Symbolic links are followed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._was_folder = False

    def look(self) -> Listing:
        listing = Listing()
        try:
            entries = _visible_entries(self._root)
        except NotADirectoryError:
            self._was_folder = False
            _add_file(listing, self._root.stem, "1", self._root)
        except OSError as error:
            # A folder that vanishes has more likely been unmounted than emptied on purpose.
            if self._was_folder or not isinstance(error, FileNotFoundError):
                listing.failures[self._root] = str(error.strerror)
        else:
            self._was_folder = True
            for entry in entries:
                if entry.suffix == ".onnx":
                    _add_file(listing, entry.stem, "1", entry)
                else:
                    _add_versions(listing, entry)
        return listing


def _add_versions(listing: Listing, folder: Path) -> None:
    try:
        entries = _visible_entries(folder)
    except _ABSENT:
        return
    except OSError as error:
        listing.failures[folder] = str(error.strerror)
        return
    for entry in entries:
        if entry.name.isdecimal():
            _add_file(listing, folder.name, str(int(entry.name)), entry / "model.onnx")


def _add_file(listing: Listing, name: str, version: str, path: Path) -> None:
    try:
        status = path.stat()
    except _ABSENT:
        return
    except OSError as error:
        listing.failures[path] = str(error.strerror)
        return
    if S_ISREG(status.st_mode):
        signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        listing.files[name.encode(errors="replace").decode(), version] = ModelFile(path, signature)


def _visible_entries(folder: Path) -> list[Path]:
    """Hidden entries are left out: Kubernetes' `..data`, and the temporary files of rsync and of `train`."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
