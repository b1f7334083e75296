import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from polylogit import train
from polylogit.errors import PolylogitError, PolylogitWarning
from polylogit.rows.cache import Cache, CachedStage
from polylogit.rows.local import PROGRAM_BYTES, LocalBackend
from polylogit.system.machine import memory_bytes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="looks at open files through /proc"),
    # This comes only when the process passes its earlier peak, which depends on the tests before.
    pytest.mark.filterwarnings("ignore:Memory peaked:polylogit.PolylogitWarning"),
]


def cached_bytes(folder, process="self"):
    """The size of the files in `folder`, named or not, that a process has open."""
    sizes = {}
    for link in list(Path(f"/proc/{process}/fd").iterdir()):
        with suppress(FileNotFoundError):  # another thread may close it at any moment
            if str(link.readlink()).startswith(str(folder)):
                status = link.stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


@pytest.mark.parametrize("cache_bytes", [0, 500_000])
@pytest.mark.parametrize("options", [{"text": "note"}, {"drop": "note", "alpha": 0}])
def test_streaming_gives_the_model_that_memory_gives(files, scratch, cache_bytes, options):
    held = train(files, "y", **options)
    stages, sizes = [], []

    def progress(stage):
        stages.append(stage)
        sizes.append(cached_bytes(scratch))

    streamed = train(files, "y", **options, memory_limit=PROGRAM_BYTES + 3 * cache_bytes, progress=progress)
    assert f"reading: 12,000 rows, cached in {scratch}" in stages
    assert sizes[-1] > 0
    assert streamed.predictor.content == held.predictor.content
    assert cached_bytes(scratch) == 0


def test_rows_that_fit_never_touch_the_disk(files, scratch):
    sizes = set()
    train(files, "y", drop="note", folds=0, progress=lambda _: sizes.add(cached_bytes(scratch)))
    assert sizes == {0}


def test_a_cached_slice_takes_only_its_own_space(scratch, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 1000)
    x = np.random.default_rng(0).normal(size=50_000)
    table, sizes = pa.table({"x": x, "y": (x + np.sin(1e4 * x) > 0).astype(int)}), []
    train(table, "y", folds=0, memory_limit="1MB", progress=lambda _: sizes.append(cached_bytes(scratch)))
    assert 0 < max(sizes) < 4 * table.nbytes


@given(
    st.lists(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_side=0, max_side=40, max_dims=2)))
)
def test_any_array_comes_back_from_disk_as_it_was(originals):
    chunks = [{"plain": a, "turned": a.T, "strided": a[::2]} for a in originals]
    stage = CachedStage(Cache(0))
    for chunk in chunks:
        stage.add(chunk)
    for cached, chunk in zip(stage(), chunks, strict=True):
        for name, array in cached.load().items():
            np.testing.assert_array_equal(array, chunk[name])


def test_a_stage_is_given_up_while_the_next_is_made(scratch, monkeypatch):
    monkeypatch.setattr("polylogit.rows.cache._MIN_FILE_BYTES", 0)
    first = LocalBackend(1000).rows([lambda: (np.full(10_000, n) for n in range(100))]).persist()
    whole, sizes = cached_bytes(scratch), []
    second = first.map(np.negative).persist(lambda _: sizes.append(cached_bytes(scratch)))
    assert max(sizes) < 1.4 * whole
    assert [chunk[0] for chunk in second] == list(range(0, -100, -1))
    with pytest.raises(RuntimeError, match="used up"):
        first.reduce(len)


def test_the_cache_goes_with_an_error(files, scratch):
    with pytest.raises(PolylogitError, match="no class") as raised:
        train(files, "y", drop="note", reference="draw", memory_limit="1MB")
    assert raised.tb is not None  # which keeps the trainer's variables alive
    assert cached_bytes(scratch) == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing(in_mid_fit, scratch, stop):
    with in_mid_fit("--memory-limit", "1MB") as process:
        cached = cached_bytes(scratch, process.pid)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert cached > 0
    assert process.returncode != 0
    assert not list(scratch.iterdir())


def test_a_full_disk_is_named(files, scratch, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: Path("/dev/full").open("r+b", 0))  # noqa: SIM115
    with pytest.raises(PolylogitError, match=f"cached in {scratch}: the disk is full.*TMPDIR"):
        train(files, "y", memory_limit="1MB")


def test_ten_times_the_rows_take_no_more_memory_to_train_predict_and_evaluate(tmp_path):
    random = np.random.default_rng(0)
    x = random.standard_normal((100_000, 40), np.float32)
    np.save(tmp_path / "rows.npy", np.column_stack([x, x[:, 0] + random.logistic(size=len(x)) > 0]))
    program = """if True:
        from polylogit import cli
        from polylogit.system import machine
        for copies in (2, 20):
            for line in (
                "train --label -1 --out m.onnx --folds 0 --memory-limit 300MB",
                "predict m.onnx --out p.parquet",
                "evaluate m.onnx",
            ):
                cli.app(line.split() + ["rows.npy"] * copies, standalone_mode=False)
            print("peak", machine.peak_memory_bytes())
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    few, many = map(int, re.findall(r"^peak (\d+)$", output, re.MULTILINE))
    assert pq.read_metadata(tmp_path / "p.parquet").num_rows == 2_000_000
    assert many < few + 120e6  # of 300 MB more rows


def test_a_limit_that_was_not_kept_is_reported(frame, monkeypatch):
    monkeypatch.setattr("polylogit.rows.backends.peak_memory_bytes", iter([100e6, 250e6]).__next__)
    with pytest.warns(PolylogitWarning, match="peaked at 250 MB, above memory_limit='200MB'"):
        train(frame[["a", "y"]], "y", folds=0, memory_limit="200MB")


@pytest.mark.parametrize("size", ["lots", "4", "", "-1GB", "0GB", "1 parsec", 0])
def test_a_limit_is_a_size(frame, size):
    with pytest.raises(PolylogitError, match="memory_limit is a size"):
        train(frame, "y", memory_limit=size)


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
@pytest.mark.parametrize(("text", "limit"), [("536870912\n", 2**29), ("max\n", None), (f"{2**63}\n", None)])
def test_a_container_has_its_own_memory(tmp_path, name, text, limit):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text(text)
    assert memory_bytes(tmp_path) == (limit or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
