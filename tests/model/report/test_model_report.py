import base64
import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.datasets import load_digits

from polylogit import PolylogitError, PolylogitWarning, SoftmaxRegression, train
from polylogit.metrics.classification import Quality, ScoredRows
from polylogit.report.model_report import write_report
from polylogit.report.weights import class_weights
from polylogit.runtime.predictor import Predictor


def words(path):
    """What a reader sees."""
    text = re.sub(r"<style.*?</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S)
    found = " ".join(html.unescape(text).split())
    assert not re.search(r"\b(nan|inf|None)\b", found)
    return found


@pytest.fixture(scope="module")
def loans():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"income": random.normal(5e4, 2e4, 600), "rate": random.normal(0.05, 0.01, 600)})
    odds = (5e4 - frame.income) / 1e4 + 50 * (frame.rate - 0.05)
    return frame.assign(outcome=np.where(odds + random.logistic(size=600) > 0, "unpaid", "paid"))


def test_two_classes_get_a_curve_and_thresholds_from_the_test_rows(loans, tmp_path, command):
    loans[:400].to_csv(tmp_path / "old.csv", index=False)
    loans[400:].to_csv(tmp_path / "new.csv", index=False)
    line = "train old.csv --label outcome --test new.csv --threshold 0.35 --out m.onnx --report r.html"
    assert command(*line.split(), cwd=tmp_path).returncode == 0
    text, metrics = words(tmp_path / "r.html"), Predictor.load(tmp_path / "m.onnx").metadata.metrics
    assert f"Accuracy {metrics['test']['accuracy']:.2%} majority class" in text
    assert f"AUC {metrics['test']['auc']:.4f}" in text
    assert f"validation rows (5-fold cross-validation) {metrics['validation']['accuracy']:.2%}" in text
    assert text.count("From 200 rows of new.csv.") == 4
    for part in ("ROC curve", "0.35 (in use)", "Reliability diagram", "Alpha path", "Convergence"):
        assert part in text


def test_weights_are_ranked_by_their_effect_and_not_by_their_units(loans):
    [unpaid] = class_weights(train(loans, "outcome", alpha=0, folds=0).predictor)
    income, rate = unpaid.largest
    assert (unpaid.label, income.term) == ("unpaid", "income")
    assert abs(income.value) < abs(rate.value)
    assert income.effect == pytest.approx(income.value * loans.income.std(ddof=0))


def test_one_columns_many_categories_do_not_hide_the_other_columns(loans):
    # Most rows come again with the rate mirrored, which leaves it a smaller effect than twenty branches have.
    branches = loans.assign(branch=[f"b{row % 60}" for row in range(600)])
    branches = pd.concat([branches, branches.assign(rate=0.1 - loans.rate)[:560]])
    [unpaid] = class_weights(train(branches, "outcome", alpha=1e-6, folds=0, drop=["income"]).predictor)
    sizes = [abs(weight.effect) for weight in unpaid.largest]
    assert (len(sizes), unpaid.largest[-1].term) == (20, "rate")
    assert sizes == sorted(sizes, reverse=True)


def test_training_rows_are_a_last_resort_and_are_called_so(loans, tmp_path):
    model = train(loans, "outcome", folds=0, report=tmp_path / "r.html")
    text = words(tmp_path / "r.html")
    assert "From 600 training rows" in text
    assert "flatter it" in text
    assert f"Accuracy {np.mean(model.predict(loans) == loans.outcome):.2%}" in text


def test_an_images_weights_are_drawn_the_right_way_up(tmp_path):
    images = np.random.default_rng(0).normal(size=(300, 4, 6))
    with pytest.warns(PolylogitWarning, match="one column alone: 'c6'"):
        train(images, labels=1 * (images[:, 0, 5] > 0), alpha=0.01, report=tmp_path / "r.html")
    [encoded] = re.findall(r'src="data:image/png;base64,(.*?)"', (tmp_path / "r.html").read_text("utf-8"))
    red = imread(io.BytesIO(base64.b64decode(encoded)))[..., 0]
    assert (red.shape, np.unravel_index(red.argmin(), red.shape)) == ((4, 6), (0, 5))


# scikit-learn suspects a regression where every row has its own class.
@pytest.mark.filterwarnings("ignore:The number of unique classes:UserWarning")
@pytest.mark.parametrize("classes", [2, 77, 1500])
def test_any_number_of_classes_gives_a_small_page_even_from_rows_of_one_class(classes, tmp_path):
    x, y = load_digits().data[:1500, 20:24], np.arange(1500) % classes
    SoftmaxRegression(alpha=10).fit(x, y).to_onnx(tmp_path / "m.onnx")
    predictor = Predictor.load(tmp_path / "m.onnx")
    quality = Quality.of(predictor.probabilities(predictor.schema.validate(x)), 0 * y)
    write_report(tmp_path / "r.html", predictor, [ScoredRows("Test", "rows", quality)])
    assert f"{classes:,} classes" in words(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 1e6


def test_a_report_never_replaces_its_input_and_a_bad_path_costs_no_fit(loans, tmp_path):
    loans.to_csv(data := tmp_path / "loans.csv", index=False)
    for path, problem in ((data, "also an input"), (tmp_path / "absent" / "r.html", "does not exist")):
        stages = []
        with pytest.raises(PolylogitError, match=problem):
            train(data, "outcome", report=path, progress=stages.append)
        assert stages == ["reading"]
