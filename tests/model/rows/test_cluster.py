"""Against a real cluster of two worker processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from polylogit import SoftmaxRegression, train
from polylogit.errors import DataError, PolylogitError, PolylogitWarning
from polylogit.rows.backends import open_backend
from tests.support.clusters import local_cluster
from tests.support.servers import has_ended, wait_until
from tests.support.tables import bent, bent_and_mixed
from tests.support.text_encoders import queries, write_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def address(client):
    client.wait_for_workers(2, timeout=60)
    return client.scheduler.address


def holders(client):
    """The workers that hold rows."""
    return {worker for worker, keys in client.has_what().items() if any("keep" in key for key in keys)}


def assert_same_fit(spread, held):
    assert spread.metrics["objective"] == pytest.approx(held.metrics["objective"], rel=1e-6)
    for name in ("rows", "alpha", "classes", "converged"):
        assert spread.metrics[name] == held.metrics[name]
    assert spread.predictor.metadata.provenance == held.predictor.metadata.provenance


@pytest.mark.parametrize(
    "options",
    [{"text": "note", "alpha": 1e-3}, {"drop": "note", "alpha": 0, "class_weight": "balanced", "time": "c"}],
)
def test_a_cluster_reaches_the_same_optimum(client, address, files, options):
    workers, options = set(), options | {"test": files / "0.parquet"}

    def progress(stage):
        if stage == "exporting":
            workers.update(holders(client))

    def trained(**backend):
        if "class_weight" not in options:
            return train(files, "y", **options, **backend)
        with pytest.warns(PolylogitWarning, match="The standard errors count the balancing weights"):
            return train(files, "y", **options, **backend)

    spread = trained(scheduler=address, progress=progress)
    held = trained()
    assert_same_fit(spread, held)
    assert len(workers) == 2
    for scores in ("validation", "test"):
        assert spread.metrics[scores]["log_loss"] == pytest.approx(held.metrics[scores]["log_loss"], rel=1e-4)


@pytest.mark.parametrize("terms", ["linear", "auto"])
def test_a_cluster_fits_the_same_monotone_model(address, tmp_path, terms):
    rows = bent(4000)
    for part in range(4):
        rows[1000 * part : 1000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    options = {"terms": terms, "increasing": ["a", "wave"], "decreasing": "c"}
    spread = train(tmp_path, "y", scheduler=address, **options)
    before = spread.predict_proba(rows)
    np.testing.assert_allclose(before, train(rows, "y", **options).predict_proba(rows), atol=1e-5)
    assert (spread.predict_proba(rows.assign(a=rows["a"] + 0.1))[:, 1] >= before[:, 1]).all()


def test_a_cluster_chooses_the_same_curves_and_pairs(address, tmp_path):
    rows = bent_and_mixed(4000)
    for part in range(4):
        rows[1000 * part : 1000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    spread, held = train(tmp_path, "y", terms="auto", scheduler=address), train(rows, "y", terms="auto")
    assert "a × b" in held.predictor.metadata.pair_names
    assert spread.predictor.metadata.grids == held.predictor.metadata.grids
    np.testing.assert_allclose(spread.predict_proba(rows), held.predict_proba(rows), atol=1e-5)
    errors = [np.hstack(each.predictor.metadata.curve_errors) for each in (spread, held)]
    np.testing.assert_allclose(*errors, rtol=0.02)


def test_a_cluster_finds_copies_in_other_files_and_scores_the_latest_rows(address, tmp_path):
    rows = bent_and_mixed(300).drop(columns="note")
    for part in range(3):
        rows.to_csv(tmp_path / f"{part}.csv", index=False)
    spread = train(tmp_path, "y", scheduler=address).metrics
    held = train(pd.concat([rows] * 3), "y").metrics
    assert "copies of a row" in spread["validated_on"]
    for scores in ("validation", "latest"):
        assert spread[scores]["log_loss"] == pytest.approx(held[scores]["log_loss"], rel=1e-3)


def test_workers_embed_texts_with_an_encoder_that_they_are_sent(address, tmp_path):
    rows, options, shown = queries(900), {"encoder": write_encoder(tmp_path / "tiny"), "alpha": 1e-3}, []
    for part in range(3):
        rows[300 * part : 300 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    spread = train(tmp_path / "*.csv", "topic", scheduler=address, progress=shown.append, **options)
    held = train(rows, "topic", **options)
    np.testing.assert_allclose(spread.predict_proba(rows), held.predict_proba(rows), atol=1e-4)
    assert any(line.startswith("embedding 900 rows [") for line in shown)


def test_a_frame_is_sent_to_the_workers(address, frame):
    options = {"drop": "note", "folds": 0}
    assert_same_fit(train(frame, "y", **options, scheduler=address), train(frame, "y", **options))


def test_workers_divide_one_csv_and_name_a_bad_line(address, frame, tmp_path, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.CHUNK_BYTES", 100_000)
    frame = frame.astype({"b": object})
    frame.loc[9000, "b"] = "oops"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(DataError, match=r"rows.csv, line 18002, column 'b': expected a number, got 'oops'"):
        train(tmp_path / "rows.csv", "y", drop="note", scheduler=address)


def test_many_results_merge_in_order_and_a_large_function_arrives(address, monkeypatch):
    monkeypatch.setattr("polylogit.rows.partitions.FAN_IN", 3)
    table = np.arange(100_000) * 2
    with open_backend(scheduler=address) as backend:
        rows = backend.rows([lambda n=n: [n] for n in range(20)], [1 << 27] * 20)
        assert rows.reduce(lambda n: {"all": [table[n]]}) == {"all": list(range(0, 40, 2))}
        assert list(rows.map(str)) == list(map(str, range(20)))


def test_predict_scores_many_files_in_order(address, files, command, tmp_path):
    model = train(files, "y", text="note", folds=0)
    model.save(tmp_path / "m.onnx")
    done = command("predict", tmp_path / "m.onnx", files, "--scheduler", address, "--out", tmp_path / "p.csv")
    assert (done.returncode, done.stderr) == (0, "")
    written = pd.read_csv(tmp_path / "p.csv").drop(columns="label")
    np.testing.assert_allclose(written, model.predict_proba(files), atol=1e-6)


@pytest.mark.parametrize("on_cluster", [True, False])
def test_the_estimator_takes_dask_arrays(client, address, frame, on_cluster):
    ordered = frame.sort_values("y")  # so that no block has every class
    X, y, weights = ordered[["a", "b", "c"]].to_numpy(), ordered["y"].to_numpy(str), np.arange(12_000) % 3
    options = {"class_weight": {"win": 2}}
    held, spread = SoftmaxRegression(**options).fit(X, y, weights), SoftmaxRegression(**options)
    with client.as_current() if on_cluster else nullcontext():
        spread.fit(da.from_array(X, (2500, 2)), da.from_array(y, 7000), weights)
    assert spread.objective_ == pytest.approx(held.objective_, rel=1e-6)
    assert list(spread.classes_) == list(held.classes_)
    np.testing.assert_allclose(spread.predict_proba(X), held.predict_proba(X), atol=1e-4)


def test_dask_arrays_of_unknown_length_or_that_do_not_match(frame):
    X, y = (
        da.from_array(frame[["a", "b"]].to_numpy(), 3000),
        da.from_array((frame["y"] == "win").to_numpy(), 3000),
    )
    kept = (X[:, 0] > 0) & (da.arange(12_000, chunks=3000) >= 3000)
    fitted = SoftmaxRegression().fit(X[kept], y[kept])
    expected = SoftmaxRegression().fit(X[kept].compute(), y[kept].compute())
    assert fitted.objective_ == pytest.approx(expected.objective_, rel=1e-6)
    with pytest.raises(DataError, match="one row for each of X's 12,000"):
        SoftmaxRegression().fit(X, y[:-1])


def test_a_worker_killed_in_mid_fit_changes_nothing(client, address, files):
    options, killed = {"text": "note", "alpha": 1e-3, "folds": 0}, []

    def progress(stage):
        if stage.startswith("fitting: iteration 2,"):
            killed.extend(client.run(os.getpid, workers=[min(holders(client))]).values())
            os.kill(killed[0], signal.SIGKILL)

    spread = train(files, "y", **options, scheduler=address, progress=progress)
    assert len(killed) == 1
    assert_same_fit(spread, train(files, "y", **options))


def test_a_local_cluster_listens_on_loopback_and_goes_with_sigterm(in_mid_fit, scratch):
    with in_mid_fit("--scheduler", "local") as process:
        family = [process, *process.children(recursive=True)]
        hosts = {c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"}
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert hosts == {"127.0.0.1"}
    wait_until(lambda: all(map(has_ended, family[1:])), 10)
    assert not list(scratch.iterdir())


def test_an_unreachable_scheduler_is_a_clear_error_in_time(files):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address, begun = f"tcp://127.0.0.1:{closed.getsockname()[1]}", time.monotonic()
        with pytest.raises(PolylogitError, match=f"Cannot reach a Dask scheduler at '{address}'"):
            train(files, "y", scheduler=address)
    assert time.monotonic() - begun < 15


# Makes a scheduler say when it has told a client of its workers, so that it can be killed between two polls.
REPORTING_SCHEDULER = """
import sys
import threading

def report():
    print("Asked for workers", file=sys.stderr, flush=True)

def dask_setup(scheduler):
    def ncores(**options):
        if {dies_in_a_call}:
            report()
            threading.Event().wait()
        scheduler.loop.call_later(0.02, report)  # by when the answer has gone
        return scheduler.get_ncores(**options)

    scheduler.handlers["ncores"] = ncores
"""


@pytest.mark.parametrize("dies_in_a_call", [False, True])
def test_a_scheduler_that_dies_is_a_clear_error(files, scratch, dies_in_a_call):
    preload = REPORTING_SCHEDULER.format(dies_in_a_call=dies_in_a_call)
    line = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", "0"]
    line += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--preload", preload]
    with ExitStack() as stack:
        scheduler = stack.enter_context(subprocess.Popen(line, stderr=subprocess.PIPE, text=True))
        stack.callback(scheduler.kill)
        address = next(said for said in scheduler.stderr if "Scheduler at" in said).split()[-1]
        line = [sys.executable, "-m", "polylogit_service", "train", files, "--label", "y"]
        line += ["--out", scratch / "m.onnx", "--scheduler", address]
        trainer = stack.enter_context(subprocess.Popen(line, stderr=subprocess.PIPE, text=True))
        stack.callback(trainer.kill)
        assert "Asked for workers\n" in scheduler.stderr
        scheduler.kill()
        errors = trainer.communicate(timeout=100)[1]
    assert trainer.returncode == 1
    assert "Traceback" not in errors
    assert address in errors.splitlines()[-1]


def test_a_cluster_with_no_worker_is_a_clear_error(files, monkeypatch):
    monkeypatch.setattr("polylogit.rows.cluster.WORKERLESS_SECONDS", 1)
    with local_cluster(0) as cluster, pytest.raises(PolylogitError, match="has had no worker"):
        train(files, "y", scheduler=cluster.scheduler_address)


def test_without_dask_the_extra_is_named(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(PolylogitError, match=r"pip install 'polylogit\[dask\]'"):
        train(files, "y", scheduler="local")


def test_the_estimator_takes_dask_frames_and_keeps_their_names(client, address, frame, files):
    columns, spread = ["a", "b", "c"], dd.read_parquet(files)
    with client.as_current():
        fitted = SoftmaxRegression().fit(spread[columns], spread["y"])
        nullable = SoftmaxRegression().fit(spread[columns], (spread["y"] == "win").astype("Int64"))
    assert nullable.classes_.tolist() == [0, 1]
    expected = SoftmaxRegression().fit(frame[columns], frame["y"])
    assert fitted.objective_ == pytest.approx(expected.objective_, rel=1e-6)
    assert list(fitted.feature_names_in_) == columns
    assert list(fitted.classes_) == list(expected.classes_)
