import gzip
import io
import json
import struct
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file

from polylogit.errors import DataError

COLUMNS = {
    "kind": ["a", "b", None],
    "mass": [1.5, None, 3.0],
    "count": [1, 2, 30],
    "alive": [True, False, None],
    "seen": [datetime(2024, 1, 2, 3, 4), None, datetime(2024, 5, 6)],
}
EXPECTED = COLUMNS | {"alive": ["true", "false", None]}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
ROWS = [list(COLUMNS), *(list(record.values()) for record in RECORDS)]


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def npy(array):
    return saved(lambda stream: np.save(stream, array))


def idx(array, code=8):
    return struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape) + array.tobytes()


INPUTS = {
    "csv": lambda: pl.DataFrame(COLUMNS).write_csv(),
    "xlsx": lambda: workbook(data=ROWS),
    "xlsx with notes": lambda: workbook(
        notes=[["a"], ["b"]], data=[[], [None, "Title"], *([None, *r] for r in ROWS)]
    ),
    "parquet": lambda: saved(pd.DataFrame(COLUMNS, index=[7, 3, 9]).to_parquet),
    "json lines": lambda: "".join(json.dumps(record, default=str) + "\n\n" for record in RECORDS),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes().astype({"kind": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS).cast({"kind": pl.Categorical}),
}


@pytest.mark.parametrize("name", INPUTS)
def test_every_format_gives_the_same_table(read, name):
    assert read(INPUTS[name]()) == EXPECTED
    assert read(INPUTS[name](), {"count": "verbatim"})["count"] == ["1", "2", "30"]


def test_typed_values_are_spelled_as_a_csv_would(read):
    frame = pa.table(
        {"x": [3.0, 0.1, np.nan, 123456789012.0], "y": pa.array([0.1, 2, None, -1], pa.float32())}
    )
    assert read(frame, {"x": "verbatim", "y": "string"}) == {
        "x": ["3", "0.1", None, "123456789012"],
        "y": ["0.1", "2", None, "-1"],
    }


def test_unusual_column_types(read):
    frame = pd.DataFrame(
        {
            "mixed": ["a", 1],
            "decimal": [Decimal("1.25"), None],
            "zoned": pd.to_datetime(["2024-01-01T02:00+02:00", None]),
            "span": pd.to_timedelta(["90s", None]),
            "vector": [np.array([1, 2], np.float32), None],
            "half": np.array([1.5, np.nan], np.float16),
            "nested": [{"a": 1}, None],
            "bins": pd.cut([1, 3], [0, 2, 4], labels=["low", "high"]),
        }
    )
    assert read(frame) == {
        "mixed": ["a", "1"],
        "decimal": [1.25, None],
        "zoned": [datetime(2024, 1, 1), None],
        "span": [90, None],
        "vector": [[1, 2], None],
        "half": [1.5, None],
        "nested": ['{"a": 1}', None],
        "bins": ["low", "high"],
    }


def test_a_workbook_of_several_tables_needs_a_sheet(read):
    book = workbook(first=[["x", "y"], [1, 2]], Second=ROWS)
    with pytest.raises(DataError, match="sheet= from 'first', 'Second'"):
        read(book)
    with pytest.raises(DataError, match="no sheet 'third'"):
        read(book, sheet="third")
    assert read(book, sheet="second") == read(book, sheet="2") == EXPECTED


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_workbooks_number_cells_are_not_read_by_the_decimal_separator_of_its_text(read, options):
    content = workbook(data=[["typed", "text"], [1.234, "1,5"], [None, "2,25"], [2.125, "3"]])
    assert read(content, **options) == {"typed": [1.234, None, 2.125], "text": [1.5, 2.25, 3]}


def test_json_keys_may_differ_from_line_to_line(read):
    text = '{"a": 1, "v": [1, 2]}\n{"b": "x", "a": NaN}\n{"a": "2"}\n'
    assert read(text) == {"a": [1, None, 2], "v": [[1, 2], None, None], "b": [None, "x", None]}


IMAGES = np.arange(60, dtype=np.uint8).reshape(10, 2, 3)


@pytest.mark.parametrize(
    "data",
    [
        IMAGES,
        npy(IMAGES),
        npy(np.asfortranarray(IMAGES)),
        gzip.compress(idx(IMAGES), mtime=0),
        idx(IMAGES.astype(">f4"), 13),
    ],
    ids=["array", "npy", "by column", "idx", "idx floats"],
)
def test_images_are_flattened_by_rows(read, data, small_chunks):
    assert np.array_equal(np.transpose(list(read(data).values())), IMAGES.reshape(10, 6))


@pytest.mark.parametrize(
    "content", [npy(np.arange(10) % 2), idx(np.uint8([0, 1] * 5)), b"y\n" + b"0\n1\n" * 5]
)
def test_labels_come_from_a_second_file(read, tmp_path, content):
    (labels := tmp_path / "labels").write_bytes(content)
    assert read(IMAGES, {"label": "verbatim"}, labels=labels)["label"] == ["0", "1"] * 5
    for images in (IMAGES[:9], np.vstack([IMAGES, IMAGES])):
        with pytest.raises(DataError, match=f"{len(images)} rows but 10 labels"):
            read(images, labels=labels)


def test_libsvm_keeps_labels_and_indices_as_written(read):
    text = "# note\n+1 qid:3 50000000:1e-2 0:2 # more\r\n\n01\n-1\t7:-.5 \n3:1\n"
    assert read(text, {"label": "verbatim"}) == {
        "label": ["+1", "01", "-1", None],
        "features": [{0: 2, 50_000_000: 0.01}, {}, {7: -0.5}, {3: 1}],
    }


def test_libsvm_agrees_with_scikit_learn(read, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 7)
    x = np.random.default_rng(0).integers(0, 3, (40, 9)) / 4
    rows = read(saved(lambda stream: dump_svmlight_file(x, np.arange(40), stream)))["features"]
    assert [[row.get(index, 0) for index in range(9)] for row in rows] == x.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n2 1:1\n1 2:x\n", "line 3: '2:x' is not index:value"),
        ("1 1:1\n2 3:1 1:1 3:2\n", "line 2: '3:2' repeats an index"),
        ("1 1:1e999\n", "line 1: .* too large"),
        ('{"a": 1}\n{"a": 2\n', "line 2: this is not one whole JSON object"),
        ('[1.5, 2, "a"]\n[2.5, 3, "b"]\n', "line 1: this is not one whole JSON object"),
        ('# exported\n{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "line 1: this is not one whole JSON object"),
        ('[\n{"a": 1},\n', "record 2: the array has no end"),
        ('{"a": ' + "[" * 100_000 + "\n", "line 1"),
        (npy(IMAGES)[:-1], "cut short"),
        (npy(IMAGES)[:20], "header"),
        (idx(IMAGES)[:9], "header"),
        (npy(np.array([{}])), "pickled"),
        (npy(np.array([[1.0], [np.inf]])), "row 2, column 'c1': inf is beyond"),
        (npy(np.zeros((2, 2), complex)), "not rows of numbers"),
        (saved(lambda stream: pq.write_table(pa.table(COLUMNS), stream))[:-9], "damaged or cut short"),
        (workbook(data=ROWS)[:-99], "as a workbook"),
        (workbook(data=[[], ["x", "y"], [1, 1], [2, 2], ["two", 2]]), "sheet 'data', row 5, column 'x'"),
        (workbook(data=[]), "is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)
