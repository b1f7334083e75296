"""Texts as the counts of their words and word pairs: what `Vocabulary.count` does with `GraphWords`.

No operator splits at a pattern, and StringSplit pads every cell to the most pieces. So a batch is joined into
one string, in which each mark of punctuation is replaced by a space. Its memory is linear in its length.
"""

import re
from collections.abc import Sequence

import numpy as np

from polylogit.schema.fields import Field
from polylogit.transforms.lowering import strings
from polylogit.transforms.lowering.builder import Entries, GraphBuilder, Value
from polylogit.transforms.lowering.graph_words import ROW_END, GraphWords

_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` takes off


def term_counts(graph: GraphBuilder, field: Field, vocabulary: Sequence[str], rules: GraphWords) -> Entries:
    """Each row's terms, and as integers how often it has them."""
    graph.lack(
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


def _tokens(graph: GraphBuilder, texts: Value, rules: GraphWords) -> Value:
    """The words of the texts in order, with a ROW_END after each text. There are two at least."""
    spare = f"{ROW_END} {ROW_END}"
    whole = strings.join(graph, strings.with_spare(graph, texts, spare), f" {ROW_END} ")
    for old, new in rules.replacements.items():
        whole = strings.join(graph, strings.split(graph, whole, old), new)
    pieces = strings.split(graph, whole, " ")
    return graph.op("Compress", pieces, graph.op("Not", graph.op("Equal", pieces, graph.constant(""))))


def _word_numbers(graph: GraphBuilder, tokens: Value, numbers: dict[str, int], rules: GraphWords) -> Value:
    """An unknown word is 0."""
    lowered, is_ascii = strings.lower_ascii(graph, tokens)
    plain = {word: number for word, number in numbers.items() if word.isascii()}
    others = {text: numbers[word] for text, word in rules.spellings.items()}
    return graph.op("Where", is_ascii, graph.lookup(lowered, plain, 0), graph.lookup(tokens, others, 0))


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
