"""Texts as the counts of their words and word pairs: what `Vocabulary.count` does.

No operator splits at a pattern, so the words are split again at each mark of punctuation. They are kept as
one flat list, with each one's row beside it.
"""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polylogit.errors import PolylogitError, listed, quoted
from polylogit.schema.fields import Field
from polylogit.transforms.lowering import strings
from polylogit.transforms.lowering.builder import Entries, GraphBuilder, Value
from polylogit.transforms.words import words

MOST_SYMBOLS = 300  # each takes several operators
_MOST_UNSPACED = 0.25  # of the vocabulary's words. Fewer are names that a text in another script quotes.
_USUAL_MARKS = string.punctuation + "\t\n\r\u00a0\u200b\u200d\u202f\ufeff‘’‚“”„«»‹›‐–—−…•·¡¿§×،؟।£€¥₹°©®"
# Looked for only beside a vocabulary that is not all ASCII, since each mark takes time.
_WIDER_MARKS = "\u2009\u200c\u200e\u200f\u3000؛٪۔॥、。「」『』【】《》，！？：（）→←" + "🏻🏼🏽🏾🏿"

# Each keeps its case, so that a word is still in lower, upper or title case.
_PLAIN_I = {"ı": "i", "İ": "I", "i\u0307": "i", "I\u0307": "I"}


class _Tokens(NamedTuple):
    texts: Value
    owners: Value


def term_counts(graph: GraphBuilder, field: Field, vocabulary: Sequence[str], folds_i: bool) -> Entries:
    """Each row's terms, and as integers how often it has them."""
    numbers = {word: at for at, word in enumerate(dict.fromkeys(" ".join(vocabulary).split(" ")), 1)}
    marks = _marks(field.name, list(numbers))
    graph.lack(
        f"Text in {quoted(field.name)} is split only at usual punctuation and at the vocabulary's own "
        "symbols. It is not normalised (NFKC), so a ligature or a full-width letter makes an unknown word. "
        "A word that is not ASCII matches in lower, upper and title case."
    )
    cells = graph.inputs[field.name]
    absent = "|".join(map(re.escape, sorted(field.missing.among_strings)))
    present = graph.op("Where", strings.matches(graph, cells, f" *(?:{absent}) *"), graph.constant(""), cells)
    tokens = _words(graph, strings.with_spare(graph, present, "a a.a"), marks, folds_i)
    found = _word_numbers(graph, tokens.texts, numbers, folds_i)

    base = len(numbers) + 1  # a pair of words is one integer, and so is a word: its pair with none
    places = {_key(term, numbers, base): place for place, term in enumerate(vocabulary)}
    firsts, seconds = _neighbours(graph, found)
    rows, next_rows = _neighbours(graph, tokens.owners)
    is_pair = graph.op("And", graph.op("Equal", rows, next_rows), graph.op("Greater", firsts, 0))
    pairs = graph.op("Where", is_pair, graph.op("Add", graph.op("Mul", firsts, base), seconds), 0)
    terms = graph.lookup(graph.op("Concat", found, pairs, axis=0), places, -1)
    return _counted(
        graph, terms, graph.op("Concat", tokens.owners, rows, axis=0), graph.length(cells), len(places)
    )


def _key(term: str, numbers: dict[str, int], base: int) -> int:
    first, _, second = term.rpartition(" ")
    return numbers.get(first, 0) * base + numbers[second]


def _neighbours(graph: GraphBuilder, values: Value) -> tuple[Value, Value]:
    return graph.op("Slice", values, [0], [-1]), graph.op("Slice", values, [1], [np.iinfo(np.int64).max])


def _marks(column: str, known: list[str]) -> dict[str, bool]:
    """The characters to split at, and whether each is a word itself."""
    symbols = [word for word in known if len(word) == 1 and words(f"a{word}a") == ["a", word, "a"]]
    unspaced = list(filter(str.isalpha, symbols))
    if len(unspaced) > _MOST_UNSPACED * len(known):
        raise PolylogitError(
            f"the text in {quoted(column)} is in a script without spaces, with words such as "
            f"{listed(unspaced, 3)}, and no standard operator splits that into words"
        )
    if len(symbols) > MOST_SYMBOLS:
        raise PolylogitError(
            f"the text in {quoted(column)} has {len(symbols):,} symbols that are words by themselves, and a "
            f"graph splits at {MOST_SYMBOLS} at most"
        )
    wider = "" if all(map(str.isascii, known)) else _WIDER_MARKS
    return {mark: bool(words(mark)) for mark in [*_USUAL_MARKS, *wider, *symbols]}


def _words(graph: GraphBuilder, texts: Value, marks: dict[str, bool], folds_i: bool) -> _Tokens:
    """The words of the texts in order, each with its row."""
    spaced = _split(graph, _Tokens(texts, graph.count_to(graph.length(texts))), " ")
    # Most are words already, and are spared the rest.
    placed = _Tokens(spaced.texts, graph.count_to(graph.length(spaced.texts)))
    is_word = strings.matches(graph, spaced.texts, "[0-9A-Za-z]*")
    whole = _where(graph, placed, is_word)
    pieces = _where(graph, placed, graph.op("Not", is_word))
    if folds_i:
        pieces = _with_plain_i(graph, pieces)
    for mark, is_kept in marks.items():
        pieces = _split(graph, pieces, mark, is_kept)
    both = _chained(graph, whole, pieces)
    count = graph.length(both.owners)
    keys = graph.op("Add", graph.op("Mul", both.owners, count), graph.count_to(count))
    _, order = graph.multiple("Unique", 2, keys)  # which sorts them
    rows = graph.op("Gather", spaced.owners, graph.op("Gather", both.owners, order))
    return _Tokens(graph.op("Gather", both.texts, order), rows)


def _with_plain_i(graph: GraphBuilder, tokens: _Tokens) -> _Tokens:
    """With i or I for every other form of the letter. The tokens that have one come last."""
    has_other = strings.matches(graph, tokens.texts, f"(?s).*(?:{'|'.join(_PLAIN_I)}).*")
    texts, owners = _where(graph, tokens, has_other)
    for other, plain in _PLAIN_I.items():
        texts = strings.replaced(graph, texts, other, plain)
    return _chained(graph, _where(graph, tokens, graph.op("Not", has_other)), _Tokens(texts, owners))


def _chained(graph: GraphBuilder, first: _Tokens, second: _Tokens) -> _Tokens:
    return _Tokens(*(graph.op("Concat", *pair, axis=0) for pair in zip(first, second, strict=True)))


def _split(graph: GraphBuilder, tokens: _Tokens, mark: str, is_kept: bool = False) -> _Tokens:
    pieces, counts = graph.multiple("StringSplit", 2, tokens.texts, delimiter=mark)
    owners = graph.column(tokens.owners)
    if is_kept:  # the mark follows each piece but the last
        following = graph.op("Add", graph.count_to(graph.length(pieces, 1)), 1)
        is_followed = graph.op("Less", following, graph.column(counts))
        kept = graph.op("Where", is_followed, graph.constant(mark), graph.constant(""))
        pieces = graph.op("Concat", *(graph.op("Unsqueeze", each, [2]) for each in (pieces, kept)), axis=2)
        owners = graph.column(owners)
    is_filled = graph.op("Reshape", graph.op("Not", graph.op("Equal", pieces, graph.constant(""))), [-1])
    return _where(graph, _Tokens(pieces, graph.op("Expand", owners, graph.op("Shape", pieces))), is_filled)


def _where(graph: GraphBuilder, tokens: _Tokens, mask: Value) -> _Tokens:
    return _Tokens(*(graph.op("Compress", each, mask) for each in tokens))


def _word_numbers(graph: GraphBuilder, texts: Value, numbers: dict[str, int], folds_i: bool) -> Value:
    """An unknown word is 0."""
    lowered, is_ascii = strings.lower_ascii(graph, texts)
    plain = {word: number for word, number in numbers.items() if word.isascii()}
    cases = strings.usual_cases(numbers)
    others = {text: numbers[word] for text, word in cases.items() if words(text, folds_i) == [word]}
    return graph.op("Where", is_ascii, graph.lookup(lowered, plain, 0), graph.lookup(texts, others, 0))


def _counted(graph: GraphBuilder, terms: Value, rows: Value, count: Value, size: int) -> Entries:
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
    return Entries(graph.op("Gather", graph.op("Mod", distinct, size), places), counts)
