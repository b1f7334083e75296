"""What a user said of the training file's cells, which then holds for later inputs too."""

from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12


class Stated(TypedDict, total=False):
    """Options for reading, where they were given. `unquoted` is the delimiter of a file with --no-quotes."""

    missing: list[str]
    date_format: str
    quotes: bool
    unquoted: str
