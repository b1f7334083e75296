"""Normalisation against the standard library's, which must never be given a long run of accents to order."""

import random
import unicodedata

import pytest

from polylogit.schema.fields import UNSEEN, CategoryField
from polylogit.schema.spelling import PIECE, normalised
from polylogit.transforms.tokenization import words

# Accents of several classes, and characters that decompose into nothing but accents.
ACCENTS = "\u0301\u0316\u0308\u0345\u05b0\u0344\u0f73\uff9e\U0001d165"
LETTERS = "ae é ᾄ ﬁ ｶ ，한\u1100\u1161\u11a8\u0b47\u0b3e\ufdfa"


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_it_gives_what_the_standard_library_gives(form):
    chance = random.Random(0)
    for alphabet in (LETTERS, LETTERS + ACCENTS, ACCENTS * 20 + "e", "plain é"):
        for _ in range(20):
            text = "".join(chance.choices(alphabet, k=chance.randrange(4 * PIECE)))
            assert normalised(form, text) == unicodedata.normalize(form, text)


@pytest.mark.parametrize("pair", ["\u0301\u0316", "\u0f73\u0f73", "\u0301\uff9e"])
def test_stacked_accents_are_in_order_before_they_are_normalised(monkeypatch, pair):
    normalize = unicodedata.normalize

    def of_short_or_ordered_text(form, text):
        assert len(text) <= PIECE or unicodedata.is_normalized("NFKD" if "K" in form else "NFD", text)
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", of_short_or_ordered_text)
    text = "late e" + pair * 2_000
    assert words(text)[0] == "late"
    assert CategoryField(name="colour", levels=["red"]).read(text) == UNSEEN
