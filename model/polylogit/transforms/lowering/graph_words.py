"""Text as an exported graph splits it, with the few operators that ONNX has for strings.

polylogit reads an exported file by these rules too, so that one file never gives two answers.
`tokens` writes them as nodes.
"""

import string
from collections.abc import Sequence

from polylogit.errors import PolylogitError, listed, quoted
from polylogit.transforms.lowering.strings import usual_cases
from polylogit.transforms.words import BREAK, words

MAX_SYMBOLS = 300  # each takes several operators
_MAX_UNSPACED = 0.25  # of the vocabulary's words. Fewer are names that a text in another script quotes.
_USUAL_MARKS = string.punctuation + "\t\n\r\u00a0\u200b\u200d\u202f\ufeff‘’‚“”„«»‹›‐–—−…•·¡¿§×،؟।£€¥₹°©®"
# Looked for only beside a vocabulary that is not all ASCII, since each mark takes time.
_WIDER_MARKS = "\u2009\u200c\u200e\u200f\u3000؛٪۔॥、。「」『』【】《》，！？：（）→←" + "🏻🏼🏽🏾🏿"
# Each keeps its case, so that a word is still in lower, upper or title case.
_PLAIN_I = {"ı": "i", "İ": "I", "i\u0307": "i", "I\u0307": "I"}

ROW_END = "\ufdd0"  # Unicode keeps it for a program's own use. A text that has it is read as empty.


def words_of(vocabulary: Sequence[str]) -> list[str]:
    """Each once, those of its pairs among them."""
    return list(dict.fromkeys(" ".join(vocabulary).split(" ")))


def choose_marks(column: str, vocabulary: Sequence[str]) -> str:
    """The characters to split at."""
    known = words_of(vocabulary)
    symbols = [word for word in known if len(word) == 1 and words(f"a{word}a") == ["a", word, "a"]]
    unspaced = list(filter(str.isalpha, symbols))
    if len(unspaced) > _MAX_UNSPACED * len(known):
        raise PolylogitError(
            f"the text in {quoted(column)} is in a script without spaces, with words such as "
            f"{listed(unspaced, 3)}, and no standard operator splits that into words"
        )
    if len(symbols) > MAX_SYMBOLS:
        raise PolylogitError(
            f"the text in {quoted(column)} has {len(symbols):,} symbols that are words by themselves, and a "
            f"graph splits at {MAX_SYMBOLS} at most"
        )
    wider = "" if all(map(str.isascii, known)) else _WIDER_MARKS
    return "".join(dict.fromkeys([*_USUAL_MARKS, *wider, *symbols]))


class GraphWords:
    def __init__(self, vocabulary: Sequence[str], marks: str, folds_i: bool) -> None:
        self.known = words_of(vocabulary)
        self.replacements = dict(_PLAIN_I) if folds_i else {}
        """Made in this order, they leave the words between spaces."""
        self.replacements |= {mark: f" {mark} " if words(mark) else " " for mark in marks}
        cases = usual_cases(self.known)
        self.spellings = {text: word for text, word in cases.items() if words(text, folds_i) == [word]}
        """Those that are not ASCII, each with its word."""

    def all_words(self, texts: Sequence[str]) -> list[bytes]:
        """As `words.spaced_words` has them, but an unknown word may be empty."""
        joined = f" {ROW_END} ".join(["" if ROW_END in text else text for text in texts])
        for old, new in self.replacements.items():
            joined = joined.replace(old, new)
        return [
            token.lower().encode() if token.isascii() else self._spelt(token)
            for token in joined.split(" ")
            if token
        ]

    def _spelt(self, token: str) -> bytes:
        return BREAK if token == ROW_END else self.spellings.get(token, "").encode()
