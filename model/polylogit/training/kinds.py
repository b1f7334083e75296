"""Whether a column of strings holds categories, text or identifiers, as its statistics tell."""

import re
from collections import Counter
from typing import Literal, TypeAlias

from polylogit.training.survey import FEW_ROWS, Levels
from polylogit.transforms import words

StringKind: TypeAlias = Literal["text", "categorical", "identifier"]

ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|index|key|no|nr|row|rownames|rownumber|rowid)\W*$|^id[\W_])|I[dD]$"
)
VERSION = re.compile(r"v?[0-9]{1,3}(?:\.[0-9]{1,3}){2}")
PROSE_WORDS, PROSE_LEVELS = 3, 50
_SEPARATED = re.compile(r"[\s|;,+*#]+")


def kind_of_strings(name: str, column: Levels) -> StringKind:
    is_varied = column.distinct > min(PROSE_LEVELS, column.present / 2)
    if is_varied and column.words >= PROSE_WORDS * column.present:
        return "text"
    if column.present <= FEW_ROWS or all(map(VERSION.fullmatch, column.sample)):
        return "categorical"
    if column.distinct > column.present / 2 and not ID_NAME.search(name) and _share_words(column.sample):
        return "text"
    return "identifier" if column.distinct >= 0.95 * column.present else "categorical"


def _share_words(values: list[str]) -> bool:
    """Whether most have several parts, and a word that some others have: `BAKERY 48213`, or `a|b|c`.

    A word that all have tells nothing, as `INV` does not in `INV 48213`.
    """
    rows = [set(filter(str.isalpha, words.words(value))) for value in values if _SEPARATED.search(value)]
    counts = Counter(word for row in rows for word in row)
    shared = {word for word, count in counts.items() if 2 < count < 0.95 * len(rows)}
    return 2 * sum(not shared.isdisjoint(row) for row in rows) > len(values)
