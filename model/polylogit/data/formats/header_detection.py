"""Finds what stands above a table's data: titles, comments, the header, and further header rows.

A row is judged by comparing each of its cells with the cells below it. A date counts as a number here.
"""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile

from polylogit.data.formats import Expected, column_names
from polylogit.data.formats.table_layout import TableLayout, TextRow
from polylogit.data.limits import check_width
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, Excerpt, Option, PolylogitWarning, listed
from polylogit.schema import layout
from polylogit.schema.names import numbered
from polylogit.values.missing import Missing
from polylogit.values.numerals import looks_like_value

COMMENTS = ("#", "//")
_MAX_FURTHER_ROWS = 3
MAX_TITLE_ROWS = 10
_PROSE_WORDS = 3
_ROUGH_NUMBER = re.compile(r"\W*[0-9.,]+\W*")  # such as <0.5 or 6+


def detect_layout(
    head: dict[int, TextRow], origin: str, unit: str, options: ReadOptions, expected: Expected
) -> TableLayout:
    """Detect a table's layout from its first rows, which are given by the number of their line or row."""
    check_width(max(map(len, head.values()), default=0), origin)
    return _LayoutDetector(head, origin, unit, options, expected).detect()


class _LayoutDetector:
    """Holds the first rows that are not blank. An index counts these, and a position is a line or row."""

    def __init__(
        self, head: dict[int, TextRow], origin: str, unit: str, options: ReadOptions, expected: Expected
    ) -> None:
        self._origin = origin
        self._unit = unit
        self._options = options
        self._expected = expected
        self._skipped = options.skip_rows or 0
        self._rows: list[TextRow] = []
        self._positions: list[int] = []
        for position, row in head.items():
            trimmed = [cell.strip() for cell in row]
            if position > self._skipped and any(trimmed):
                self._rows.append(trimmed)
                self._positions.append(position)
        if not self._rows:
            raise DataError(f"{origin} is empty.", code="no_rows")
        uncommented = list(dropwhile(_is_comment, self._rows))
        widths = Counter(map(len, reversed(uncommented or self._rows)))  # a tie goes to the later rows
        self._width = widths.most_common(1)[0][0]
        self._known = {name.strip().casefold() for name in expected.names if not looks_like_value(name)}
        self._missing = Missing.of(options.missing).among_numbers

    def detect(self) -> TableLayout:
        top = self._table_start() if self._options.skip_rows is None else 0
        has_header = self._is_header(top)
        if has_header is None:
            raise self._unclear_header(top)
        if has_header:
            return self._with_header(top, self._rows[top])
        if self._options.header is None:
            self._refuse_later_header(top)
            # NumPy writes its header as a comment. Whoever asks for c1 or c2 expects no names.
            if top > 0 and self._known.isdisjoint(numbered(self._width)):
                commented = _commented_names(self._rows[top - 1], self._width)
                if commented:
                    return self._with_header(top - 1, commented)
        return self._without_header(top)

    def _is_header(self, index: int) -> bool | None:
        """Return whether this row is a header, or None if it could be either."""
        if self._options.header is not None:
            return self._options.header
        row = self._rows[index]
        below = self._rows[index + 1 :]
        if self._expected.schema:
            return layout.is_header(self._expected.schema, row, below)
        if _names_known(row, self._known):
            return True
        return _looks_like_header(row, below, self._missing)

    def _table_start(self) -> int:
        """Return the index of the first row that is no title or comment."""
        top, possible_titles = _count_titles(self._rows, self._width)
        # Sparse rows as wide as the table are titles only above a header. Otherwise they are data.
        may_be_title = possible_titles > top and not _names_known(self._rows[top], self._known)
        if may_be_title and self._is_header(possible_titles):
            top = possible_titles
        if self._options.header is not False:
            below_comments = _past_comments(self._rows, top, self._known, self._missing)
            if self._is_header(below_comments):
                top = below_comments
        return top

    def _refuse_later_header(self, top: int) -> None:
        """Refuse a table that seems to have no header, if the model's names stand a little further down."""
        schema = self._expected.schema
        if not schema:
            return
        for index in range(top + 1, min(len(self._rows), MAX_TITLE_ROWS)):
            row = self._rows[index]
            if layout.holds_names(schema, row) and not all(map(looks_like_value, row)):
                raise self._unclear_header(index)

    def _with_header(self, top: int, header: TextRow) -> TableLayout:
        schema = self._expected.schema
        further = 0
        warnings: list[PolylogitWarning] = []
        # For a model, a row of units is passed over only if training's file had one.
        training_had_none = schema is not None and schema.training.header_rows in (0, 1)
        if not self._options.header and not training_had_none:
            where = f"{self._origin}, {self._unit}"
            below = slice(top + 1, None)
            further, warnings = _further_rows(self._rows[below], self._positions[below], where, self._missing)
        data = self._rows[top + further + 1 :]
        is_sure = (
            self._options.header
            or schema
            or _names_known(header, self._known)
            or _votes(header, data, self._missing)["word"]
        )
        found = self._layout(_names(header, data, self._origin), 1 + further, self._positions[top + further])
        return replace(found, header=header, header_is_guess=not is_sure, warnings=warnings)

    def _without_header(self, top: int) -> TableLayout:
        expected = self._expected
        width = self._width
        titles = [row for row in self._rows[:top] if not _is_comment(row)]
        have_numbers = any(map(looks_like_value, chain.from_iterable(titles)))
        if have_numbers or (titles and expected.in_order and width < 3):
            top = 0  # no title, but a row cut short, which is then refused by its line
        if expected.schema:
            is_width_expected = bool(expected.schema.names_in_order(width))
        else:
            is_width_expected = width <= len(expected.names)
        is_last_column_empty = not any(any(row[width - 1 :]) for row in self._rows[top:])
        if width > 1 and not is_width_expected and is_last_column_empty:
            width -= 1  # a separator ends every line
        skip = self._positions[top - 1] if top else self._skipped
        return self._layout(numbered(width), header_rows=0, skip=skip)

    def _layout(self, names: Sequence[str | None], header_rows: int, skip: int) -> TableLayout:
        return TableLayout(
            self._origin,
            self._unit,
            names,
            header_rows,
            skip,
            keeps_empty_rows=self._expected.in_order,
            quotes=self._options.quotes is not False,
        )

    def _unclear_header(self, index: int) -> DataError:
        where = f"{self._unit} {self._positions[index]} of {self._origin}"
        return DataError(
            f"Cannot tell whether {where} holds column names or data. Pass ",
            Option("header", True),
            " or ",
            Option("header", False),
            ", with ",
            Option("skip_rows"),
            " if notes stand above the table.",
            code="ambiguous_header",
        )


def _is_comment(row: TextRow) -> bool:
    return row[0].startswith(COMMENTS)


def _past_comments(rows: list[TextRow], top: int, known: set[str], missing: Collection[str]) -> int:
    """Return the index below the comments at `top`, if a sure header stands there, and otherwise `top`.

    A line that starts like a comment, but is as wide as the table, could as well be data.
    """
    below = top
    while below < len(rows) - 1 and _is_comment(rows[below]):
        below += 1
    if below == top:
        return top
    if _names_known(rows[below], known):
        return below
    for header in (below, below - 1):  # NumPy's header is the last comment
        votes = _votes(rows[header], rows[header + 1 :], missing)
        if votes["word"] > votes["number"] + votes["seen"] and not _names_known(rows[top], known):
            return header
    return top


def _commented_names(row: TextRow, width: int) -> TextRow | None:
    """Return the names in a comment such as `# a b c`, if it has one for each column."""
    prefix, *names = re.split(r"[\s,;]+", " ".join(row).strip())
    if prefix != "#" or len(names) != width or len(set(names)) != width:
        return None
    return None if any(map(looks_like_value, names)) else names


def _further_rows(
    rows: list[TextRow], positions: list[int], where: str, missing: Collection[str]
) -> tuple[int, list[PolylogitWarning]]:
    """Count the rows below the header that hold units or questions, and warn of each that does or may."""
    warnings = []
    count = 0
    for row, position in zip(rows[:_MAX_FURTHER_ROWS], positions, strict=False):
        if _is_plainly_data(row, rows[count + 1 :]):
            break
        below = rows[_MAX_FURTHER_ROWS:] or rows[count + 1 :]
        differences = Counter(
            _difference(cell, column, missing) for cell, column in _with_columns(row, below)
        )
        cells = Excerpt(listed(list(filter(None, row)), 3))
        if differences["word"] and differences["word"] + differences["new"] + differences["empty"] >= 2:
            message = f"{where} {position} is left out as a further header row: "
            remedy = ". If it is data, pass ", Option("header", True), "."
            warnings.append(PolylogitWarning(message, cells, *remedy, code="further_header_row"))
            count += 1
            continue
        if differences["new"] >= 2:
            message = f"{where} {position} is read as data, but is unlike the rows below it: "
            advice = ". If it is a further header row, remove it."
            warnings.append(PolylogitWarning(message, cells, advice, code="unusual_first_row"))
        break
    return count, warnings


def _with_columns(row: TextRow, below: list[TextRow]) -> Iterator[tuple[str, Sequence[str]]]:
    """Pair each of a row's cells with the cells below it. Shorter rows are left out."""
    long_enough = [other for other in below if len(other) >= len(row)]
    columns = zip(*long_enough, strict=False)
    return zip(row, columns, strict=False)


def _difference(cell: str, below: Sequence[str], missing: Collection[str]) -> str:
    """Return how a cell differs from those below it: it is "empty", a "word", "new", or "" for neither."""
    values = set(below).difference(missing)
    if cell in missing or not values:
        return "" if cell else "empty"
    if all(map(looks_like_value, values)):
        return "" if _ROUGH_NUMBER.fullmatch(cell) else "word"
    is_sole_question = cell.endswith("?") and not any(value.endswith("?") for value in values)
    return "new" if is_sole_question or 10 * len(values) <= len(below) else ""


def _is_plainly_data(row: TextRow, below: list[TextRow]) -> bool:
    """Return whether the row has a number above another, or a word that comes again. This is quick."""
    if len(below) < 2:
        return True
    pairs = zip(row, below[-1], strict=False)
    if any(looks_like_value(cell) and looks_like_value(last) for cell, last in pairs):
        return True
    return any(cell and cell in column for cell, column in _with_columns(row, below))


def _count_titles(rows: list[TextRow], width: int) -> tuple[int, int]:
    """Return how many of the first rows are surely titles or comments, and how many may be."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(filled)
    sure = 0
    maybe = 0
    for row, count in zip(rows[:-1], filled, strict=False):
        comment = _is_comment(row) and len(row) != width
        if not comment and 2 * count > usual:
            break
        if sure == maybe and len(row) != width:
            sure += 1
        maybe += 1
    return sure, maybe


def _names_known(row: TextRow, known: set[str]) -> bool:
    """Return whether the row has at least half of the known names, or half its cells are among them."""
    matches = len(known & {cell.casefold() for cell in row})
    return matches > 0 and 2 * matches >= min(len(known), len(row))


def _looks_like_header(top: TextRow, rows: list[TextRow], missing: Collection[str]) -> bool | None:
    """Return whether `top` differs from the rows below as names differ from values, or None if unclear."""
    rows = [row for row in rows if len(row) >= len(top) - 1]
    if layout.may_repeat(top):
        rows = [row for row in rows if row != top]
    if not rows:
        return not any(map(looks_like_value, top))
    votes = _votes(top, rows, missing)
    numbers = [cell for cell in top if looks_like_value(cell)]
    if len(numbers) > 2 and numbers == list(map(str, range(len(numbers)))) and top not in rows:
        return None if votes["seen"] else True  # a data frame's default names
    if votes["word"]:
        return not (votes["seen"] and votes["number"] > votes["word"])
    if top == ["0"] and not any(looks_like_value(row[0]) for row in rows):
        return True  # pandas' name for a series that has none
    if len(top) == 1 and min(len(row[0].split()) for row in (top, rows[0])) >= _PROSE_WORDS:
        return False  # a text, like the one below it
    if not numbers:
        return votes["seen"] <= votes["new"]
    return None if votes["new"] > votes["seen"] else False


def _votes(top: TextRow, rows: list[TextRow], missing: Collection[str]) -> Counter[str]:
    """Count the votes of the cells of `top`, each against its column of `rows`."""
    votes: Counter[str] = Counter()
    for column, cell in enumerate(top):
        if cell not in missing:
            below = [row[column] for row in rows if column < len(row) and row[column] not in missing]
            votes[_vote(cell, below)] += 1
    return votes


def _vote(cell: str, below: list[str]) -> str:
    """Call a cell a "word" or a "number" above numbers, or "seen" in or "new" to a column of few values."""
    sample = below[:20]
    if 2 * sum(map(looks_like_value, sample)) > len(sample):
        return "number" if looks_like_value(cell) else "word"
    if cell in below:
        return "seen"
    return "new" if below and 10 * len(set(below)) <= len(below) else ""


def _names(header: TextRow, rows: list[TextRow], origin: str) -> list[str | None]:
    """Return a name for each column. One that has neither a name nor values is dropped."""
    if _lacks_row_names_cell(header, rows):
        header = ["", *header]
    is_empty = []
    for column, name in enumerate(header):
        is_empty.append(not name and not any(column < len(row) and row[column] for row in rows))
    while is_empty[-1]:
        is_empty.pop()
    names = column_names(header, origin)
    return [None if is_dropped else name for name, is_dropped in zip(names, is_empty, strict=False)]


def _lacks_row_names_cell(header: TextRow, rows: list[TextRow]) -> bool:
    """Return whether the rows start with distinct names that have no cell in the header, as R writes them."""
    if not header[-1] or any(len(row) != len(header) + 1 for row in rows):
        return False
    return any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)
