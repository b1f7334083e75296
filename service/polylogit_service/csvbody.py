"""CSV bodies: RFC 4180, in UTF-8. Unlike a training file's, their dialect is never guessed."""

import csv
import io
from itertools import chain, islice

from polylogit.schema.lines import read_lines
from polylogit.schema.shapes import RawRows
from polylogit_service.bodies import OBJECTS_COST, too_many_rows
from polylogit_service.messages import Refusal, Request

csv.field_size_limit(2**31 - 1)  # the limit on a body is the only one on a cell


def read_csv(request: Request) -> RawRows:
    """The first line is a header only if it holds the model's column names."""
    request.spend(len(request.body) * OBJECTS_COST)
    schema, settings = request.model.schema, request.head.settings
    try:
        lines = _lines(request.body.decode("utf-8-sig"), schema.row_width, settings.max_rows + 2)
    except (UnicodeDecodeError, csv.Error) as error:
        raise Refusal(400, f"the body is not valid CSV in UTF-8: {error}") from None
    if len(lines) > settings.max_rows + 1:
        raise too_many_rows(settings)
    return read_lines(schema, lines, request.model.class_finder)


def _lines(text: str, width: int, most: int) -> list[list[str]]:
    """A blank line is no row, unless there is just one column: then it is a missing value."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    first = next(reader, [])
    lines = chain([first], reader)
    if len(first) == width == 1:
        return [line or [""] for line in islice(lines, most)]
    return list(islice((line for line in filter(None, lines) if line[1:] or not line[0].isspace()), most))
