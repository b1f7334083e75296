"""Text as an exported graph splits it, with the few operators that ONNX has for strings.

polylogit reads an exported file by these rules too, so that one file never gives two answers.
`tokens` writes them as nodes.
"""

import re
import string
from collections.abc import Sequence

import numpy as np

from polylogit.errors import PolylogitError, listed, quoted
from polylogit.schema.fields import Field
from polylogit.transforms.onnx_conversion import strings
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, SparseValues, Value
from polylogit.transforms.onnx_conversion.strings import usual_cases
from polylogit.transforms.tokenization import BREAK, words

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


def choose_delimiters(column: str, vocabulary: Sequence[str]) -> str:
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


class GraphTokenizer:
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


# Counts: what `Vocabulary.count` does with `GraphTokenizer`.
#
# one string, in which each mark of punctuation is replaced by a space. Its memory is linear in its length.

_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` takes off


def term_counts(
    graph: GraphBuilder, field: Field, vocabulary: Sequence[str], rules: GraphTokenizer
) -> SparseValues:
    """Each row's terms, and as integers how often it has them."""
    graph.add_limitation(
        "Text is split only at usual punctuation and at the vocabulary's own symbols, so a word that touches "
        "an unseen emoji is left out. So is one with a ligature or a full-width letter, and one that is not "
        "ASCII unless it is in lower, upper or title case. polylogit reads this file's text in the same way."
    )
    cells = graph.inputs[field.name]
    absent = "|".join(map(re.escape, sorted(field.missing.among_strings)))
    is_empty = strings.matches(graph, cells, f"(?s)[{_SPACES}]*(?:{absent})[{_SPACES}]*|.*{ROW_END}.*")
    tokens = _tokens(graph, graph.op("Where", is_empty, graph.constant(""), cells), rules)
    is_end = graph.op("Equal", tokens, graph.constant(ROW_END))
    owners = graph.op("CumSum", graph.cast(is_end, np.int64), 0)
    numbers = {word: at for at, word in enumerate(rules.known, 1)}
    found = _word_numbers(graph, tokens, numbers, rules)

    base = len(numbers) + 1  # a pair of words is one integer, and so is a word: its pair with none
    places = {_key(term, numbers, base): place for place, term in enumerate(vocabulary)}
    firsts, seconds = _neighbours(graph, found)
    rows, _ = _neighbours(graph, owners)
    pairs = graph.op("Add", graph.op("Mul", firsts, base), seconds)
    pairs = graph.op("Where", graph.op("Greater", firsts, 0), pairs, 0)
    terms = graph.lookup(graph.op("Concat", found, pairs, axis=0), places, -1)
    return _counted(graph, terms, graph.op("Concat", owners, rows, axis=0), graph.length(cells), len(places))


def _key(term: str, numbers: dict[str, int], base: int) -> int:
    first, _, second = term.rpartition(" ")
    return numbers.get(first, 0) * base + numbers[second]


def _neighbours(graph: GraphBuilder, values: Value) -> tuple[Value, Value]:
    return graph.op("Slice", values, [0], [-1]), graph.op("Slice", values, [1], [strings.LAST])


def _tokens(graph: GraphBuilder, texts: Value, rules: GraphTokenizer) -> Value:
    """The words of the texts in order, with a ROW_END after each text. There are two at least."""
    spare = f"{ROW_END} {ROW_END}"
    whole = strings.join(graph, strings.with_spare(graph, texts, spare), f" {ROW_END} ")
    for old, new in rules.replacements.items():
        whole = strings.join(graph, strings.split(graph, whole, old), new)
    pieces = strings.split(graph, whole, " ")
    return graph.op("Compress", pieces, graph.op("Not", graph.op("Equal", pieces, graph.constant(""))))


def _word_numbers(
    graph: GraphBuilder, tokens: Value, numbers: dict[str, int], rules: GraphTokenizer
) -> Value:
    """An unknown word is 0."""
    lowered, is_ascii = strings.lower_ascii(graph, tokens)
    plain = {word: number for word, number in numbers.items() if word.isascii()}
    others = {text: numbers[word] for text, word in rules.spellings.items()}
    return graph.op("Where", is_ascii, graph.lookup(lowered, plain, 0), graph.lookup(tokens, others, 0))


def _counted(graph: GraphBuilder, terms: Value, rows: Value, count: Value, size: int) -> SparseValues:
    """An occurrence is one integer, so that one sort brings equal ones together, row by row."""
    found = graph.op("Add", graph.op("Mul", rows, size), terms)
    found = graph.op("Compress", found, graph.op("GreaterOrEqual", terms, 0))
    spare = graph.op("Unsqueeze", graph.op("Mul", count, size), [0])  # so that there is one at least
    distinct, _, _, repeats = graph.multiple("Unique", 4, graph.op("Concat", found, spare, axis=0))
    # Each row is named once more, so that one with no terms is counted too.
    every_row = graph.count_to(graph.op("Add", count, 1))
    named = graph.op("Concat", graph.op("Div", distinct, size), every_row, axis=0)
    lengths = graph.op("Sub", graph.multiple("Unique", 4, named)[3], 1)
    steps = graph.count_to(graph.op("ReduceMax", lengths, keepdims=0))
    starts = graph.op("Sub", graph.op("CumSum", lengths, 0), lengths)
    is_entry = graph.op("Less", steps, graph.column(strings.without_spare(graph, lengths)))
    places = graph.op("Add", graph.column(strings.without_spare(graph, starts)), steps)
    places = graph.op("Where", is_entry, places, 0)
    counts = graph.op("Where", is_entry, graph.op("Gather", repeats, places), 0)
    return SparseValues(graph.op("Gather", graph.op("Mod", distinct, size), places), counts)
