"""What the folders of an input's files say."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

from polylogit.data.formats import Content
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, MessagePart, Option, PolylogitWarning, listed
from polylogit.system.files import Location, selected

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(
    files: Sequence[InputFile], contents: Sequence[Content], hint: Sequence[str]
) -> list[Content]:
    """A folder named `site=north` stands for a column, as Spark, Hive and Arrow write a table.

    Any folder may have such a name, so it counts only where files differ in it or the caller expects it.
    """
    found = list(map(_partitions, files))
    keys = dict.fromkeys(key for each in found for key in each if key not in contents[0].names)
    columns = [key for key in keys if key in hint or len({each.get(key) for each in found}) > 1]
    return [
        replace(content, constants={key: each.get(key) for key in columns})
        for content, each in zip(contents, found, strict=True)
    ]


def _partitions(file: InputFile) -> dict[str, str | None]:
    parts = (folder.partition("=") for folder in PurePath(file.name).parent.parts)
    return {
        unquote(key): None if value == _NO_VALUE else unquote(value).strip()
        for key, sign, value in parts
        if key and sign
    }


def class_folder_advice(files: Sequence[InputFile]) -> list[MessagePart]:
    """For files that cannot be read as one table: a sentence, if they lie in what may be classes' folders."""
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
    """A subfolder beside the data may hold an old copy of it."""
    folders = {file.path.parent for file in files}
    nested = [file.name for file in files if not folders.isdisjoint(file.path.parent.parents)]
    if not nested:
        return []
    return [PolylogitWarning(f"Files in subfolders are read too: {listed(nested, 3)}.", code="subfolders")]


# Delta Lake tables, whose folders still hold the files of rows that were changed or deleted.

_LOG = "_delta_log"
_FIRST_COMMIT = f"{0:020}.json"
_HUDI = ".hoodie"


def current_files(files: Sequence[InputFile]) -> list[InputFile]:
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
