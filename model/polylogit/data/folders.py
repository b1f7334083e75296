"""What the folders of an input say: partition columns, and which files a Delta Lake table still has."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from polylogit.data.formats import Content
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, MessagePart, Option, PolylogitWarning, listed
from polylogit.system.files import Location, selected

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


_DELTA_LOG = "_delta_log"
_FIRST_COMMIT = f"{0:020}.json"
_HUDI = ".hoodie"


def with_partitions(
    files: Sequence[InputFile], contents: Sequence[Content], expected_names: Sequence[str]
) -> list[Content]:
    """Add a column for folders named like `site=north`, as Spark, Hive and Arrow write a table.

    Any folder may have such a name, so it counts only where files differ in it or the caller expects it.
    """
    values_by_file = [_partition_values(file) for file in files]
    columns = []
    for key in dict.fromkeys(chain.from_iterable(values_by_file)):
        differs = len({values.get(key) for values in values_by_file}) > 1
        if key not in contents[0].names and (key in expected_names or differs):
            columns.append(key)
    partitioned = []
    for content, values in zip(contents, values_by_file, strict=True):
        partitioned.append(replace(content, constants={key: values.get(key) for key in columns}))
    return partitioned


def _partition_values(file: InputFile) -> dict[str, str | None]:
    values = {}
    for folder in PurePath(file.name).parent.parts:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value == _NO_VALUE else unquote(value).strip()
    return values


def class_folder_advice(files: Sequence[InputFile]) -> list[MessagePart]:
    """Return advice for files that cannot be read as one table, if their folders may be classes."""
    folders = sorted({file.path.parent.name for file in files})
    are_siblings = len({file.path.parent.parent for file in files}) == 1
    if len(folders) < 2 or not are_siblings or any("=" in folder for folder in folders):
        return []
    return [
        f" If the folders {listed(folders, 3)} are classes, with one text in each .txt file, leave out ",
        Option("label"),
        ".",
    ]


def subfolder_warnings(files: Sequence[InputFile]) -> list[PolylogitWarning]:
    """Warn of a subfolder beside the data, since it may hold an old copy of it."""
    folders = {file.path.parent for file in files}
    nested = [file.name for file in files if not folders.isdisjoint(file.path.parent.parents)]
    if not nested:
        return []
    return [PolylogitWarning(f"Files in subfolders are read too: {listed(nested, 3)}.", code="subfolders")]


def current_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Drop the files that are no longer part of the Delta Lake table that they lie in.

    Such a table's folder still holds the files of rows that were changed or deleted.
    """
    folders: set[Location] = set()
    for file in files:
        folders.update(file.path.parents)
    logs = []
    for folder in sorted(folders, key=str):
        logs += [folder / _HUDI, folder / _DELTA_LOG]
    try:
        for log in selected(logs, lambda path: path.is_dir()):
            files = _current_in(log, files)
    except OSError as error:
        message = f"Cannot read the folders of {files[0].name}: {error.strerror}."
        raise DataError(message, code="cannot_read") from None
    return list(files)


def _current_in(log: Location, files: Sequence[InputFile]) -> list[InputFile]:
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
    """Return the files that the table's commits have added and not removed."""
    commits: list[Location] = list((table / _DELTA_LOG).glob(f"{'[0-9]' * 20}.json"))
    commits.sort(key=str)
    if not commits or commits[0].name != _FIRST_COMMIT:
        raise _unreadable(table, "a Delta Lake table whose first commits are gone")
    current: set[Location] = set()
    try:
        for commit in commits:
            for line in commit.read_bytes().splitlines():
                if line.strip():
                    _apply_action(json.loads(line), table, current)
    except DataError:
        raise
    except (ValueError, LookupError, AttributeError, TypeError):
        raise _unreadable(table, "a Delta Lake table whose log is damaged") from None
    return current


def _apply_action(action: dict[str, Any], table: Location, current: set[Location]) -> None:
    added = action.get("add") or {}
    metadata = action.get("metaData") or {}
    settings = metadata.get("configuration") or {}
    if added.get("deletionVector") or settings.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable(table, "a Delta Lake table with deletion vectors or mapped columns")
    if removed := action.get("remove"):
        current.discard(table / unquote(removed["path"]))
    if added:
        current.add(table / unquote(added["path"]))


def _unreadable(table: Location, kind: str) -> DataError:
    return DataError(
        f"Cannot read {table.name}: it is {kind}. Export it to Parquet.", code="unsupported_format"
    )
