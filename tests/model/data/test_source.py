import hashlib
import io
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.parsing import read_table
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError
from polylogit.rows.local import LocalBackend, LocalRows
from polylogit.schema.fields import StringField
from polylogit.schema.number_field import NumberField
from tests.model.data.conftest import read_tables


def test_files_are_joined_by_name_or_position(read, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,a\n")
    (tmp_path / "b.csv").write_text("Y;X\nb;2\n")
    (tmp_path / "c.csv").write_text("3,c\n")
    (tmp_path / "_SUCCESS").touch()
    expected = {"x": [1, 2, 3], "y": ["a", "b", "c"]}
    assert read(tmp_path) == read(f"{tmp_path}/*.csv") == read(sorted(tmp_path.glob("*.csv"))) == expected
    (tmp_path / "d.csv").write_text("x,z\n1,a\n")
    with pytest.raises(DataError, match=r"d.csv and .*a.csv .* \['y', 'z'\]"):
        read(tmp_path)


def test_a_name_with_brackets_is_not_a_glob(read, tmp_path):
    (path := tmp_path / "rows [1].csv").write_text("x,y\n1,a\n")
    assert read(path) == {"x": [1], "y": ["a"]}


@pytest.mark.parametrize("data", ["no/such/file.csv", "no/such/*.csv", [], 7])
def test_a_wrong_input_is_refused(read, data):
    with pytest.raises(DataError, match=r"No file found at no/such|Expected a path"):
        read(data)


def test_standard_input_can_be_read_twice_and_hashed(monkeypatch):
    content = b"x,y\n1,a\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    source = open_source("-", ReadOptions())
    assert [LocalRows(source.parts).reduce(len) for _ in range(2)] == [1, 1]
    assert source.digests(LocalBackend()) == {"standard input": hashlib.sha256(content).hexdigest()}


def test_a_large_parquet_file_is_parts_of_bounded_chunks_that_keep_their_type(tmp_path, monkeypatch):
    monkeypatch.setattr("polylogit.data.formats.parquet._MAX_PART_BYTES", 1000)
    x = np.arange(200_000, dtype=np.float32)
    pq.write_table(pa.table({"x": x}), tmp_path / "big", row_group_size=100_000)
    source = open_source(tmp_path / "big", ReadOptions())
    tables = read_tables(source, {"x": None})
    assert [table.origin.key for table in tables] == [(0, 0), (0, 65_536), (1, 0), (1, 65_536)]
    np.testing.assert_array_equal(np.concatenate([table.columns["x"] for table in tables]), x, strict=True)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_parts_and_steps_can_be_sent_to_a_worker(tmp_path, writer):
    getattr(pd.DataFrame({"x": [1.5, 2], "y": ["a", "b"]}), writer)(path := tmp_path / "rows.xlsx")
    source = open_labelled(path, ReadOptions(), np.array(["p", "q"]), Expected())
    fields = {"x": NumberField(name="x"), "label": StringField(name="label")}
    rows = LocalRows(source.parts).map(partial(read_table, fields, ()))
    (table,) = pickle.loads(pickle.dumps(rows))
    assert (table.columns["x"].tolist(), table.columns["label"].tolist()) == ([1.5, 2], ["p", "q"])


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("penguins/penguins.csv", {}),
        ("anes96/anes96.csv", {"sep": "\t", "quotechar": "'"}),
        ("wine/winequality-red.csv", {"sep": ";"}),
        ("titanic/titanic.csv", {}),
        ("myopia/myopia.csv", {"sep": ";", "decimal": ","}),
        ("banking77/test.csv", {}),
        ("adult/adult.test", {"skiprows": 1, "names": [f"c{n}" for n in range(1, 16)], "na_values": " ?"}),
    ],
)
def test_public_files_need_no_options_to_read_as_pandas_does_with_them(read, public_data, name, peer):
    frame = pd.read_csv(public_data / name, **peer).astype(object)
    expected = {
        column: [None if pd.isna(cell) else cell.strip() if isinstance(cell, str) else cell for cell in cells]
        for column, cells in frame.items()
    }
    assert read(public_data / name) == expected
