"""Errors and warnings as a program meets them: codes, rows, and options as the caller writes them."""

import ast
import inspect
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polylogit
import polylogit_service
from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.data.read_options import ReadOptions
from tests.model.runtime.decisions.conftest import draw
from tests.support import models
from tests.support.paths import DOCS, SAVED

LIBRARY = Path(polylogit.__file__).parent
SERVICE = Path(polylogit_service.__file__).parent
# Version 0.1.0 trained this on `collinear_loans()`, with alpha 0.
WITHOUT_CODES = SAVED / "other/warnings-without-codes.onnx"
CODES = ["collinear_terms", "labels_no_better", "class_never_predicted"]


def collinear_loans():
    loans = draw(3000, 0)
    return loans.assign(again=loans["rate"] * 2)


def warnings_of(function, *args, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*args, **options)
    assert {each.filename for each in caught} == {__file__}
    assert {each.category for each in caught} == {PolylogitWarning}
    return result, [each.message for each in caught]


@pytest.mark.parametrize(
    ("options", "code", "keywords", "flags"),
    [
        ({"on": "id"}, "missing_option", "on needs labels=,", "--on needs --labels,"),
        (
            {"terms": "auto", "intercept": False},
            "conflicting_options",
            "terms='auto' cannot combine with intercept=False,",
            "--terms auto cannot combine with --no-intercept,",
        ),
        (
            {"threshold": 0.3, "cost": {"bad": 2}},
            "conflicting_options",
            "threshold and cost= each",
            "--threshold and --cost each",
        ),
        (
            {"memory_limit": "--drop"},
            "invalid_option",
            "memory_limit is a size with its unit, such as 500MB or 4GiB, not '--drop'.",
            "--memory-limit is a size with its unit, such as 500MB or 4GiB, not '--drop'.",
        ),
    ],
)
def test_an_error_has_a_code_and_names_options_in_both_ways(options, code, keywords, flags):
    with pytest.raises(PolylogitError) as caught:
        train(draw(200, 0), "status", **options)
    assert caught.value.code == code
    assert str(caught.value).startswith(keywords)
    assert caught.value.with_flags().startswith(flags)


def test_the_commands_name_flags_in_errors_and_warnings(command, tmp_path):
    collinear_loans().to_csv(tmp_path / "loans.csv", index=False)
    line = ["train", tmp_path / "loans.csv", "--label", "status", "--out", tmp_path / "m.onnx"]
    refused = command(*line, "--on", "id")
    assert refused.stderr.startswith("error: --on needs --labels,")
    done = command(*line, "--alpha", 0, "--json")
    metrics = json.loads(done.stdout)
    assert metrics["warning_codes"] == CODES
    assert re.findall("^warning: (.*)", done.stderr, re.MULTILINE) == metrics["warnings"]
    assert "say with --cost" in metrics["warnings"][-1]


def test_training_warns_with_keywords_and_stores_flags_and_codes():
    model, found = warnings_of(train, collinear_loans(), "status", alpha=0)
    assert [each.code for each in found] == model.metrics["warning_codes"] == CODES
    assert [each.with_flags() for each in found] == model.metrics["warnings"]
    assert "say with cost= what" in str(found[-1])
    decided = model.decide(threshold=0.1).metrics
    assert (decided["warnings"], decided["warning_codes"]) == (model.metrics["warnings"][:1], CODES[:1])


def test_decide_drops_the_same_warnings_from_a_file_without_codes():
    model = Model.load(WITHOUT_CODES)
    assert len(model.metrics["warnings"]) == 3
    assert "warning_codes" not in model.metrics
    decided = model.decide(threshold=0.1)
    assert decided.metrics["warnings"] == model.metrics["warnings"][:1]
    assert decided.decide().metrics["warnings"] == model.metrics["warnings"][:1]


def test_a_leak_names_its_column():
    loans = draw(1000, 0)
    _, found = warnings_of(train, loans.assign(lost=(loans["status"] == "bad") * 5.0), "status")
    assert [(each.code, each.column) for each in found] == [("label_leak", "lost")]


def test_a_rows_warning_has_its_code_column_and_first_row(tmp_path):
    model = Model.load(models.mixed().save(tmp_path / "m.onnx"))
    frame = pd.DataFrame({"island": ["Dream"] * 6 + ["Atlantis", "Dream", "Mu"], "mass": np.ones(9)})
    (tmp_path / "parts").mkdir()
    frame[:5].to_csv(tmp_path / "parts/a.csv", index=False)
    frame[5:].to_csv(tmp_path / "parts/b.csv", index=False)
    for rows in (frame, frame.to_dict("records"), tmp_path / "parts"):
        _, [warning] = warnings_of(model.predict, rows)
        assert (warning.code, warning.row, warning.column) == ("unseen_category", 6, "island")
        assert str(warning).endswith("so it counts as none of the known ones. The column has 2 such rows.")


def calls_in(package):
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call):
                yield path, node


def texts_in(node):
    return [
        each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and type(each.value) is str
    ]


def test_the_library_names_every_keyword_as_an_option_and_no_other():
    keywords = set(ReadOptions.flags())
    for function in (train, Model.evaluate, Model.load):
        keywords |= set(inspect.signature(function).parameters)
    options = set()
    flags = set()
    for path, call in calls_in(LIBRARY):
        name = ast.unparse(call.func)
        if path.parent.name == "cli":
            continue
        if name == "Option":
            options.update(texts_in(call.args[0]))
        elif name.endswith(("Error", "Warning", "require", "column")):
            message = re.sub("`optimum-cli .*?`", "", " ".join(texts_in(call)))  # another program's flags
            found = re.findall(r"--(?:no-)?([a-z][a-z0-9-]+)", message)
            flags.update((path.name, flag.replace("-", "_")) for flag in found)
    assert {"alpha", "cost"} <= options <= keywords
    assert [(file, flag) for file, flag in flags if flag in keywords] == []


def test_every_code_is_documented():
    codes = set()
    for path in (*LIBRARY.rglob("*.py"), *SERVICE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            is_keyword = isinstance(node, ast.keyword) and node.arg == "code"
            is_assigned = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code"
            if is_keyword or is_assigned:
                codes.update(texts_in(node.value))
    codes.discard("code")  # the key under which `Client` finds one
    section = (DOCS / "reference/http.md").read_text().partition("## Codes")[2]
    assert len(codes) > 50
    assert codes - set(re.findall(r"`(\w+)`", section)) == set()
