"""Text as an exported graph splits and counts it, with the few operators that ONNX has for strings.

`term_counts` writes the rules as nodes. `GraphTokenizer` has them in Python, and polylogit reads an exported
file with it, so that one file never gives two answers.

No operator splits at a pattern, and StringSplit pads every cell to the most pieces. So a batch is joined into
one string, in which each punctuation mark is replaced by a space. Its memory is linear in its length.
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
_USUAL_DELIMITERS = string.punctuation + (
    "\t\n\r\u00a0\u200b\u200d\u202f\ufeff‘’‚“”„«»‹›‐–—−…•·¡¿§×،؟।£€¥₹°©®"
)
# Looked for only beside a vocabulary that is not all ASCII, since each delimiter takes time.
_WIDER_DELIMITERS = "\u2009\u200c\u200e\u200f\u3000؛٪۔॥、。「」『』【】《》，！？：（）→←" + "🏻🏼🏽🏾🏿"
# Each keeps its case, so that a word is still in lower, upper or title case.
_PLAIN_I = {"ı": "i", "İ": "I", "i\u0307": "i", "I\u0307": "I"}

ROW_END = "\ufdd0"  # Unicode keeps it for a program's own use. A text that has it is read as empty.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` takes off


def distinct_words(vocabulary: Sequence[str]) -> list[str]:
    """List each word of the vocabulary once, with those that are only in its pairs."""
    return list(dict.fromkeys(" ".join(vocabulary).split(" ")))


def choose_delimiters(column: str, vocabulary: Sequence[str]) -> str:
    """Choose the characters to split at, or refuse a vocabulary that no graph can split."""
    known = distinct_words(vocabulary)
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
    wider = "" if all(map(str.isascii, known)) else _WIDER_DELIMITERS
    return "".join(dict.fromkeys([*_USUAL_DELIMITERS, *wider, *symbols]))


class GraphTokenizer:
    """Splits text in Python exactly as the exported graph does."""

    def __init__(self, vocabulary: Sequence[str], delimiters: str, folds_i: bool) -> None:
        self.known = distinct_words(vocabulary)
        self.replacements = dict(_PLAIN_I) if folds_i else {}
        """Applied in this order, they leave the words between spaces."""
        self.replacements |= {
            delimiter: f" {delimiter} " if words(delimiter) else " " for delimiter in delimiters
        }
        cases = usual_cases(self.known)
        self.spellings = {text: word for text, word in cases.items() if words(text, folds_i) == [word]}
        """The word of each spelling that is not ASCII."""

    def all_words(self, texts: Sequence[str]) -> list[bytes]:
        """List the words that `spaced_words` would join, but an unknown word may be empty."""
        joined = f" {ROW_END} ".join(["" if ROW_END in text else text for text in texts])
        for old, new in self.replacements.items():
            joined = joined.replace(old, new)
        return [
            token.lower().encode() if token.isascii() else self._non_ascii_word(token)
            for token in joined.split(" ")
            if token
        ]

    def _non_ascii_word(self, token: str) -> bytes:
        if token == ROW_END:
            return BREAK
        return self.spellings.get(token, "").encode()


def term_counts(
    graph: GraphBuilder, field: Field, vocabulary: Sequence[str], tokenizer: GraphTokenizer
) -> SparseValues:
    """Add the nodes that count each row's terms, as `Vocabulary.count` does."""
    graph.add_limitation(
        "Text is split only at usual punctuation and at the vocabulary's own symbols, so a word that touches "
        "an unseen emoji is left out. So is one with a ligature or a full-width letter, and one that is not "
        "ASCII unless it is in lower, upper or title case. polylogit reads this file's text in the same way."
    )
    cells = graph.inputs[field.name]
    absent = "|".join(map(re.escape, sorted(field.missing.among_strings)))
    is_empty = strings.matches(graph, cells, f"(?s)[{_SPACES}]*(?:{absent})[{_SPACES}]*|.*{ROW_END}.*")
    tokens = _tokens(graph, graph.op("Where", is_empty, graph.constant(""), cells), tokenizer)
    is_end = graph.op("Equal", tokens, graph.constant(ROW_END))
    token_rows = graph.op("CumSum", graph.cast(is_end, np.int64), 0)
    numbers = {word: number for number, word in enumerate(tokenizer.known, 1)}
    found = _word_numbers(graph, tokens, numbers, tokenizer)

    base = len(numbers) + 1  # a pair of words is one integer, and so is a word: its pair with none
    indices = {_key(term, numbers, base): index for index, term in enumerate(vocabulary)}
    firsts, seconds = _neighbours(graph, found)
    rows, _ = _neighbours(graph, token_rows)
    pairs = graph.op("Add", graph.op("Mul", firsts, base), seconds)
    pairs = graph.op("Where", graph.op("Greater", firsts, 0), pairs, 0)
    terms = graph.lookup(graph.op("Concat", found, pairs, axis=0), indices, -1)
    return _counted(
        graph, terms, graph.op("Concat", token_rows, rows, axis=0), graph.length(cells), len(indices)
    )


def _key(term: str, numbers: dict[str, int], base: int) -> int:
    first, _, second = term.rpartition(" ")
    return numbers.get(first, 0) * base + numbers[second]


def _neighbours(graph: GraphBuilder, values: Value) -> tuple[Value, Value]:
    return graph.op("Slice", values, [0], [-1]), graph.op("Slice", values, [1], [strings.LAST])


def _tokens(graph: GraphBuilder, texts: Value, tokenizer: GraphTokenizer) -> Value:
    """Split the texts into their words, with a ROW_END after each text. There are at least two tokens."""
    spare = f"{ROW_END} {ROW_END}"
    whole = strings.join(graph, strings.with_spare(graph, texts, spare), f" {ROW_END} ")
    for old, new in tokenizer.replacements.items():
        whole = strings.join(graph, strings.split(graph, whole, old), new)
    pieces = strings.split(graph, whole, " ")
    return graph.op("Compress", pieces, graph.op("Not", graph.op("Equal", pieces, graph.constant(""))))


def _word_numbers(
    graph: GraphBuilder, tokens: Value, numbers: dict[str, int], tokenizer: GraphTokenizer
) -> Value:
    """Look up each token's number. An unknown word is 0."""
    lower_case, is_ascii = strings.lower_ascii(graph, tokens)
    plain = {word: number for word, number in numbers.items() if word.isascii()}
    others = {text: numbers[word] for text, word in tokenizer.spellings.items()}
    return graph.op("Where", is_ascii, graph.lookup(lower_case, plain, 0), graph.lookup(tokens, others, 0))


def _counted(graph: GraphBuilder, terms: Value, rows: Value, count: Value, size: int) -> SparseValues:
    """Count each row's terms. An occurrence is one integer, so that one sort groups them, row by row."""
    found = graph.op("Add", graph.op("Mul", rows, size), terms)
    found = graph.op("Compress", found, graph.op("GreaterOrEqual", terms, 0))
    spare = graph.op("Unsqueeze", graph.op("Mul", count, size), [0])  # so that there is one at least
    distinct, _, _, repeats = graph.multiple("Unique", 4, graph.op("Concat", found, spare, axis=0))
    # Each row is named once more, so that one with no terms is counted too.
    every_row = graph.arange(graph.op("Add", count, 1))
    named = graph.op("Concat", graph.op("Div", distinct, size), every_row, axis=0)
    lengths = graph.op("Sub", graph.multiple("Unique", 4, named)[3], 1)
    steps = graph.arange(graph.op("ReduceMax", lengths, keepdims=0))
    starts = graph.op("Sub", graph.op("CumSum", lengths, 0), lengths)
    is_entry = graph.op("Less", steps, graph.column(strings.without_spare(graph, lengths)))
    indices = graph.op("Add", graph.column(strings.without_spare(graph, starts)), steps)
    indices = graph.op("Where", is_entry, indices, 0)
    counts = graph.op("Where", is_entry, graph.op("Gather", repeats, indices), 0)
    return SparseValues(graph.op("Gather", graph.op("Mod", distinct, size), indices), counts)
