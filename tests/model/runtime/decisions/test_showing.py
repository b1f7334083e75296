"""Weights, reason codes and messages, as a person reads them."""

import re
from importlib.metadata import version

import pytest

import polylogit
from polylogit import train
from polylogit.report.weights import class_weights
from polylogit.runtime.example_rows import typical_row
from tests.support.servers import Server


def test_inspect_prints_one_sorted_table_of_whole_log_odds(command, costly, loans, tmp_path):
    costly.save(tmp_path / "m.onnx")
    shown = command("inspect", tmp_path / "m.onnx").stdout
    assert re.findall("^Class .*", shown, re.MULTILINE) == ["Class bad, against good"]
    table = [line.split() for line in shown.partition("\nintercept")[2].partition("\n\n")[0].splitlines()[1:]]
    effects = [abs(float(row[2])) for row in table]
    assert effects == sorted(effects, reverse=True)
    halves = {each["class"]: each["estimate"] for each in costly.coefficients() if each["term"] == "rate"}
    assert (table[0][0], float(table[0][1])) == (
        "rate",
        pytest.approx(halves["bad"] - halves["good"], rel=1e-4),
    )
    assert [row[3] for row in table if row[0] == "grade=C"] == [f"{(loans['grade'] == 'C').sum():,}"]


def test_a_level_of_two_rows_ranks_below_common_ones(loans):
    rows = loans.copy()
    rows.loc[rows[rows["status"] == "bad"].index[:2], "grade"] = "Z"
    [good] = class_weights(train(rows, "status", alpha=1e-4).predictor)
    weights = {each.term: each for each in good.largest}
    assert abs(weights["grade=Z"].value) > abs(weights["grade=C"].value)
    assert list(weights).index("grade=Z") > list(weights).index("grade=C")
    assert weights["grade=Z"].rows == 2


def test_a_contribution_has_its_cell(plain):
    row = {"rate": 19.99, "income": None, "owner": 1, "grade": "C"}
    [explanation] = plain.explain([row])
    assert {each["feature"]: each["cell"] for each in explanation["contributions"]} == row


def test_the_typical_row_holds_values_that_training_had(plain, loans):
    row = typical_row(plain.predictor)
    assert row["owner"] == 0
    assert all(value in loans[name].tolist() for name, value in row.items())


def test_a_notebook_sees_the_version_and_what_the_model_is(costly):
    assert polylogit.__version__ == version("polylogit")
    assert repr(costly).startswith("<polylogit.Model: classes ['good', 'bad'], columns ['rate', ")


def test_openapi_is_grouped_by_protocol_with_our_own_first(plain, tmp_path):
    plain.save(tmp_path / "m.onnx")
    with Server(tmp_path / "m.onnx") as server:
        spec = server.http.get("/openapi.json").json()
    groups = {path: next(iter(operations.values()))["tags"][0] for path, operations in spec["paths"].items()}
    assert list(dict.fromkeys(groups.values())) == [tag["name"] for tag in spec["tags"]]
    assert next(iter(groups.items())) == ("/predict", "polylogit")
    assert (groups["/metrics"], groups["/invocations"]) == ("polylogit", "SageMaker and MLflow")
