"""A prediction log of many small objects."""

import gzip
import json

import pandas as pd
import pytest

import polylogit
from polylogit.data import limits
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source


def write_objects(folder, ids_by_object):
    for number, ids in enumerate(ids_by_object):
        shared = {"time": "2026-01-01T00:00:00+00:00", "model": "m", "version": "1", "digest": "d"}
        lines = [
            json.dumps(shared | {"request_id": name, "inputs": [{"x": 10 * number + at}], "outputs": {}})
            for at, name in enumerate(ids)
        ]
        (folder / f"{number:03}.jsonl.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))


@pytest.mark.parametrize(("chunk_bytes", "chunks"), [(1 << 20, 1), (6500, 4), (100, 80)])
def test_small_objects_share_chunks_and_each_row_keeps_its_location(
    tmp_path, monkeypatch, chunk_bytes, chunks
):
    monkeypatch.setattr(limits, "CHUNK_BYTES", chunk_bytes)
    write_objects(tmp_path, [(f"a{number:02}", f"b{number:02}") for number in range(40)])
    found = [chunk for part in open_source(tmp_path, ReadOptions()).parts for chunk in part()]
    assert len(found) == chunks
    locations = [chunk.origin.place(row) for chunk in found for row in range(len(chunk))]
    assert locations == [f"{tmp_path}/{n:03}.jsonl.gz, line {line}" for n in range(40) for line in (1, 2)]
    ids = [name for chunk in found for name in chunk.columns["request_id"].to_pylist()]
    assert ids == [f"{letter}{number:02}" for number in range(40) for letter in "ab"]


def test_an_error_names_the_object_that_has_the_fault(tmp_path):
    write_objects(tmp_path, [["a"], ["b"], ["c", "a"]])
    labels = pd.DataFrame({"request_id": list("abc"), "label": list("xyx")})
    with pytest.raises(polylogit.PolylogitError, match=r"002\.jsonl\.gz, line 2: the request 'a'"):
        polylogit.train(tmp_path, labels=labels, on="request_id")
