"""Finds the files of an input, detects each one's format, and opens it as a `Content`."""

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
    json_files,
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
    """Return the contents, all with the same columns, and the file of each if they are files."""
    if isinstance(data, np.ndarray):
        content = arrays.open_array(np.asarray(data))
        return [arrays.for_model(content, expected.schema)], []
    if hasattr(data, "to_frame"):  # a series
        data = data.to_frame()
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc"):
        return [arrow.open_frame(data)], []
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(f"Expected a path, a list of paths, a data frame or an array, not {quoted(data)}.")
    by_path = [(os.fspath(path), find_files(path, options)) for path in paths]
    if opened := examples.open_examples(by_path, expected):
        content, example_files = opened
        return [content], example_files
    found = []
    for _, files in by_path:
        found += [file for file in files if not _is_hidden_picture(file)]
    found = folders.current_files(found)
    if backend and backend.remote and all(file.is_remote for file in found):
        # JSON and a log are read to their end to find the columns, and small objects are fetched whole.
        return backend.map(partial(_open_found, expected), [found])[0]
    return _open_found(expected, found)


def _is_hidden_picture(file: InputFile) -> bool:
    """Return whether this is a picture such as _plot.png, which beside tables is hidden like any other."""
    return file.path.name.startswith("_") and has_picture_suffix(file.path.name)


def _open_found(expected: Expected, found: list[InputFile]) -> tuple[list[Content], list[InputFile]]:
    files = [file for file in found if not _is_empty(file)]
    if not files:  # one is opened all the same, so that its format can say what is wrong
        files = found[:1]
    return open_files(files, expected), files


def open_files(files: list[InputFile], expected: Expected) -> list[Content]:
    if log_table.holds_log(files):
        return log_table.open_files(files, expected.schema)
    try:
        first = _open_file(files[0], expected)
        like_first = replace(expected, names=first.kept_names)
        others = [_aligned(_open_file(file, like_first), first) for file in files[1:]]
    except DataError as error:
        raise DataError(*error.parts, *folders.class_folder_advice(files), code=error.code) from None
    first = replace(first, warnings=[*first.warnings, *folders.subfolder_warnings(files)])
    return folders.with_partitions(files, [first, *others], expected.names)


def _is_empty(file: InputFile) -> bool:
    """Return whether the file has no rows, as some of the parts that Spark writes do not."""
    start = file.start()
    if start.startswith(parquet.MAGIC) and len(start) < unsupported.START_BYTES:
        return not parquet.open_file(file).parts
    return len(start) < unsupported.START_BYTES and start.strip() in (b"", b"[]")


def _open_file(file: InputFile, expected: Expected) -> Content:
    """Detect the format from the content, since pipes and names such as `dna.scale.t` say nothing."""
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
    if json_files.is_array(start):
        return json_files.open_array(file, expected.names)
    head = file.head()
    if json_files.is_lines(head):
        return json_files.open_lines(file, expected.names)
    if libsvm.recognises(head):
        return libsvm.open_file(file)
    return delimited.open_file(file, head, expected)


def _aligned(content: Content, first: Content) -> Content:
    """Give a later file the first one's names. They match in any order or case, or else by position."""
    names = first.kept_names
    if not content.named and len(content.names) == len(names):
        return replace(content, names=names)
    spelling = {name.casefold(): name for name in names} | {name: name for name in names}
    own: list[str | None] = []
    for name in content.names:
        if name and name not in spelling:
            name = spelling.get(name.casefold(), name)
        elif name:
            name = spelling[name]
        own.append(name)
    if unmatched := {name for name in own if name is not None} ^ set(names):
        raise DataError(
            f"{content.origin} and {first.origin} must have the same columns, "
            f"but only one of them has {quoted(sorted(unmatched))}."
        )
    return replace(content, names=own)
