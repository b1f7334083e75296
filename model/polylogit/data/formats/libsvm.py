"""LIBSVM text: `label index:value index:value ...`. Labels stay text, and indices stay as written."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import limits
from polylogit.data.formats import LABEL, ArrowBlock, Content
from polylogit.data.formats.text_blocks import TextBlock, TextPart
from polylogit.data.input_file import InputFile
from polylogit.errors import DataError, quoted
from polylogit.values.numerals import PLAIN_NUMBER
from polylogit.values.table import Array

_PAIR = rf"[0-9]{{1,18}}:{PLAIN_NUMBER}"
_LABEL = r"[^\s:,;|]+"
_START = re.compile(rf"\s*(?:{_LABEL}\s+)?(?:qid:\d+\s+)?{_PAIR}(?:\s|$)")


def recognises(head: list[str]) -> bool:
    """Return whether most lines start with a label and a pair, and the first line is no header."""
    lines = [line for line in head[:100] if line.strip() and not line.startswith("#")]
    rows = [line for line in lines if not re.fullmatch(rf"\s*{PLAIN_NUMBER}\s*", line)]  # not all zeros
    starts = [bool(_START.match(line)) for line in rows]
    return bool(starts) and starts[0] and 2 * sum(starts) >= len(starts)


def open_file(file: InputFile) -> Content:
    parts = [TextPart(file, limits.CHUNK_BYTES // 2, partial(_blocks, file))]
    names = [LABEL, "features"]
    return Content(file.name, names, parts, header_rows=0, unit="line", label=LABEL, is_table=False)


def _blocks(file: InputFile, text_block: TextBlock) -> Iterator[ArrowBlock]:
    lines = pa.array(text_block.lines())
    rows = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, r"#.*|\sqid:\d+", ""))
    filled = np.flatnonzero(pc.binary_length(rows))
    if len(filled):
        yield _block(file, rows.take(filled), text_block.first_line + filled)


def _block(file: InputFile, rows: pa.Array, positions: Array) -> ArrowBlock:
    words = pc.utf8_split_whitespace(rows)
    starts = np.asarray(words.offsets)
    tokens = words.values
    firsts = tokens.take(starts[:-1])
    labelled = ~np.asarray(pc.match_substring(firsts, ":"))
    is_pair = np.ones(len(tokens), bool)
    is_pair[starts[:-1][labelled]] = False
    pairs = tokens.filter(is_pair)
    indptr = starts - np.cumsum(np.insert(labelled, 0, False))
    row_of = np.repeat(np.arange(len(rows)), np.diff(indptr))

    def refuse(faults: Array, problem: str) -> None:
        if len(faults):
            pair = quoted(pairs[faults[0]].as_py())
            line = positions[row_of[faults[0]]]
            raise DataError(f"{file.name}, line {line}: {pair} {problem}.")

    wrong = ~np.asarray(pc.match_substring_regex(pairs, f"^{_PAIR}$"))
    refuse(np.flatnonzero(wrong), "is not index:value, with a whole number and a number")
    halves = pc.split_pattern(pairs, ":")
    indices = np.asarray(pc.list_element(halves, 0).cast(pa.int64()))
    values = np.asarray(pc.list_element(halves, 1).cast(pa.float64()))
    refuse(np.flatnonzero(np.isinf(values)), "is too large")
    same_row = np.diff(row_of) == 0
    if (same_row & (np.diff(indices) <= 0)).any():
        order = np.lexsort((indices, row_of))
        indices = indices[order]
        values = values[order]
        refuse(order[1:][same_row & (np.diff(indices) == 0)], "repeats an index")
    features = pa.MapArray.from_arrays(indptr.astype(np.int32), indices, values)
    return ArrowBlock([pc.if_else(labelled, firsts, None), features], positions)
