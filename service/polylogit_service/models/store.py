"""Which model files and routing files there are on disk."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from os import stat_result
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

ROUTING_FILE = "routing.json"
# In a mirror: why each key could not be copied, as JSON. The empty key stands for them all.
FAILURES_FILE = ".failures"
UNLISTED = "*"  # as the last part of such a key: whatever a listing of that folder may have missed

# What a path raises that is simply not there: a dangling link, or a version that has no file yet.
_ABSENT = (FileNotFoundError, NotADirectoryError)


class ModelFile(NamedTuple):
    """A version's file. Two of these are equal for as long as the file is unchanged."""

    path: Path
    signature: tuple[int, ...]
    written_ns: int


@dataclass
class Listing:
    """What one scan found. A failure says nothing of whether the files under it are still there."""

    files: dict[tuple[str, str], ModelFile] = field(default_factory=dict)  # by model name and version
    routings: dict[str, Path] = field(default_factory=dict)  # by model name
    routed_ns: dict[str, int] = field(default_factory=dict)  # when each of those was written
    failures: dict[Path, str] = field(default_factory=dict)  # why each path could not be listed

    def failed_to_list(self, path: Path) -> bool:
        return any(path.is_relative_to(failed) for failed in self.failures)


class Store:
    """One model file, or a folder of NAME.onnx, NAME/VERSION/model.onnx and NAME/routing.json.

    Symbolic links are followed. `copy_of` is the URL that the folder mirrors, if it does.
    """

    def __init__(self, root: Path, copy_of: str | None = None) -> None:
        self.root = root
        self._copy_of = copy_of
        self.was_folder = False  # when it was last seen

    def address(self, path: Path) -> str:
        """Return where the user put a file, which for a mirror is its URL."""
        if self._copy_of:
            return "/".join([self._copy_of, *path.relative_to(self.root).parts])
        return str(path)

    def scan(self) -> Listing:
        """List the files. What cannot be listed is noted among the failures."""
        listing = Listing()
        if self._copy_of:
            with suppress(OSError):
                uncopied = json.loads((self.root / FAILURES_FILE).read_bytes())
                listing.failures = {self.root / key: reason for key, reason in uncopied.items()}
        try:
            entries = _visible_entries(self.root)
        except NotADirectoryError:
            self.was_folder = False
            self._add_file(listing, self.root.stem, "1", self.root)
        except OSError as error:
            # A folder that vanishes has more likely been unmounted than emptied on purpose.
            if self.was_folder or not isinstance(error, FileNotFoundError):
                listing.failures[self.root] = str(error.strerror)
        else:
            self.was_folder = True
            for entry in entries:
                if entry.suffix == ".onnx":
                    self._add_file(listing, entry.stem, "1", entry)
                else:
                    self._add_versions(listing, entry)
        return listing

    def _add_versions(self, listing: Listing, folder: Path) -> None:
        try:
            entries = _visible_entries(folder)
        except _ABSENT:
            return
        except OSError as error:
            listing.failures[folder] = str(error.strerror)
            return
        for entry in entries:
            if entry.name.isdecimal():
                self._add_file(listing, folder.name, str(int(entry.name)), entry / "model.onnx")
            elif entry.name == ROUTING_FILE:
                listing.routings[_model_name(folder.name)] = entry
                with suppress(OSError):  # reading it will tell why
                    listing.routed_ns[_model_name(folder.name)] = self._written_ns(entry.stat())

    def _add_file(self, listing: Listing, name: str, version: str, path: Path) -> None:
        try:
            status = path.stat()
        except _ABSENT:
            return
        except OSError as error:
            listing.failures[path] = str(error.strerror)
            return
        if S_ISREG(status.st_mode):
            signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            listing.files[_model_name(name), version] = ModelFile(path, signature, self._written_ns(status))

    def _written_ns(self, status: stat_result) -> int:
        """Return when a file was put there.

        That is its ctime, since `mv` and `rsync` bring an old mtime along. In a mirror, the mtime is the
        object's.
        """
        return status.st_mtime_ns if self._copy_of else status.st_ctime_ns


def _model_name(file_name: str) -> str:
    """Return a file's name as valid text, which it need not be."""
    return file_name.encode(errors="replace").decode()


def _visible_entries(folder: Path) -> list[Path]:
    """List a folder without its hidden entries.

    Those include Kubernetes' `..data`, and the temporary files of rsync and of `train`.
    """
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
