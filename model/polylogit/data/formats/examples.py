"""Files that are one row each: pictures or texts, whose class is the name of their folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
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
from polylogit.system.files import has_picture_suffix, locate

FILE = "file"  # the column of the files' names
TEXT = "text"
MAX_CHUNK_FILES = 4096
CHUNK_PIXEL_BYTES = 4 << 20  # once they are decoded

_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}  # which Windows hides
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}

FilesByPath = Sequence[tuple[str, Sequence[InputFile]]]  # each path that the user gave, with its files


class Example(NamedTuple):
    file: InputFile
    label: str | None


def open_examples(found: FilesByPath, expected: Expected) -> tuple[Content, list[InputFile]] | None:
    """None if the files are tables."""
    files = [file for _, own in found for file in own if file.path.name.lower() not in _SYSTEM_FILES]
    pictures = _pictures(files)
    chosen = pictures or _texts(files)
    if not chosen:
        return None
    examples = _labelled(found, chosen)
    if not pictures and not _are_texts_examples(examples, expected):
        return None
    origin = printable_path(found[0][0])
    schema = expected.schema
    if pictures:
        require_pillow()
        if schema and not schema.picture:
            raise DataError(
                f"The model takes no pictures, such as {chosen[0].name}.", code="unsupported_format"
            )
        column = IMAGE
        step = CHUNK_PIXEL_BYTES // schema.picture.size if schema and schema.picture else MAX_CHUNK_FILES
    else:
        column = schema.sole_field.name if schema and schema.sole_field else TEXT
        step = limits.CHUNK_BYTES * len(chosen) // (1 + sum(file.size for file in chosen))
    step = max(1, min(step, MAX_CHUNK_FILES))
    labels = {example.label for example in examples if example.label}
    if not expected.in_order:
        _refuse_splits(examples, labels, origin)
    read = _picture_files if pictures else _whole_texts
    content = Content(
        origin,
        [FILE if column != FILE else None, column, LABEL if labels and column != LABEL else None],
        [partial(_block, read, examples[at : at + step], at) for at in range(0, len(examples), step)],
        unit="",
        label=LABEL if labels and column != LABEL else None,
        is_table=not pictures,
        examples="pictures" if pictures else "texts",
        index=[FILE] if column != FILE else [],
        warnings=_left_out(files, chosen, "pictures" if pictures else ".txt files"),
    )
    return content, chosen


def _pictures(files: Sequence[InputFile]) -> list[InputFile]:
    """If they are most of the files. A picture's own notes, such as 1.xml beside 1.jpg, do not count."""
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
    texts = [file for file in files if file.path.name.lower().endswith(".txt")]
    if len(files) == 1 and files[0].spooled:
        return list(files)
    return texts if 2 * len(texts) > len(files) else []


def _are_texts_examples(examples: Sequence[Example], expected: Expected) -> bool:
    """A .txt file may as well be a table, or have a text on each line."""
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
    """A class is a folder just below the one that was given, or else one of several that were given."""
    wanted = set(map(id, chosen))
    examples = []
    for given, files in found:
        own = [file for file in files if id(file) in wanted]
        root = locate(given)
        parts = (Path(os.path.expanduser(root)).absolute() if isinstance(root, Path) else root).parts  # noqa: PTH111
        depth = len(parts)
        below = [file.path.parts[depth:] if file.path.parts[:depth] == parts else () for file in own]
        is_class = len(found) > 1 and any(len(names) == 1 for names in below)
        for file, names in zip(own, below, strict=True):
            if not names:  # a file itself, or one that a glob found
                label = file.path.parent.name
            elif is_class:
                label = parts[-1]
            else:
                label = names[0] if len(names) > 1 else ""
            examples.append((file, printable_path(label), len(names) > 1))
    has_classes = any(is_below for *_, is_below in examples) or len({label for _, label, _ in examples}) > 1
    return [Example(file, label if has_classes and label else None) for file, label, _ in examples]


def _refuse_splits(examples: Sequence[Example], labels: set[str], origin: str) -> None:
    """Data sets often come as train/cat/, test/cat/ and so on."""
    if not labels or not {label.lower() for label in labels} <= _SPLITS:
        return
    if any(
        printable_path(example.file.path.parent.name) != example.label
        for example in examples
        if example.label
    ):
        inner = f"{origin.rstrip('/')}/{max(labels, key=lambda label: label.lower().startswith('train'))}"
        raise DataError(
            f"The folders {listed(sorted(labels))} in {origin} are parts of a data set, and not classes. "
            f"Give the one that holds a folder for each class, such as {quoted(inner)}.",
            code="ambiguous_label",
        )


def _left_out(files: Sequence[InputFile], chosen: Sequence[InputFile], kind: str) -> list[PolylogitWarning]:
    wanted = set(map(id, chosen))
    others = [file.name for file in files if id(file) not in wanted]
    if not others:
        return []
    return [PolylogitWarning(f"Only the {kind} are read, and not {listed(others, 3)}.", code="other_files")]


def _block(
    read: Callable[[list[InputFile]], pa.Array], examples: Sequence[Example], start: int
) -> Iterator[ArrowBlock]:
    files = [example.file for example in examples]
    names = [file.name for file in files]
    labels = pa.array([example.label for example in examples], pa.string())
    places = range(start + 1, start + len(examples) + 1)
    yield ArrowBlock([pa.array(names, pa.string()), read(files), labels], places, np.array(names, object))


def _picture_files(files: list[InputFile]) -> pa.Array:
    """Only their paths, so that a picture is read where it is decoded, and no file is held."""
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
