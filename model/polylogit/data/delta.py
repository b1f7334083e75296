"""Delta Lake tables, whose folders still hold the files of rows that were changed or deleted."""

import json
from collections.abc import Sequence
from urllib.parse import unquote

from polylogit.data.file import File
from polylogit.errors import DataError
from polylogit.files import Location, selected

_LOG = "_delta_log"
_FIRST_COMMIT = f"{0:020}.json"
_HUDI = ".hoodie"


def current_files(files: Sequence[File]) -> list[File]:
    """Without the files that are no longer part of the table that they lie in."""
    folders = sorted({folder for file in files for folder in file.path.parents}, key=str)
    logs = [folder / name for folder in folders for name in (_HUDI, _LOG)]
    try:
        for log in selected(logs, lambda path: path.is_dir()):
            files = _current_in(log, files)
    except OSError as error:
        message = f"Cannot read the folders of {files[0].name}: {error.strerror}."
        raise DataError(message, code="cannot_read") from None
    return list(files)


def _current_in(log: Location, files: Sequence[File]) -> list[File]:
    table = log.parent
    if log.name == _HUDI:
        raise _unreadable(table, "a Hudi table")
    current = _replay(table)
    others = current - {file.path for file in files}
    if selected(list(others), lambda path: not path.is_file()):
        raise _unreadable(table, "a Delta Lake table that lacks some of its files")
    files = [file for file in files if table not in file.path.parents or file.path in current]
    if not files:
        raise DataError(f"The Delta Lake table {table.name} has no rows in those files.", code="no_rows")
    return files


def _replay(table: Location) -> set[Location]:
    """The files that the table's commits have added and not removed."""
    commits: list[Location] = list((table / _LOG).glob(f"{'[0-9]' * 20}.json"))
    commits.sort(key=str)
    if not commits or commits[0].name != _FIRST_COMMIT:
        raise _unreadable(table, "a Delta Lake table whose first commits are gone")
    current: set[Location] = set()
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
    except (ValueError, LookupError, AttributeError, TypeError):
        raise _unreadable(table, "a Delta Lake table whose log is damaged") from None
    return current


def _unreadable(table: Location, kind: str) -> DataError:
    return DataError(
        f"Cannot read {table.name}: it is {kind}. Export it to Parquet.", code="unsupported_format"
    )
