"""A typed format keeps its types: what is no string passes through no guess."""

import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polylogit import train
from polylogit.errors import DataError


def sheet(path, rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


def test_typed_numbers_take_no_decimal_separator_from_text(read, tmp_path):
    rows = [[2.125, "1,5"], ["3,5", "2,5"], [1.125, "0,5"]]
    expected = {"x": [2.125, 3.5, 1.125], "t": [1.5, 2.5, 0.5]}
    assert read(sheet(tmp_path / "a.xlsx", [["x", "t"], *rows])) == expected
    assert read("".join(json.dumps({"x": x, "t": t}) + "\n" for x, t in rows)) == expected
    assert read(pd.DataFrame(rows, columns=["x", "t"])) == expected
    decimals = {"x": [Decimal("2.125"), Decimal("3.500"), Decimal("1.125")], "t": ["1,5", "2,5", "0,5"]}
    for frame in pd.DataFrame(decimals), pa.table(decimals), pl.DataFrame(decimals):
        assert read(frame) == read(frame, decimal=",") == expected


def test_wide_numbers_keep_their_digits_as_categories(read):
    frame = pl.DataFrame({"x": pl.Series([10**30 + 1, None], dtype=pl.Int128)})
    assert read(frame) == {"x": [1e30, None]}
    assert read(frame, {"x": "string"}) == {"x": [str(10**30 + 1), None]}


def test_pythons_dates_and_durations(read):
    cells = {"d": [date(2020, 1, 2), datetime(2021, 3, 4, 5)], "t": [timedelta(days=2), None]}
    found = read(pd.DataFrame(cells, dtype=object))
    assert found == {"d": [datetime(2020, 1, 2), datetime(2021, 3, 4, 5)], "t": [172800, None]}


def test_sparks_timestamps_reach_far_years(read, tmp_path):
    moments = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    pq.write_table(pa.table({"t": moments}), tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "t") == {"t": moments}


def test_sparks_vectors_may_be_dense_or_sparse(read):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    lists = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    kind = pa.struct({"type": pa.int8(), "size": pa.int32()} | lists)
    assert read(pa.table({"v": pa.array([sparse, dense, None], kind)})) == {"v": [[0, 0, 5], [1, 2, 3], None]}


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_a_saved_frame_trains_as_the_frame_does(tmp_path, save):
    rows = np.arange(40)
    columns = {"x": np.sin(rows), "grade": pd.Categorical(rows % 3), "code": pd.Categorical(["1", "2"] * 20)}
    frame = pd.DataFrame(columns | {"y": rows % 5 > 1}, index=pd.Index(np.cos(rows), name="customer"))
    save(frame, tmp_path / "rows")
    saved, live = (
        train(rows, "y", alpha=0.1, folds=0).predictor.metadata for rows in (tmp_path / "rows", frame)
    )
    assert (saved.columns, saved.layout) == (live.columns, live.layout)
    assert [column.kind for column in saved.columns] == ["numeric", "categorical", "categorical"]


def test_partition_folders_are_columns(read, tmp_path):
    columns = {"x": [1, 2, 3], "town": ["New York", "a/b", None], "year": [2021, 2022, 2023]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "rows", partition_cols=["year", "town"])
    assert read(tmp_path / "rows") == read(str(tmp_path / "rows/*/*/*.parquet")) == columns


def test_a_map_beside_other_columns_is_named():
    counts = pa.array([[(row % 3, 1.0)] for row in range(10)], pa.map_(pa.int32(), pa.float64()))
    with pytest.raises(DataError, match="Column 'counts' is a map"):
        train(pa.table({"x": np.sin(range(10)), "counts": counts, "y": [0, 1] * 5}), "y")


def test_merged_cells_hold_their_value_throughout(read, tmp_path):
    rows = [["Report"], ["site", "x", "z"], ["a", 1, 2], [None, 3, None], ["b", 4, 5]]
    path = sheet(tmp_path / "a.xlsx", rows, ["A1:C1", "A3:A4"])
    assert read(path) == {"site": ["a", "a", "b"], "x": [1, 3, 4], "z": [2, None, 5]}


@pytest.mark.parametrize("name", ["merged.xls", "merged.ods"])
def test_so_do_those_of_the_other_workbooks(read, name):
    """xlwt and odfpy wrote these: a sheet of notes, and a table from C3 that is merged down and across."""
    assert read(Path(__file__).with_name(name)) == {
        "site": ["a", "a", "b"],
        "x": [1, 3, 4],
        "z": [2, None, 4],
    }


def test_a_formula_that_was_never_computed_is_refused_where_it_is_used(tmp_path):
    rows = [[row % 7, f"=A{row}*2", "ab"[row % 2]] for row in range(2, 20)]
    path = sheet(tmp_path / "a.xlsx", [["x", "twice", "y"], *rows])
    with pytest.raises(DataError, match=r"no computed value in column 'twice', from B2 on.*drop='twice'"):
        train(path, "y")
    assert len(train(path, "y", drop="twice", folds=0).predict(path)) == len(rows)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_a_far_stray_cell_is_refused_before_it_takes_memory(tmp_path):
    path = sheet(tmp_path / "a.xlsx", [["x", "y"], [1, "a"], [2, "b"]], XFD900000="stray")
    script = (
        "import resource, sys; from polylogit.data.source import open_source, ReadOptions; "
        "resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)); open_source(sys.argv[1], ReadOptions())"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)
    assert "DataError" in result.stderr
    assert "reaches XFD900000" in result.stderr
