"""A file that is divided among workers gives the rows, and the line numbers, that it gives whole."""

import csv
import gzip
import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError
from polylogit.rows.local import LocalBackend


class Backwards(LocalBackend):
    """Reads as a cluster does: each part from a pickle, and in no helpful order."""

    remote = True

    def rows(self, parts, sizes=()):
        self.parts = len(parts)
        read = [list(pickle.loads(pickle.dumps(part))()) for part in reversed(parts)]
        return [chunk for chunks in reversed(read) for chunk in chunks]


def listed(chunks):
    return [(list(c.origin.positions), [column.to_pylist() for column in c.columns.values()]) for c in chunks]


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polylogit.data.limits.CHUNK_BYTES", 64)
        patch.setattr("polylogit.data.limits.MIN_CHUNK_ROWS", 2)
        yield


@given(
    cells=st.lists(st.text('ab",\n é日', max_size=12), min_size=20, max_size=60),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "shift_jisx0213"]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_quoted_line_breaks_never_end_a_part(tmp_path_factory, cells, encoding, ending):
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows(enumerate(cells))
    path = tmp_path_factory.getbasetemp() / "divided.csv"
    path.write_bytes(f'A title{ending}n,text{ending}-1,a 5" pipe{ending}{text.getvalue()}'.encode(encoding))
    source = open_source(path, ReadOptions(encoding=encoding, skip_rows=1, delimiter=",", header=True))
    chunks = source.rows(backend := Backwards())
    assert backend.parts > 1
    assert listed(chunks) == listed(source.rows(LocalBackend()))
    found = [cell for chunk in chunks for cell in chunk.columns["text"].to_pylist()]
    assert found == ['a 5" pipe', *(cell.strip() for cell in cells)]


@pytest.mark.parametrize("line", ['{"a": %d, "y": "u"}\n\n', "1 3:%d\n# a comment\n"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_other_text_is_divided_unless_it_is_compressed(tmp_path, line, is_compressed):
    content = "".join(line % row for row in range(50)).encode()
    (tmp_path / "rows").write_bytes(gzip.compress(content) if is_compressed else content)
    source = open_source(tmp_path / "rows", ReadOptions())
    assert listed(source.rows(backend := Backwards())) == listed(source.rows(LocalBackend()))
    assert (backend.parts == 1) == is_compressed


@pytest.mark.parametrize("order", "CF")
def test_an_array_and_its_labels_are_read_a_piece_at_a_time(tmp_path, order):
    array, labels = np.arange(300).reshape(50, 2, 3), [f"class {row}" for row in range(50)]
    np.save(tmp_path / "x.npy", np.asarray(array, order=order))
    (tmp_path / "y.txt").write_text("\n".join(["label", *labels]))
    alone = open_source(tmp_path / "x.npy", ReadOptions())
    assert listed(alone.rows(backend := Backwards())) == listed(alone.rows(LocalBackend()))
    assert backend.parts == 25
    chunks = open_labelled(tmp_path / "x.npy", ReadOptions(), tmp_path / "y.txt", Expected()).rows(
        Backwards()
    )
    rows = [row for _, columns in listed(chunks) for row in zip(*columns, strict=True)]
    assert rows == [(*values.ravel(), label) for values, label in zip(array, labels, strict=True)]


def test_chunks_that_are_read_ahead_come_in_order_and_before_a_later_fault(monkeypatch):
    monkeypatch.setattr("polylogit.rows.local.cpu_count", lambda: 2)

    def faulty():
        yield from range(5, 10)
        raise DataError("a bad row")

    chunks = LocalBackend(4 << 30).rows([lambda: range(5), faulty]).serially()
    assert [next(chunks) for _ in range(10)] == list(range(10))
    with pytest.raises(DataError, match="a bad row"):
        next(chunks)
