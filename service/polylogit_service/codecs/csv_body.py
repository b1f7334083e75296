"""CSV bodies: RFC 4180, in UTF-8. Unlike a training file's, their dialect is never guessed."""

import csv
import io
from itertools import chain, islice

from polylogit.schema.layout import holds_names
from polylogit.schema.lines import read_lines
from polylogit.schema.shapes import RawRows
from polylogit_service.codecs.json_body import UTF_8
from polylogit_service.engine.request import ParserSpeed, Reader, Request
from polylogit_service.errors import Unreadable

csv.field_size_limit(2**31 - 1)  # the limit on a body is the only one on a cell


def read_csv(request: Request) -> RawRows:
    """The first line is a header only if it holds the model's column names."""
    model = request.model
    limits = request.options.limits
    try:
        lines = _lines(request.body.decode(UTF_8), model.schema.row_width, limits.rows + 2)
    except (UnicodeDecodeError, csv.Error) as error:
        raise Unreadable(f"the body is not valid CSV in UTF-8: {error}") from None
    if len(lines) > limits.rows + 1:
        raise limits.too_many_rows()
    if request.options.ambiguity and lines and not holds_names(model.schema, lines[0]):
        request.options.ambiguity.check_columns()
    return read_lines(model.schema, lines)


def _lines(text: str, width: int, most: int) -> list[list[str]]:
    """A blank line is no row, unless there is just one column: then it is a missing value."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    first = next(reader, [])
    lines = chain([first], reader)
    if len(first) == width == 1:
        return [line or [""] for line in islice(lines, most)]
    return list(islice((line for line in filter(None, lines) if line[1:] or not line[0].isspace()), most))


READER = Reader(read_csv, ParserSpeed.CELLS)
