"""Messages name options as flags. A Python caller gets them as keywords: `--no-header` as `header=False`."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from polylogit.errors import PolylogitError, PolylogitWarning

SWITCHES = frozenset({"header", "intercept", "quotes", "standardize"})
KEYWORDS = SWITCHES | {
    "alpha",
    "base",
    "baseline",
    "categorical",
    "cost",
    "date_format",
    "date_order",
    "decimal",
    "delimiter",
    "device",
    "drop",
    "encoder",
    "encoding",
    "folds",
    "group",
    "l1_ratio",
    "label",
    "labels",
    "memory_limit",
    "metric",
    "missing",
    "model",
    "numeric",
    "on",
    "positive",
    "reference",
    "scheduler",
    "sheet",
    "skip_rows",
    "solver",
    "terms",
    "test",
    "test_labels",
    "text",
    "threshold",
    "time",
    "tolerance",
    "weight",
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORD = r"(?:auto|curves|cuda|dmy|mdy|gradient|local)\b|[.,](?=[ .]|$)"
# Users' own text is quoted, and is passed over.
_PART = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|(?<!\S)--(?P<no>no-)?(?P<name>[a-z][a-z0-9-]*)"
    rf"(?: (?:(?P<literal>{_QUOTED}|\d+\b)|(?P<word>{_WORD})))?"
)

_on_command_line = False


@contextmanager
def naming_flags() -> Iterator[None]:
    """For the command line, which calls the same functions that Python programs do."""
    global _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = False


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Around all that a public function does."""
    try:
        yield
    except PolylogitError as error:
        error.args = tuple(for_caller(each) if isinstance(each, str) else each for each in error.args)
        raise


def warn(message: str, stacklevel: int = 2) -> None:
    warnings.warn(for_caller(message), PolylogitWarning, stacklevel=stacklevel + 1)


def for_caller(message: str) -> str:
    return message if _on_command_line else _PART.sub(_as_keyword, message)


def _as_keyword(part: re.Match[str]) -> str:
    keyword = (part["name"] or "").replace("-", "_")
    if keyword not in KEYWORDS:
        return part[0]
    if keyword in SWITCHES:
        return f"{keyword}={not part['no']}{part.string[part.end('name') : part.end()]}"
    value = repr(part["word"]) if part["word"] else part["literal"] or ""
    return f"{keyword}={value}" if value or part.start() else keyword  # as a sentence's subject, it is bare
