"""What ONNX's few operators on strings can be made to do, alike in every runtime."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import product

from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value

END = "\x01"  # marks the end of a cell, since the operators mishandle empty strings
MAX_TRAILING_SPACES = 63
LAST = 2**63 - 1  # as the end of a slice
_OTHER_SPACES = "\n\r\t\u00a0"  # one of each is trimmed from the very end


def with_spare(graph: GraphBuilder, cells: Value, spare: str) -> Value:
    """Add a cell, to make [N + 1], since the operators mishandle empty batches too."""
    return graph.op("Concat", cells, graph.constant([spare]), axis=0)


def without_spare(graph: GraphBuilder, values: Value) -> Value:
    return graph.op("Slice", values, [0], [-1])


def matches(graph: GraphBuilder, cells: Value, pattern: str) -> Value:
    return graph.op("RegexFullMatch", cells, pattern=pattern)


def append(graph: GraphBuilder, cells: Value, ending: str) -> Value:
    return graph.op("StringConcat", cells, graph.constant(ending))


def cut(graph: GraphBuilder, cells: Value, delimiter: str) -> tuple[Value, Value]:
    """Return what stands before each cell's first `delimiter`, and what stands after it."""
    # The spare cell has the delimiter, so that there are two pieces even where no other has.
    pieces, _ = graph.multiple(
        "StringSplit", 2, with_spare(graph, cells, f"a{delimiter}a"), delimiter=delimiter, maxsplit=1
    )
    pieces = without_spare(graph, pieces)
    return graph.op("Gather", pieces, 0, axis=1), graph.op("Gather", pieces, 1, axis=1)


def split(graph: GraphBuilder, cell: Value, delimiter: str) -> Value:
    """Split one string [1] into its pieces [P]."""
    pieces, _ = graph.multiple("StringSplit", 2, cell, delimiter=delimiter)
    return graph.op("Reshape", pieces, [-1])


def join(graph: GraphBuilder, pieces: Value, separator: str) -> Value:
    """Join pieces [P] into one string [1]. No operator does so, but joining neighbours takes log P rounds."""

    def are_several(pieces: Value) -> Value:
        return graph.op("Greater", graph.op("Size", pieces), 1)

    def in_pairs(pieces: Value) -> Value:
        firsts = graph.op("Slice", pieces, [0], [-1], [0], [2])
        seconds = graph.op("Slice", pieces, [1], [LAST], [0], [2])
        odd = graph.op("Slice", pieces, graph.op("Mul", graph.op("Shape", seconds), 2), [LAST])
        pairs = graph.op("StringConcat", append(graph, firsts, separator), seconds)
        return graph.op("Concat", pairs, odd, axis=0)

    return graph.repeat(in_pairs, pieces, are_several)


def trimmed(graph: GraphBuilder, cells: Value) -> Value:
    """Remove the spaces around each cell, and append END."""
    pieces, _ = graph.multiple("StringSplit", 2, append(graph, cells, END), maxsplit=0)
    cells = graph.op("Gather", pieces, 0, axis=1)
    runs = [" " * 2**power for power in reversed(range(MAX_TRAILING_SPACES.bit_length()))]
    for ending in [*_OTHER_SPACES, *runs]:
        pieces, counts = graph.multiple("StringSplit", 2, cells, delimiter=ending + END)
        shorter = append(graph, graph.op("Gather", pieces, 0, axis=1), END)
        cells = graph.op("Where", graph.op("Greater", counts, 1), shorter, cells)
    return cells


def lower_ascii(graph: GraphBuilder, cells: Value) -> tuple[Value, Value]:
    """Return the cells in lower case, and which of them are ASCII. No cell may be empty.

    The others become END. Runtimes differ on them, and only the locale C is on every machine.
    """
    is_ascii = matches(graph, cells, r"[\x01-\x7f]*")
    plain = graph.op("Where", is_ascii, cells, graph.constant(END))
    return graph.op("StringNormalizer", plain, case_change_action="LOWER", locale="C"), is_ascii


def usual_cases(texts: Iterable[str]) -> dict[str, str]:
    """Map the non-ASCII spellings of the texts, which `lower_ascii` leaves to a table, to their texts."""
    spellings = {}
    for text in texts:
        for cased in _cases(text):
            if not cased.isascii():
                spellings[cased] = text
                spellings[unicodedata.normalize("NFC", cased)] = text
                spellings[unicodedata.normalize("NFD", cased)] = text
    return spellings


def _cases(text: str) -> Iterator[str]:
    for unfolded in _unfolded(text):
        yield from (unfolded, unfolded.lower(), unfolded.upper(), unfolded.title(), unfolded.capitalize())


def _unfolded(text: str) -> list[str]:
    """Return the spellings that case-fold to the text. Folding writes ß as ss, and a final ς as σ."""
    first, *others = text.split("ss", 3)
    spellings = [first]
    for other in others:
        spellings = [start + letters + other for start, letters in product(spellings, ("ss", "ß"))]
    with_final_sigma = [spelling[:-1] + "ς" for spelling in spellings if spelling.endswith("σ")]
    return spellings + with_final_sigma
