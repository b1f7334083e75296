"""What stands above a table's data: titles, comments, the header, and further header rows."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import dropwhile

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
    """The layout of a table from its first rows, given by the number of their line or row."""
    check_width(max(map(len, head.values()), default=0), origin)
    skipped = options.skip_rows or 0
    trimmed = {at: [cell.strip() for cell in row] for at, row in head.items() if at > skipped}
    places = [at for at, row in trimmed.items() if any(row)]
    rows = [trimmed[at] for at in places]
    if not rows:
        raise DataError(f"{origin} is empty.", code="no_rows")
    uncommented = list(dropwhile(lambda row: row[0].startswith(COMMENTS), rows))
    width = Counter(map(len, reversed(uncommented or rows))).most_common(1)[0][0]
    known = {name.strip().casefold() for name in expected.names if not looks_like_value(name)}
    missing = Missing.of(options.missing).among_numbers
    schema = expected.schema

    def is_header(index: int) -> bool | None:
        if options.header is not None:
            return options.header
        if schema:
            return layout.is_header(schema, rows[index], rows[index + 1 :])
        return _names_known(rows[index], known) or _looks_like_header(rows[index], rows[index + 1 :], missing)

    top = 0
    if options.skip_rows is None:
        top, unsure = _titles(rows, width)
        # Sparse rows as wide as the table are titles only above a header. Otherwise they are data.
        if unsure > top and not _names_known(rows[top], known) and is_header(unsure):
            top = unsure
        if options.header is not False:
            below_comments = _past_comments(rows, top, known, missing)
            top = below_comments if is_header(below_comments) else top
    header = is_header(top)
    if header is None:
        raise _unclear_header(f"{unit} {places[top]} of {origin}")
    if schema and not header and options.header is None:
        for index in range(top + 1, min(len(rows), MAX_TITLE_ROWS)):
            if layout.holds_names(schema, rows[index]) and not all(map(looks_like_value, rows[index])):
                raise _unclear_header(f"{unit} {places[index]} of {origin}")
    # NumPy writes its header as a comment. Whoever asks for c1 or c2 expects no names.
    may_be_named = top > 0 and options.header is None and known.isdisjoint(numbered(width))
    if not header and may_be_named and (commented := _commented_names(rows[top - 1], width)):
        top -= 1
        rows[top] = commented
        header = True
    table_layout = partial(
        TableLayout, origin, unit, keeps_empty_rows=expected.in_order, quotes=options.quotes is not False
    )

    if header:
        # For a model, a row of units is passed over only if training's file had one.
        may_have_more = not options.header and not (schema and schema.training.header_rows in (0, 1))
        below = rows[top + 1 :] if may_have_more else []
        further, warnings = _further_rows(below, places[top + 1 :], f"{origin}, {unit}", missing)
        data = rows[top + further + 1 :]
        names = _names(rows[top], data, origin)
        is_sure = (
            options.header
            or schema
            or _names_known(rows[top], known)
            or _votes(rows[top], data, missing)["word"]
        )
        return table_layout(names, 1 + further, places[top + further], rows[top], not is_sure, warnings)

    titles = [row for row in rows[:top] if not row[0].startswith(COMMENTS)]
    if any(any(map(looks_like_value, row)) for row in titles) or (titles and expected.in_order and width < 3):
        top = 0  # no title, but a row cut short, which is then refused by its line
    is_expected = schema.names_in_order(width) if schema else width <= len(expected.names)
    if width > 1 and not is_expected and not any(any(row[width - 1 :]) for row in rows[top:]):
        width -= 1  # a separator ends every line
    return table_layout(numbered(width), 0, places[top - 1] if top else skipped)


def _unclear_header(place: str) -> DataError:
    return DataError(
        f"Cannot tell whether {place} holds column names or data. Pass ",
        Option("header", True),
        " or ",
        Option("header", False),
        ", with ",
        Option("skip_rows"),
        " if notes stand above the table.",
        code="ambiguous_header",
    )


def _past_comments(rows: list[TextRow], top: int, known: set[str], missing: Collection[str]) -> int:
    """A line that starts like a comment and is as wide as the table is one only above a sure header."""
    below = top
    while below < len(rows) - 1 and rows[below][0].startswith(COMMENTS):
        below += 1
    if below == top:
        return top
    if _names_known(rows[below], known):
        return below
    for header in (below, below - 1):  # NumPy's header is the last comment
        votes = _votes(rows[header], rows[header + 1 :], missing)
        if votes["word"] > votes["figure"] + votes["seen"] and not _names_known(rows[top], known):
            return header
    return top


def _commented_names(row: TextRow, width: int) -> TextRow | None:
    mark, *names = re.split(r"[\s,;]+", " ".join(row).strip())
    fits = mark == "#" and len(set(names)) == len(names) == width and not any(map(looks_like_value, names))
    return names if fits else None


def _further_rows(
    rows: list[TextRow], places: list[int], where: str, missing: Collection[str]
) -> tuple[int, list[PolylogitWarning]]:
    """How many rows below the header hold units or questions, and a warning for each that does or may."""
    warnings = []
    count = 0
    for row, place in zip(rows[:_MAX_FURTHER_ROWS], places, strict=False):
        if _is_plainly_data(row, rows[count + 1 :]):
            break
        below = [each for each in rows[_MAX_FURTHER_ROWS:] or rows[count + 1 :] if len(each) >= len(row)]
        columns = zip(row, zip(*below, strict=False), strict=False)
        signs = Counter(_sign(cell, column, missing) for cell, column in columns)
        cells = Excerpt(listed(list(filter(None, row)), 3))
        if signs["word"] and signs["word"] + signs["new"] + signs["empty"] >= 2:
            message = f"{where} {place} is left out as a further header row: "
            remedy = ". If it is data, pass ", Option("header", True), "."
            warnings.append(PolylogitWarning(message, cells, *remedy, code="further_header_row"))
            count += 1
            continue
        if signs["new"] >= 2:
            message = f"{where} {place} is read as data, but is unlike the rows below it: "
            advice = ". If it is a further header row, remove it."
            warnings.append(PolylogitWarning(message, cells, advice, code="unusual_first_row"))
        break
    return count, warnings


def _sign(cell: str, below: Sequence[str], missing: Collection[str]) -> str:
    """How a cell differs from those below it, if it does."""
    values = set(below).difference(missing)
    if cell in missing or not values:
        return "" if cell else "empty"
    if all(map(looks_like_value, values)):
        return "" if _ROUGH_NUMBER.fullmatch(cell) else "word"
    is_sole_question = cell.endswith("?") and not any(value.endswith("?") for value in values)
    return "new" if is_sole_question or 10 * len(values) <= len(below) else ""


def _is_plainly_data(row: TextRow, below: list[TextRow]) -> bool:
    """Whether it has a figure above another, or a word that comes again. This is quick to tell."""
    if len(below) < 2:
        return True
    pairs = zip(row, below[-1], strict=False)
    if any(looks_like_value(cell) and looks_like_value(last) for cell, last in pairs):
        return True
    columns = zip(row, zip(*(each for each in below if len(each) >= len(row)), strict=False), strict=False)
    return any(cell and cell in column for cell, column in columns)


def _titles(rows: list[TextRow], width: int) -> tuple[int, int]:
    """How many of the first rows are surely titles or comments, and how many may be."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(filled)
    sure = maybe = 0
    for row, count in zip(rows[:-1], filled, strict=False):
        comment = row[0].startswith(COMMENTS) and len(row) != width
        if not comment and 2 * count > usual:
            break
        if sure == maybe and len(row) != width:
            sure += 1
        maybe += 1
    return sure, maybe


def _names_known(row: TextRow, known: set[str]) -> bool:
    matches = len(known & {cell.casefold() for cell in row})
    return matches > 0 and 2 * matches >= min(len(known), len(row))


def _looks_like_header(top: TextRow, rows: list[TextRow], missing: Collection[str]) -> bool | None:
    """Whether `top` differs from the rows below as names differ from values. None if it could be either."""
    rows = [row for row in rows if len(row) >= len(top) - 1]
    if layout.may_repeat(top):
        rows = [row for row in rows if row != top]
    if not rows:
        return not any(map(looks_like_value, top))
    votes = _votes(top, rows, missing)
    figures = [cell for cell in top if looks_like_value(cell)]
    if len(figures) > 2 and figures == list(map(str, range(len(figures)))) and top not in rows:
        return True if not votes["seen"] else None  # a data frame's default names
    if votes["word"]:
        return not (votes["seen"] and votes["figure"] > votes["word"])
    if top == ["0"] and not any(looks_like_value(row[0]) for row in rows):
        return True  # pandas' name for a series that has none
    if len(top) == 1 and min(len(row[0].split()) for row in (top, rows[0])) >= _PROSE_WORDS:
        return False  # a text, like the one below it
    if not figures:
        return votes["seen"] <= votes["new"]
    return None if votes["new"] > votes["seen"] else False


def _votes(top: TextRow, rows: list[TextRow], missing: Collection[str]) -> Counter[str]:
    return Counter(
        _vote(cell, [row[column] for row in rows if column < len(row) and row[column] not in missing])
        for column, cell in enumerate(top)
        if cell not in missing
    )


def _vote(cell: str, below: list[str]) -> str:
    """A "word" or a "figure" above figures, or a value "seen" in or "new" to a column of few values."""
    sample = below[:20]
    if 2 * sum(map(looks_like_value, sample)) > len(sample):
        return "figure" if looks_like_value(cell) else "word"
    if cell in below:
        return "seen"
    return "new" if below and 10 * len(set(below)) <= len(below) else ""


def _names(header: TextRow, rows: list[TextRow], origin: str) -> list[str | None]:
    """A name for each column. One that has neither a name nor values is dropped."""
    one_short = (
        header[-1] and all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    )
    if one_short and len({row[0] for row in rows}) == len(rows):
        header = ["", *header]  # R gives its column of row names no cell in the header
    empty = [not name and not any(any(row[at : at + 1]) for row in rows) for at, name in enumerate(header)]
    while empty[-1]:
        empty.pop()
    return [None if drop else name for name, drop in zip(column_names(header, origin), empty, strict=False)]
