"""A column is read alike whether it is stacked with others or not."""

import pickle

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from polylogit.data.source import RawChunk
from polylogit.data.type_counts import TypeHints, count_types
from polylogit.values.table import Origin

CELLS = [None, "", "NA", "7", "1.5", "1.250", "2,5", "inf", "12 kg", "a", "[1 2]", "2024-03-04", "3/4/2024"]
columns = st.sets(st.sampled_from(CELLS), min_size=1, max_size=3).flatmap(
    lambda cells: st.lists(st.sampled_from(sorted(cells, key=str)), min_size=5, max_size=5)
)


@given(st.lists(columns, min_size=2, max_size=8))
def test_a_column_gives_the_same_counts_beside_others_as_alone(table):
    arrays = {f"c{at}": pa.array(cells, pa.string()) for at, cells in enumerate(table)}
    assert count_types(arrays, TypeHints()) == {
        name: count_types({name: array}, TypeHints())[name] for name, array in arrays.items()
    }


def test_each_column_of_a_wide_table_keeps_its_own_kind_and_cells(read, monkeypatch):
    monkeypatch.setattr("polylogit.data.stack._STACK_BYTES", 500)
    expected = {}
    for at in range(100):
        expected[f"whole{at}"] = [at, None, at + 1]
        expected[f"kind{at}"] = [None, f"k{at}", "é"]
        expected[f"real{at}"] = [at + 0.5, -1.25, 0]
    rows = [expected, *zip(*expected.values(), strict=True)]
    text = "".join(", ".join("NA" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
    assert read(text) == expected


def test_a_pickled_chunk_keeps_its_columns_in_order_and_leaves_other_rows_behind():
    text = pa.array(["a", None, *["b"] * 100_000])[:2]
    chunk = RawChunk({"x": text, "n": pa.array(range(100_000))[:2], "y": text}, Origin(positions=range(2)))
    pickled = pickle.dumps(chunk)
    assert list(pickle.loads(pickled).columns.items()) == list(chunk.columns.items())
    assert len(pickled) < 2000
