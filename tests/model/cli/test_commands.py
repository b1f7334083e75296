"""The commands, as real processes."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from polylogit import Model, train
from tests.support.marks import first_quick
from tests.support.warning_filters import allows


@pytest.fixture(scope="module")
def trained(command, penguins, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "penguins.onnx"
    return path, command("train", penguins, "--label", "species", "--out", path, "--test", penguins, "--json")


def test_train_prints_its_metrics_as_json_and_progress_elsewhere(trained):
    figures = json.loads(trained[1].stdout)
    assert figures.keys() >= {"alpha", "objective", "log_likelihood", "iterations"}
    assert (figures["rows"], figures["converged"]) == (344, True)
    assert figures["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert figures["test"]["accuracy"] >= figures["validation"]["accuracy"] >= 0.97
    assert "reading" in trained[1].stderr


@pytest.mark.slow
def test_train_reads_standard_input_and_summarises_as_text(command, tmp_path):
    text = "Größe;\x1b[2Jkind\n" + "".join(f"{n % 7},5;{'ab'[n % 2]}\n" for n in range(6)) + "1,5;\n"
    done = command(
        "train",
        "-",
        "--label",
        "-1",
        "--out",
        tmp_path / "m.onnx",
        "--encoding",
        "cp1252",
        input=text,
        encoding="cp1252",
    )
    assert "numeric" in done.stdout
    assert "6, and 1 with no label" in done.stdout
    assert "3-fold cross-validation" in done.stdout
    assert "warning: 1 row has no label" in done.stderr
    assert Model.load(tmp_path / "m.onnx").predictor.schema.names == ["Größe"]


def test_predict_writes_a_row_for_each_row(command, trained, penguins):
    table = pd.read_csv(io.StringIO(command("predict", trained[0], penguins, "--keep", "year").stdout))
    rows = pd.read_csv(penguins)
    assert list(table) == ["year", "label", "p_Adelie", "p_Chinstrap", "p_Gentoo"]
    assert table.year.equals(rows.year)
    assert (table.label == rows.species).mean() > 0.97
    np.testing.assert_allclose(table.iloc[:, 2:], Model.load(trained[0]).predict_proba(rows), atol=1e-6)


@allows("alpha_guessed")
def test_predictions_hold_no_formula_and_a_negative_label_stays_a_number(command, write, tmp_path):
    path = write('id,x,label\n"@cmd",0,=1+1\n007,9,-1\n')
    train(path, "label", drop="id").save(tmp_path / "m.onnx")
    done = command("predict", tmp_path / "m.onnx", path, "--keep", "id", "--keep", "label")
    assert [row[:3] for row in csv.reader(io.StringIO(done.stdout))] == [
        ["id", "input_label", "label"],
        ["'@cmd", "'=1+1", "'=1+1"],
        ["007", "-1", "-1"],
    ]


def test_evaluate_gives_the_test_metrics(command, trained, penguins):
    figures, tested = json.loads(command("evaluate", trained[0], penguins, "--json").stdout), trained[1]
    for name in ("accuracy", "log_loss"):
        assert figures[name] == json.loads(tested.stdout)["test"][name]


@pytest.mark.slow
def test_inspect_gives_statsmodels_table(command, tmp_path):
    data = sm.datasets.anes96.load_pandas()
    train(data.exog.assign(PID=data.endog), "PID", alpha=0, folds=0).save(tmp_path / "m.onnx")
    done = command("inspect", tmp_path / "m.onnx", "--json", "--out", tmp_path / "table.csv")
    document, peer = json.loads(done.stdout), sm.MNLogit(data.endog, sm.add_constant(data.exog)).fit(disp=0)
    assert document["features"] == [{"name": name, "kind": "numeric"} for name in data.exog]
    assert document["statistics"]["log_likelihood"] == pytest.approx(-1461.922747, abs=1e-6)
    for table in (pd.DataFrame(document["coefficients"]), pd.read_csv(tmp_path / "table.csv")):
        assert table["class"].tolist() == np.repeat(range(1, 7), 6).tolist()
        assert table.term[:6].tolist() == ["intercept", *data.exog]
        for ours, theirs in (("estimate", peer.params), ("std_error", peer.bse), ("p_value", peer.pvalues)):
            np.testing.assert_allclose(table[ours], theirs.to_numpy().T.ravel(), atol=1e-5)
    printed = command("inspect", tmp_path / "m.onnx", "--reference", "3").stdout
    assert "Class 0, against 3" in printed
    assert f"{peer.prsquared:.4f}" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    first_quick(
        [
            ("train nowhere.csv --label y --out m.onnx", "No file found at nowhere.csv"),
            ("train {data} --label specie --out m.onnx", "no column 'specie'. The nearest is 'species'"),
            ("train {data} --label species --out gone/m.onnx", "the folder gone does not exist"),
            ("train {data} --label species --out {data}", "it is also an input"),
            ("predict {model} {data}* --out {data}", "it is also an input"),
            ("train {data} --label species --out m.onnx --alpha some", "--alpha is auto or a number"),
            ("predict {data} {data}", "not an ONNX model"),
            ("predict {model} {data} --out p.csv --threshold 0.5", "two classes"),
        ]
    ),
)
def test_a_mistake_is_one_line_and_leaves_no_file(command, trained, penguins, tmp_path, line, message):
    data = tmp_path / "data.csv"
    data.write_bytes(penguins.read_bytes())
    done = command(*(word.format(data=data, model=trained[0]) for word in line.split()), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert (list(tmp_path.iterdir()), data.read_bytes()) == ([data], penguins.read_bytes())


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
@pytest.mark.slow
def test_a_huge_libsvm_index_costs_no_memory(write, tmp_path):
    path = write("1 1:1\n2 50000000:1\n", "rows.svm")
    # The peak is read in the process itself, since a child's usage starts from its parent's.
    code = "import sys, polylogit; polylogit.train(sys.argv[1]); print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", code, os.fspath(path)], text=True)
    assert int(status.split("VmHWM:")[1].split()[0]) < 500_000
