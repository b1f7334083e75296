"""A bucket gives the rows that a disk gives."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polylogit.buckets import reading
from polylogit.data.read_options import ReadOptions
from polylogit.data.source import open_source
from polylogit.errors import DataError
from polylogit.rows.local import LocalBackend
from polylogit.system.files import files_at
from tests.model.data.formats.test_prediction_log import line
from tests.model.data.test_containers import saved, zipped
from tests.support.buckets import KEY, SECRET
from tests.support.paths import SAVED

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=600).round(5), "y": RANDOM.choice(["a", "é", "b\nc"], 600)})
MATRIX = RANDOM.normal(size=(600, 3))
CSV = FRAME.to_csv(index=False).encode()
LOG = "".join(line([row], request_id=str(at)) for at, row in enumerate(FRAME.to_dict("records"))).encode()
FORMATS = {
    "csv": lambda: CSV,
    "gzip": lambda: gzip.compress(CSV),
    "bzip2": lambda: bz2.compress(CSV),
    "xz": lambda: lzma.compress(CSV),
    "zip": lambda: zipped({"rows.csv": CSV}),
    "parquet": lambda: saved(lambda stream: FRAME.to_parquet(stream, row_group_size=250)),
    "feather": lambda: saved(FRAME.to_feather),
    "xlsx": lambda: saved(lambda stream: FRAME.to_excel(stream, index=False)),
    "jsonl": lambda: FRAME.to_json(orient="records", lines=True).encode(),
    "json": lambda: FRAME.to_json(orient="records").encode(),
    "npy": lambda: saved(lambda stream: np.save(stream, MATRIX)),
    "npy by column": lambda: saved(lambda stream: np.save(stream, np.asfortranarray(MATRIX))),
    "idx": lambda: b"\0\0\x0e\x02\0\0\x02\x58\0\0\0\x03" + MATRIX.astype(">f8").tobytes(),
    "libsvm": lambda: "".join(f"1 1:{a} 7:{b}\n" for a, b, _ in MATRIX).encode(),
    "log": lambda: LOG,
    "log, compressed": lambda: gzip.compress(LOG),
}


def rows_of(given):
    source = open_source(given, ReadOptions())
    chunks = [chunk for part in source.parts for chunk in part()]
    return {name: [cell for c in chunks for cell in c.columns[name].to_pylist()] for name in source.names}


@pytest.fixture
def small_ranges(monkeypatch):
    """Make an object of a few kilobytes a large one."""
    sizes = {"SMALL_OBJECT": 600, "END": 300, "MIN_RANGE": 2000, "MAX_RANGE": 8000, "MAX_READ_AHEAD": 20_000}
    for name, size in sizes.items():
        monkeypatch.setattr(reading, f"{name}_BYTES", size)


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_whole_and_in_ranges(bucket, tmp_path, request, name):
    path = make(tmp_path, {"rows": FORMATS[name]()}) / "rows"
    expected = rows_of(path)
    assert {len(column) for column in expected.values()} == {600}
    url = bucket.upload(path, "my data/rows")
    assert rows_of(url) == expected
    request.getfixturevalue("small_ranges")
    assert rows_of(url) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.tuples(st.none() | st.integers(0, 70_000), st.integers(0, 30_000)), max_size=8))
def test_any_seeks_and_reads_give_a_files_bytes(bucket, small_ranges, steps):
    content = np.random.default_rng(1).bytes(60_000)
    bucket.put("bytes", content)
    expected = io.BytesIO(content)
    with files_at("s3://models/bytes")[0].open("rb") as stream:
        for position, count in steps:
            if position is not None:
                assert stream.seek(position) == expected.seek(position)
            assert stream.read(count) == expected.read(count)
            assert stream.tell() == expected.tell()


def test_prefixes_and_globs_find_what_they_find_on_disk(bucket, tmp_path):
    names = ["a.csv", "a-b.csv", "[b].csv", "c.txt", "_SUCCESS", ".a.crc", "_tmp/d.csv", ".git/e.csv"]
    names += ["a/f.csv", "a/b/g.csv", "ab/h.csv", "_k=1/i%20é#.csv", "empty"]
    folder = make(tmp_path / "t", {name: b"" if name == "empty" else b"x\n1\n" for name in names})
    url = bucket.upload(folder, "t")
    bucket.put("t2/other.csv", b"x\n1\n")
    patterns = [
        "",
        "a",
        "a/",
        "a//b",
        "a.csv",
        "empty",
        "[b].csv",
        "*",
        "*.csv",
        "?.*",
        "[ac].*",
        ".*",
        "none",
    ]
    for pattern in [*patterns, "**", "**/*.csv", "a/**", "*/*.csv", "a*/**/?.csv", "**/b/*", "_tmp", "*/b"]:
        on_disk = [str(path.relative_to(folder)) for path in files_at(f"{folder}/{pattern}")]
        assert [str(path).removeprefix(f"{url}/") for path in files_at(f"{url}/{pattern}")] == on_disk, (
            pattern
        )
    assert len(files_at("s3://models")) == len(files_at(folder)) + 1


def test_partitions_and_a_consoles_folder_markers(bucket, tmp_path):
    FRAME.assign(site=["north", "a b/c"] * 300).to_parquet(tmp_path / "t", partition_cols=["site"])
    url = bucket.upload(make(tmp_path / "t", {"_SUCCESS": b"{}"}), "t")
    for marker in ("t/", "t/site=north/"):
        bucket.put_any_key(marker)
    assert rows_of(url) == rows_of(tmp_path / "t")
    assert set(rows_of(url)["site"]) == {"north", "a b/c"}
    assert not open_source(url, ReadOptions()).warnings


def test_a_delta_table_is_what_its_log_keeps(bucket, tmp_path):
    commits = [
        [{"add": {"path": "old.parquet"}}, {"add": {"path": "kept%20too.parquet"}}],
        [{"remove": {"path": "old.parquet"}}, {"add": {"path": "new.parquet"}}],
    ]
    files = {
        f"_delta_log/{at:020}.json": "\n".join(map(json.dumps, c)).encode() for at, c in enumerate(commits)
    }
    for at, name in enumerate(["old", "kept too", "new"]):
        files[f"{name}.parquet"] = pd.DataFrame({"x": [at]}).to_parquet()
    url = bucket.upload(make(tmp_path / "t", files), "lake/t")
    assert rows_of(url) == rows_of(f"{url}/*.parquet") == rows_of("s3://models/lake") == {"x": [1, 2]}
    bucket.delete("lake/t/new.parquet")
    with pytest.raises(DataError, match="lacks some of its files"):
        rows_of(url)
    bucket.put("lake/t/.hoodie/hoodie.properties", b"a")
    with pytest.raises(DataError, match="a Hudi table"):
        rows_of(url)


def test_local_files_and_objects_are_one_input(bucket, tmp_path):
    path = make(tmp_path, {"rows": CSV}) / "rows"
    assert rows_of([path, bucket.upload(path, "rows")]) == rows_of([path, path])


@pytest.mark.parametrize("change", ["replace", "shorten", "delete"])
def test_an_object_that_changes_gives_no_mixed_rows(bucket, small_ranges, change):
    bucket.put("rows", CSV)
    source = open_source("s3://models/rows", ReadOptions())
    if change == "delete":
        bucket.delete("rows")
    else:
        bucket.put("rows", CSV.replace(b"a", b"z") if change == "replace" else CSV[:100])
    with pytest.raises(DataError, match="replaced or deleted while it was read") as refusal:
        source.first_chunk()
    assert refusal.value.code == "file_changed"


def test_what_is_sent_to_a_worker_holds_no_key(bucket):
    bucket.put("rows", CSV)
    source = open_source("s3://models/rows", ReadOptions())
    sent = pickle.dumps((source.parts, source.files))
    assert not any(secret.encode() in sent for secret in (KEY, SECRET, bucket.endpoint))


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_provider(mock, tmp_path, small_ranges, scheme):
    files = {f"t/k={name}/rows": FORMATS[name]() for name in ("csv", "gzip")}
    mock.objects.update(files)
    expected = rows_of(make(tmp_path, files) / "t")
    assert rows_of(f"{scheme}://models/t") == rows_of(f"{scheme}://models/t/*/r*") == expected


def test_small_objects_take_one_request_each_and_are_fetched_side_by_side(mock):
    for at in range(40):
        mock.objects[f"log/{at:03}.jsonl.gz"] = gzip.compress(line([{"x": at}]).encode())
    together = threading.Barrier(8, timeout=30)

    def hold(method, key, query):
        if method == "GET" and key and key < "log/008":
            together.wait()

    mock.before = hold
    assert rows_of("s3://models/log/")["x"] == list(range(40))
    assert sorted(key for _, key in mock.requests if key) == sorted(mock.objects)
    assert not together.broken


def test_a_log_that_outgrows_the_cache_is_fetched_as_often_as_the_docs_say(mock, monkeypatch):
    monkeypatch.setattr(reading, "CACHE_BYTES", 45_000)
    for at in range(60):
        mock.objects[f"long/{at:02}.jsonl.gz"] = gzip.compress(line([{"x": at}]).encode())
    source = open_source("s3://models/long/", ReadOptions())
    source.digests(LocalBackend())
    assert sum(len(chunk) for part in source.parts for chunk in part()) == 60
    assert mock.requests.count(("GET", "long/30.jsonl.gz")) <= 5


def test_opening_a_large_file_reads_its_ends_and_a_pass_reads_it_about_once(mock):
    frame = pd.DataFrame(np.random.default_rng(2).normal(size=(100_000, 8)), columns=list("abcdefgh"))
    content = mock.objects["rows"] = frame.to_parquet(row_group_size=2000)
    source = open_source("s3://models/rows", ReadOptions())
    assert sum(mock.sent) <= 2 * reading.END_BYTES
    assert sum(len(chunk) for part in source.parts for chunk in part()) == len(frame)
    assert sum(mock.sent) < 1.1 * len(content)
    assert len(mock.sent) <= 5


def test_a_row_group_too_large_to_hold_is_read_a_column_at_a_time(
    bucket, tmp_path, small_ranges, monkeypatch
):
    monkeypatch.setattr("polylogit.data.formats.parquet._MAX_KEPT_BYTES", 100)
    path = make(tmp_path, {"rows": FRAME.to_parquet()}) / "rows"
    assert rows_of(bucket.upload(path, "rows")) == rows_of(path)


def test_the_cache_is_bounded(bucket, monkeypatch):
    monkeypatch.setattr(reading, "CACHE_BYTES", 3 * len(CSV))
    for at in range(8):
        bucket.put(f"t/{at}", CSV)
    assert len(rows_of("s3://models/t")["x"]) == 8 * len(FRAME)
    assert sum(len(span) for _, span in reading._ends._downloads) <= 3 * len(CSV)


def test_a_short_outage_in_a_run_is_waited_out(mock):
    mock.objects["outage"] = CSV
    [path] = files_at("s3://models/outage")
    failures = [(503, b"")] * 3
    mock.before = lambda *_: failures and failures.pop()
    assert path.read_bytes() == CSV


def test_keys_that_may_read_but_not_list(mock):
    mock.objects["open/rows"] = CSV
    mock.before = lambda method, key, query: None if key else (403, b"")
    assert len(rows_of("s3://models/open/rows")["x"]) == len(FRAME)
    with pytest.raises(DataError, match=r"403 Forbidden\. Check the keys"):
        rows_of("s3://models/open")


def test_a_released_log(bucket):
    path = SAVED / "other/log_with_schema.jsonl"
    assert rows_of(bucket.upload(path, "log/a.jsonl")) == rows_of(path)
