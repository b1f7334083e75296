"""Files that are one row each: pictures or texts, whose class is the name of their folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polylogit.data import limits
from polylogit.data.arrow_cells import PICTURE_FILES
from polylogit.data.formats import LABEL, ArrowBlock, Content, Expected, libsvm
from polylogit.data.input_file import InputFile, printable_path
from polylogit.errors import DataError, PolylogitWarning, listed, quoted
from polylogit.schema.fields import TextField
from polylogit.schema.picture_field import IMAGE
from polylogit.schema.picture_files import format_of, require_pillow
from polylogit.schema.schema import Schema
from polylogit.system.files import (
    files_in_underscored_folders,
    has_picture_suffix,
    locate_input,
    subfolder_names,
)

FILE = "file"  # the column of the files' names
TEXT = "text"
MAX_CHUNK_FILES = 4096
CHUNK_PIXEL_BYTES = 4 << 20  # once they are decoded

_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}  # which Windows hides

_THUMBNAIL_FOLDER = "@eaDir"  # which a Synology drive keeps beside every picture
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}

FilesByPath = Sequence[tuple[str, Sequence[InputFile]]]  # each path that the user gave, with its files


class Example(NamedTuple):
    file: InputFile
    label: str | None


def open_examples(found: FilesByPath, expected: Expected) -> tuple[Content, list[InputFile]] | None:
    """Open files that are one row each, and return their content and the files. Tables give None."""
    files = []
    for _, own in found:
        files += [file for file in own if not _is_system_file(file)]
    pictures = _pictures(files)
    chosen = pictures or _texts(files)
    if not chosen:
        return None
    found, more = _with_underscored_classes(found, has_picture_suffix if pictures else _has_text_suffix)
    chosen = chosen + more
    examples = _labelled(found, chosen)
    if not pictures and not _are_texts_examples(examples, expected):
        return None

    schema = expected.schema
    if pictures:
        column = IMAGE
        step = _pictures_per_chunk(pictures, schema)
        read = _picture_files
    else:
        column = schema.sole_field.name if schema and schema.sole_field else TEXT
        step = limits.CHUNK_BYTES * len(chosen) // (1 + sum(file.size for file in chosen))
        read = _whole_texts
    step = max(1, min(step, MAX_CHUNK_FILES))

    origin = printable_path(found[0][0])
    labels = {example.label for example in examples if example.label}
    warnings = _left_out(files, chosen, "pictures" if pictures else ".txt files")
    if not expected.in_order:
        _refuse_splits(examples, labels, origin)
        if schema is None and chosen[0].options.on is None:  # the folders are all the labels to train on
            _refuse_outer_folder(examples, labels, origin)
            if labels:
                warnings += _loose_files(examples) + _empty_classes(found, labels)
    # A model's own column may have the name of one of the other two, which is then dropped.
    file_column = None if column == FILE else FILE
    label_column = LABEL if labels and column != LABEL else None
    starts = range(0, len(examples), step)
    content = Content(
        origin,
        names=[file_column, column, label_column],
        parts=[partial(_block, read, examples[start : start + step], start) for start in starts],
        unit="",
        label=label_column,
        is_table=not pictures,
        examples="pictures" if pictures else "texts",
        index=[file_column] if file_column else [],
        warnings=warnings,
    )
    return content, chosen


def _with_underscored_classes(
    found: FilesByPath, is_example: Callable[[str], bool]
) -> tuple[FilesByPath, list[InputFile]]:
    """Add the examples in folders such as _background, which among tables would be hidden."""
    extended = []
    added = []
    for given, files in found:
        more = []
        if len(files) > 1:
            for path in files_in_underscored_folders(given):
                if is_example(path.name):
                    more.append(InputFile(path.absolute(), printable_path(str(path)), files[0].options))
        more = [file for file in more if not _is_system_file(file)]
        extended.append((given, [*files, *more]))
        added += more
    return extended, added


def _has_text_suffix(name: str) -> bool:
    return name.lower().endswith(".txt")


def _is_system_file(file: InputFile) -> bool:
    return file.path.name.lower() in _SYSTEM_FILES or _THUMBNAIL_FOLDER in file.path.parts


def _pictures_per_chunk(pictures: Sequence[InputFile], schema: Schema | None) -> int:
    require_pillow()
    if schema is None:
        return MAX_CHUNK_FILES
    if not schema.picture:
        raise DataError(
            f"The model takes no pictures, such as {pictures[0].name}.", code="unsupported_format"
        )
    return CHUNK_PIXEL_BYTES // schema.picture.size


def _pictures(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the pictures, if they are most of the files. Notes such as 1.xml beside 1.jpg do not count."""
    bare = [file for file in files if "." not in file.path.name]
    pictures = [file for file in files if has_picture_suffix(file.path.name)]
    if 2 * len(bare) > len(files) and format_of(bare[0].start()):
        pictures = [file for file in files if has_picture_suffix(file.path.name) or "." not in file.path.name]
    if not pictures or 2 * len(pictures) > len(files):
        return pictures
    stems = {file.name.rpartition(".")[0] for file in pictures}
    others = [file for file in files if file.name.rpartition(".")[0] not in stems]
    return pictures if len(pictures) > len(others) else []


def _texts(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the .txt files, if they are most of the files. A pipe has no name, and counts as one."""
    texts = [file for file in files if _has_text_suffix(file.path.name)]
    if len(files) == 1 and files[0].spooled:
        return list(files)
    return texts if 2 * len(texts) > len(files) else []


def _are_texts_examples(examples: Sequence[Example], expected: Expected) -> bool:
    """Return whether each .txt file is one text. It may as well be a table, or have a text on each line."""
    first = examples[0].file
    if first.options.delimiter is not None or first.options.header is not None:
        return False
    labels = {example.label for example in examples if example.label}
    if schema := expected.schema:
        if not isinstance(schema.sole_field, TextField):
            return False
        return schema.training.whole_files or (bool(labels) and all(map(schema.is_class, labels)))
    names_labels = expected.names or expected.in_order or first.options.on is not None
    if names_labels or len(labels) < 2 or any("=" in label for label in labels):
        return False
    return not libsvm.recognises(first.head())


def _labelled(found: FilesByPath, chosen: Sequence[InputFile]) -> list[Example]:
    """Label the files. A class is a folder just below the one that was given, or one of several given."""
    wanted = set(map(id, chosen))
    labelled = []
    has_subfolders = False
    for given, files in found:
        own = [file for file in files if id(file) in wanted]
        root = locate_input(given).absolute().parts
        below = [_parts_below(root, file) for file in own]
        is_root_a_class = len(found) > 1 and any(len(names) == 1 for names in below)
        for file, names in zip(own, below, strict=True):
            if not names:  # a file itself, or one that a glob found
                label = file.path.parent.name
            elif is_root_a_class:
                label = root[-1]
            else:
                label = names[0] if len(names) > 1 else ""
            labelled.append((file, printable_path(label)))
            if len(names) > 1:
                has_subfolders = True
    if not has_subfolders and len({label for _, label in labelled}) < 2:
        return [Example(file, None) for file, _ in labelled]
    return [Example(file, label or None) for file, label in labelled]


def _parts_below(root: tuple[str, ...], file: InputFile) -> tuple[str, ...]:
    parts = file.path.parts
    return parts[len(root) :] if parts[: len(root)] == root else ()


def _refuse_splits(examples: Sequence[Example], labels: set[str], origin: str) -> None:
    """Refuse a data set that comes as train/cat/, test/cat/ and so on, whose top folders are no classes."""
    if not labels or not {label.lower() for label in labels} <= _SPLITS:
        return
    labelled = [example for example in examples if example.label]
    if any(printable_path(file.path.parent.name) != label for file, label in labelled):
        training_split = max(labels, key=lambda label: label.lower().startswith("train"))
        inner = f"{origin.rstrip('/')}/{training_split}"
        raise DataError(
            f"The folders {listed(sorted(labels))} in {origin} are parts of a data set, and not classes. "
            f"Give the one that holds a folder for each class, such as {quoted(inner)}.",
            code="ambiguous_label",
        )


def _refuse_outer_folder(examples: Sequence[Example], labels: set[str], origin: str) -> None:
    """Refuse a folder whose only class holds several folders, as unpacking an archive often leaves it."""
    if len(labels) != 1:
        return
    [label] = labels
    folders = {printable_path(example.file.path.parent.name) for example in examples if example.label}
    if len(folders - {label}) > 1:
        inner = f"{origin.rstrip('/')}/{label}"
        raise DataError(
            f"{origin} has only one class, the folder {quoted(label)}. "
            f"If the folders inside that are the classes, give {quoted(inner)}.",
            code="one_class",
        )


def _left_out(files: Sequence[InputFile], chosen: Sequence[InputFile], kind: str) -> list[PolylogitWarning]:
    wanted = set(map(id, chosen))
    others = [file.name for file in files if id(file) not in wanted]
    if not others:
        return []
    return [PolylogitWarning(f"Only the {kind} are read, and not {listed(others, 3)}.", code="other_files")]


def _loose_files(examples: Sequence[Example]) -> list[PolylogitWarning]:
    names = [example.file.name for example in examples if example.label is None]
    if not names:
        return []
    return [PolylogitWarning(f"No class's folder holds {listed(names, 3)}.", code="other_files")]


def _empty_classes(found: FilesByPath, labels: set[str]) -> list[PolylogitWarning]:
    """Warn of subfolders that have no example. A copy that was cut short leaves them so."""
    if len(found) > 1:
        return []
    [(given, _)] = found
    folders = [printable_path(name) for name in subfolder_names(given) if name != _THUMBNAIL_FOLDER]
    empty = [name for name in folders if name not in labels]
    if not empty:
        return []
    message = f"There are no examples in {listed(empty, 3)}, so the model has no such class."
    return [PolylogitWarning(message, code="empty_class")]


def _block(
    read: Callable[[list[InputFile]], pa.Array], examples: Sequence[Example], start: int
) -> Iterator[ArrowBlock]:
    files = [example.file for example in examples]
    names = [file.name for file in files]
    labels = pa.array([example.label for example in examples], pa.string())
    positions = range(start + 1, start + len(examples) + 1)
    yield ArrowBlock([pa.array(names, pa.string()), read(files), labels], positions, np.array(names, object))


def _picture_files(files: list[InputFile]) -> pa.Array:
    """Return only the paths, so that a picture is read where it is decoded, and no file is held."""
    paths = pa.array([os.fsencode(str(file.path)) for file in files], pa.binary())
    return pa.StructArray.from_arrays([paths], fields=list(PICTURE_FILES))


def _whole_texts(files: list[InputFile]) -> pa.Array:
    texts = []
    for file in files:
        with file.text() as stream:
            texts.append(stream.read(limits.MAX_CELL_BYTES + 1))
        if len(texts[-1]) > limits.MAX_CELL_BYTES:
            raise limits.too_long(file.name, "text")
        if "\0" in texts[-1].strip("\0"):
            raise file.not_text()
    return pa.array(texts, pa.string())
