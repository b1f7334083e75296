"""What the folders of an input's files say."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote

from polylogit.data.file import File
from polylogit.data.formats import Content
from polylogit.errors import Option, Part, PolylogitWarning, listed

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(files: Sequence[File], contents: Sequence[Content], hint: Sequence[str]) -> list[Content]:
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


def _partitions(file: File) -> dict[str, str | None]:
    parts = (folder.partition("=") for folder in PurePath(file.name).parent.parts)
    return {
        unquote(key): None if value == _NO_VALUE else unquote(value).strip()
        for key, sign, value in parts
        if key and sign
    }


def class_folder_advice(files: Sequence[File]) -> list[Part]:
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


def subfolder_warnings(files: Sequence[File]) -> list[PolylogitWarning]:
    """A subfolder beside the data may hold an old copy of it."""
    folders = {file.path.parent for file in files}
    nested = [file.name for file in files if not folders.isdisjoint(file.path.parent.parents)]
    if not nested:
        return []
    return [PolylogitWarning(f"Files in subfolders are read too: {listed(nested, 3)}.", code="subfolders")]
