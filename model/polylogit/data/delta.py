"""Delta Lake tables, whose folders still hold the files of rows that were changed or deleted."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from polylogit.data.file import File
from polylogit.errors import DataError

_LOG = "_delta_log"
_FIRST_COMMIT = f"{0:020}.json"
_HUDI = ".hoodie"


def current_files(files: Sequence[File]) -> list[File]:
    """Without the files that are no longer part of the table that they lie in."""
    folders = {folder for file in files for folder in file.path.parents}
    for folder in sorted(folders):
        if (folder / _HUDI).is_dir():
            raise _unreadable(folder, "a Hudi table")
        if (folder / _LOG).is_dir():
            current = _replay(folder)
            files = [file for file in files if folder not in file.path.parents or file.path in current]
            if not files:
                raise DataError(
                    f"The Delta Lake table {folder.name} has no rows in those files.", code="no_rows"
                )
    return list(files)


def _replay(table: Path) -> set[Path]:
    """The files that the table's commits have added and not removed."""
    commits = sorted((table / _LOG).glob(f"{'[0-9]' * 20}.json"))
    if not commits or commits[0].name != _FIRST_COMMIT:
        raise _unreadable(table, "a Delta Lake table whose first commits are gone")
    current: set[Path] = set()
    try:
        for commit in commits:
            for action in map(json.loads, filter(bytes.strip, commit.read_bytes().splitlines())):
                added = action.get("add") or {}
                settings = (action.get("metaData") or {}).get("configuration") or {}
                if added.get("deletionVector") or settings.get("delta.columnMapping.mode", "none") != "none":
                    raise _unreadable(table, "a Delta Lake table with deletion vectors or mapped columns")
                if removed := action.get("remove"):
                    current.discard(table / unquote(removed["path"]))
                if added:
                    current.add(table / unquote(added["path"]))
    except DataError:
        raise
    except (OSError, ValueError, LookupError, AttributeError, TypeError):
        raise _unreadable(table, "a Delta Lake table whose log is damaged") from None
    if not all(path.is_file() for path in current):
        raise _unreadable(table, "a Delta Lake table that lacks some of its files")
    return current


def _unreadable(table: Path, kind: str) -> DataError:
    return DataError(
        f"Cannot read {table.name}: it is {kind}. Export it to Parquet.", code="unsupported_format"
    )
