"""Segments in the terminal and in the report, and against a baseline."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from polylogit import train
from polylogit.cli.evaluation_text import segment_lines
from polylogit.cli.output import print_lines
from tests.service.http.test_pages import browser, page  # noqa: F401
from tests.support.warning_filters import allows

ODD = ["<script>alert(1)</script>", "$5 or $6_\\frac", "\x1b[2J企鹅", "long " * 50 + "end"]


@pytest.fixture(scope="module")
def odd(loans):
    return loans[:600].assign(**{"<b>$k$": np.resize(ODD, 600)})


@pytest.fixture(scope="module")
def pair(loans):
    """Two models, of which the second did not learn of 2021, and gains in no year."""
    options = {"alpha": 0.001, "categorical": "year", "drop": ["region", "issued"]}
    hidden = loans.assign(year=loans["year"].mask((loans["year"] == 2021) & (loans.index > 20), 0))
    hidden.loc[hidden["year"] == 2021, "outcome"] = "paid"
    return train(loans, "outcome", **options), train(hidden, "outcome", **options)


def test_the_segment_that_lost_is_named(loans, pair):
    old, new = pair
    lost = new.evaluate(loans, baseline=old, by="year", metric="accuracy")["comparison"]["lost_segments"]
    assert [(each["value"], each["metric"]) for each in lost] == [("2021", "log_loss"), ("2021", "accuracy")]
    own = loans[loans["year"] == 2021]
    for each in lost:
        expected = [model.evaluate(own)[each["metric"]] for model in pair]
        assert [each["baseline"], each["new"]] == pytest.approx(expected)
    assert old.evaluate(loans, baseline=new, by="year")["comparison"]["lost_segments"] == []
    assert "lost_segments" not in old.evaluate(loans, baseline=new)["comparison"]


@pytest.mark.slow
def test_equally_good_models_seldom_have_a_segment_named():
    """With a rare class, which many a small segment lacks. Each model knows one half of the truth."""
    random = np.random.default_rng(0)

    def rows(count):
        a, b = random.normal(size=(2, count))
        y = a + b + random.logistic(size=count) > 4
        return pd.DataFrame({"a": a, "b": b, "y": y, "shop": [f"s{n % 100}" for n in range(count)]})

    known = rows(5000).drop(columns="shop")
    old = train(known.drop(columns="b"), "y", alpha=1e-3, folds=0)
    new = train(known.drop(columns="b").rename(columns={"a": "b"}), "y", alpha=1e-3, folds=0)
    found = [new.evaluate(rows(3000), baseline=old, by="shop", metric="accuracy") for _ in range(20)]
    assert sum(bool(each["comparison"]["lost_segments"]) for each in found) <= 1


@pytest.mark.slow
def test_a_lost_segment_is_shown_and_leaves_the_exit_code(loans, pair, tmp_path, command):
    pair[0].save(tmp_path / "old.onnx")
    pair[1].save(tmp_path / "new.onnx")
    others = loans[loans["year"] != 2021]
    pd.concat([*[others] * 10, loans]).to_csv(tmp_path / "rows.csv", index=False)
    line = "evaluate new.onnx rows.csv --baseline old.onnx --by year --metric accuracy --report r.html"
    done = command(*line.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1][:6]) == (0, "Passed")
    assert "year: 2021" in done.stdout
    assert "year: 2021" in (tmp_path / "r.html").read_text("utf-8")
    printed = json.loads(command(*line.split(), "--json", cwd=tmp_path).stdout)
    assert printed["segments"] == pair[1].evaluate(tmp_path / "rows.csv", by="year")["segments"]


@pytest.mark.slow
def test_train_prints_the_segments(penguins, tmp_path, command):
    line = [
        "train",
        penguins,
        "--label",
        "species",
        "--by",
        "sex",
        "--test",
        penguins,
        "--out",
        tmp_path / "m.onnx",
    ]
    text = command(*line).stdout
    assert text.index("Validation rows by sex") < text.index("Test rows by sex")
    segments = json.loads(command(*line, "--json").stdout)["validation"]["segments"]
    assert {each["value"]: each["rows"] for each in segments} == {"male": 168, "female": 165, "(pooled)": 11}


def test_values_cannot_drive_a_terminal_or_stretch_its_table(model, odd):
    segments = model.evaluate(odd, by="<b>$k$")["segments"]
    _, _, head, *rows = segment_lines(segments, model.predictor.metadata)
    assert head.split() == ["<b>$k$", "Rows", "Log", "loss", "Accuracy", "AUC", "Predicted", "Observed"]
    assert all(row.isprintable() and len(row) < 140 for row in rows)
    assert all(f"{each['log_loss']:.3f}" in row for each, row in zip(segments, rows, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "label", ["outcome", pytest.param("year", marks=allows("model_no_better", "class_never_predicted"))]
)
def test_the_report_draws_them_worst_first_as_text_on_a_phone(odd, label, tmp_path, page):  # noqa: F811
    rows = odd[["rate", "<b>$k$", label]]
    model = train(rows, label, by="<b>$k$", drop="<b>$k$", alpha=0.1, report=tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    values = [each["value"] for each in model.metrics["validation"]["segments"]]
    shown = page.locator("#segments tbody th").all_text_contents()
    assert [text[:100] for text in shown] == [value[:100] for value in values]
    assert page.locator("#segments svg").count() == 2
    assert set(ODD[:2]) <= set(page.locator("#segments svg text").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_pandas_finds_a_segment_by_its_value(loans, model, suffix, tmp_path):
    rows = loans.assign(large=loans["income"] > 20_000, flag=(loans["rate"] > 0).astype(int))
    columns = ["large", "flag", "year"]
    if suffix == "parquet":
        rows["branch"] = pd.Categorical(rows.index % 40)
        columns.append("branch")
    getattr(rows, f"to_{suffix}")(tmp_path / f"rows.{suffix}", index=False)
    trained = train(rows, "outcome", features="rate", by=columns, alpha=0.1, folds=2).metrics["validation"]
    for figures in (trained, model.evaluate(tmp_path / f"rows.{suffix}", by=columns)):
        for column in columns:
            found = {each["value"]: each["rows"] for each in figures["segments"] if each["column"] == column}
            assert found == rows[column].astype(str).value_counts().to_dict()


def test_the_rates_name_their_label(loans, model):
    segments = model.evaluate(loans, by="year")["segments"]
    assert segment_lines(segments, model.predictor.metadata)[1].endswith("are of outcome = unpaid.")


def test_a_notebook_shows_the_segments_of_training_as_text(odd):
    rows = odd[["rate", "<b>$k$", "outcome"]]
    model = train(rows, "outcome", by="<b>$k$", features="rate", test=rows, alpha=0.1)
    shown = model._repr_html_()
    assert shown.index("Validation rows by &lt;b&gt;") < shown.index("Test rows by &lt;b&gt;")
    assert "<script" not in shown
    for each in model.metrics["test"]["segments"]:
        assert f"<td>{each['observed']:.1%} " in shown


def test_a_value_that_the_output_cannot_encode_is_spelled_out(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", output)
    print_lines(["Québec 企"])
    output.seek(0)
    assert output.read() == "Québec \\u4f01\n"


@pytest.mark.slow
def test_a_comparison_fits_a_phone(loans, pair, tmp_path, command, page):  # noqa: F811
    pair[0].save(tmp_path / "m.onnx")
    loans.to_csv(tmp_path / "rows.csv", index=False)
    line = "evaluate m.onnx rows.csv --baseline m.onnx --by year --report r.html"
    command(*line.split(), cwd=tmp_path)
    page.goto((tmp_path / "r.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    accuracy, log_loss = (page.locator("#comparison tbody th").nth(at).bounding_box() for at in (0, 1))
    assert accuracy["height"] == pytest.approx(log_loss["height"], abs=2)
