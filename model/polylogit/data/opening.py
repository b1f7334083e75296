"""From what the user gave to the content of each file or table in it."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polylogit.data import folders, unsupported
from polylogit.data.formats import (
    Content,
    Expected,
    arrays,
    arrow,
    delimited,
    examples,
    json_array,
    jsonl,
    libsvm,
    log_table,
    parquet,
    workbook,
)
from polylogit.data.input_file import InputFile, find_files
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, quoted
from polylogit.rows import Backend
from polylogit.system.files import has_picture_suffix


def open_contents(
    data: Any, options: ReadOptions, expected: Expected, backend: Backend | None = None
) -> tuple[list[Content], list[InputFile]]:
    """The contents, all with the same columns, and the file of each if they are files."""
    if isinstance(data, np.ndarray):
        return [arrays.for_model(arrays.open_array(np.asarray(data)), expected.schema)], []
    if hasattr(data, "to_frame"):  # a series
        data = data.to_frame()
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc"):
        return [arrow.open_frame(data)], []
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(f"Expected a path, a list of paths, a data frame or an array, not {quoted(data)}.")
    by_path = [(os.fspath(path), find_files(path, options)) for path in paths]
    if opened := examples.open_examples(by_path, expected):
        return [opened[0]], opened[1]
    found = folders.current_files(
        [file for _, files in by_path for file in files if not _is_hidden_picture(file)]
    )
    if backend and backend.remote and all(file.is_remote for file in found):
        # JSON and a log are read to their end to find the columns, and small objects are fetched whole.
        return backend.each(partial(_open_found, expected), [found])[0]
    return _open_found(expected, found)


def _is_hidden_picture(file: InputFile) -> bool:
    """Beside tables, a name such as _plot.png is hidden as any other is."""
    return file.path.name.startswith("_") and has_picture_suffix(file.path.name)


def _open_found(expected: Expected, found: list[InputFile]) -> tuple[list[Content], list[InputFile]]:
    files = [file for file in found if not _is_empty(file)] or found[:1]
    return open_files(files, expected), files


def open_files(files: list[InputFile], expected: Expected) -> list[Content]:
    if log_table.holds_log(files):
        return log_table.open_files(files, expected.schema)
    try:
        first = _open_file(files[0], expected)
        names = [name for name in first.names if name is not None]
        like_first = replace(expected, names=names)
        others = [_aligned(_open_file(file, like_first), first) for file in files[1:]]
    except DataError as error:
        raise DataError(*error.parts, *folders.class_folder_advice(files), code=error.code) from None
    first = replace(first, warnings=[*first.warnings, *folders.subfolder_warnings(files)])
    return folders.with_partitions(files, [first, *others], expected.names)


def _is_empty(file: InputFile) -> bool:
    """As Spark writes a part that has no rows."""
    start = file.start()
    if start.startswith(parquet.MAGIC) and len(start) < unsupported.START_BYTES:
        return not parquet.open_file(file).parts
    return len(start) < unsupported.START_BYTES and start.strip() in (b"", b"[]")


def _open_file(file: InputFile, expected: Expected) -> Content:
    """The format is told from the content, since names such as `dna.scale.t` and pipes say nothing."""
    magic = file.start()
    if magic.startswith(parquet.MAGIC):
        return parquet.open_file(file)
    if magic.startswith(arrow.FEATHER_MAGIC):
        return arrow.open_feather(file)
    if magic.startswith(arrays.MAGIC):
        return arrays.for_model(arrays.open_file(file), expected.schema)
    if magic.startswith(workbook.MAGIC):
        return workbook.open_file(file, expected)
    if file.options.delimiter is not None:
        return delimited.open_file(file, file.head(), expected)
    with file.text() as text:
        start = text.read(unsupported.START_BYTES)
    unsupported.refuse_foreign_text(file.name, start)
    if json_array.recognises(start):
        return json_array.open_file(file, expected.names)
    head = file.head()
    if jsonl.recognises(head):
        return jsonl.open_file(file, expected.names)
    if libsvm.recognises(head):
        return libsvm.open_file(file)
    return delimited.open_file(file, head, expected)


def _aligned(content: Content, first: Content) -> Content:
    """A later file under the first one's names: in any order or case, or by position if it has none."""
    names = [name for name in first.names if name is not None]
    if not content.named and len(content.names) == len(names):
        return replace(content, names=names)
    spelling = {name.casefold(): name for name in names} | {name: name for name in names}
    own = [name and spelling.get(name, spelling.get(name.casefold(), name)) for name in content.names]
    if odd := {name for name in own if name is not None} ^ set(names):
        raise DataError(
            f"{content.origin} and {first.origin} must have the same columns, "
            f"but only one of them has {quoted(sorted(odd))}."
        )
    return replace(content, names=own)
