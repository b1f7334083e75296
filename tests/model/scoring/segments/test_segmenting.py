"""How a column is cut into segments."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.rows.local import LocalRows
from polylogit.scoring.segmenting import plan_segments
from polylogit.values.table import Strings


def named(cells, size=None):
    """Each row's segment."""
    size = size or len(cells)
    chunks = [{"x": cells[start : start + size]} for start in range(0, len(cells), size)]
    [segmenter] = plan_segments(LocalRows.of(chunks))
    return [segmenter.name(segment) for segment in segmenter.segments(cells)]


def sizes(cells, size=None):
    return Counter(name.value for name in named(cells, size))


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=60), st.integers(1, 20))
def test_any_number_lies_in_its_segment_whatever_the_chunks(numbers, size):
    cells = np.array(numbers * 10)
    names = named(cells)
    assert names == named(cells, 10 * size)
    for number, name in zip(numbers, names, strict=False):
        if name.kind == "range":
            low, high = name.bounds
            assert (low is None or low < number) and (high is None or number <= high)
        elif name.kind == "missing":
            assert np.isnan(number)
        else:
            assert float(name.value) == pytest.approx(number, rel=1e-6)


def test_numbers_are_cut_as_pandas_cuts_deciles():
    cells = np.random.default_rng(0).lognormal(size=2000) - 1
    assert pd.factorize(np.array([name.value for name in named(cells)]))[0].tolist() == (
        pd.factorize(pd.qcut(cells, 10, labels=False))[0].tolist()
    )


def test_too_many_numbers_to_count_give_the_same_cuts_in_any_chunks(monkeypatch):
    monkeypatch.setattr("polylogit.scoring.segmenting.MAX_DISTINCT_NUMBERS", 1000)
    cells = np.random.default_rng(0).normal(size=5000)
    assert sizes(cells) == sizes(cells, 300)
    assert list(sizes(cells).values()) == pytest.approx([500] * 10, abs=30)


@pytest.mark.parametrize(("common", "name"), [(0, "up to 0"), (500, "over 100")])
def test_a_number_that_most_rows_have_does_not_swallow_the_others(common, name):
    assert sizes(np.append(np.full(1900, common), np.arange(1.0, 101)))[name] == 1900


def test_flags_and_years_are_a_segment_each():
    assert sizes(np.array([0.0, -0.0, 1, np.nan])) == {"0": 2, "1": 1, "(missing)": 1}
    assert sizes(np.float32([3.9, 10.6]).astype(float)) == {"3.9": 1, "10.6": 1}
    assert len(sizes(np.arange(1980.0, 2025))) == 45


@pytest.mark.parametrize(
    ("days", "first", "count"),
    [
        (3652, "2024", 10),
        (731, "2024-Q1", 8),
        (366, "2024-01", 12),
        (70, "week of 2024-01-01", 10),
        (9, "2024-01-01", 9),
    ],
)
def test_dates_are_cut_by_the_longest_period_that_gives_five(days, first, count):
    found = sizes((np.datetime64("2024-01-01") + np.arange(days)).repeat(20), 1000)
    assert (next(iter(found)), len(found)) == (first, count)


def test_a_date_keeps_the_day_that_it_was_written_with(model, loans):
    rows = loans.assign(when=[f"{year}-01-01T00:30:00+09:00" for year in loans["year"]])
    values = {each["value"] for each in model.evaluate(rows, by="when")["segments"]}
    assert values == set(loans["year"].astype(str))


def test_common_strings_are_found_among_more_than_are_counted(monkeypatch):
    monkeypatch.setattr("polylogit.scoring.segmenting.MAX_COUNTED", 200)
    codes = np.concatenate([np.arange(3, 3000), [0] * 500, [1] * 20, [2] * 19])
    cells = Strings([f"k{n}" for n in range(3000)], np.random.default_rng(0).permutation(codes))
    for size in (None, 50, 700):
        assert sizes(cells, size) == {"k0": 500, "k1": 20, "(pooled)": 3016}
