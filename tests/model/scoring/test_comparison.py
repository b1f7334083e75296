"""The release gate."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from polylogit import PolylogitError, train
from polylogit.artifact.embedder import TextEmbedder
from polylogit.data.read_options import ReadOptions
from polylogit.scoring.comparison import ReleaseGate
from polylogit.scoring.labelled_rows import LabelledRows
from tests.support.text_encoders import queries, write_encoder


@pytest.fixture(scope="module")
def digits():
    frame = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
    return frame[:1200], frame[1200:]


def fitted(frame, **options):
    return train(frame, "target", alpha=1e-3, folds=0, **options)


@pytest.fixture(scope="module")
def good(digits):
    return fitted(digits[0])


@pytest.fixture(scope="module")
def poor(digits):
    return fitted(digits[0].iloc[:, 40:])


def compare(new, old, rows, tolerance=None):
    gate = ReleaseGate(new.predictor, old.predictor, tolerance, None)
    labelled = LabelledRows(new.predictor.schema, new.classes, rows, ReadOptions())
    return labelled.assess(new.predictor, gate=gate).comparison


@pytest.mark.filterwarnings("ignore:The probabilities are worse")
def test_models_with_different_columns_are_paired_row_by_row(good, poor, digits):
    test, found = digits[1], compare(poor, good, digits[1])
    y = test.target.to_numpy()
    new, old = poor.predict(test) == y, good.predict(test) == y
    assert (found["gained"], found["lost"]) == ((new & ~old).sum(), (old & ~new).sum())
    assert found["changed"] == (poor.predict(test) != good.predict(test)).sum()
    assert (found["accuracy"]["new"], found["accuracy"]["baseline"]) == (new.mean(), old.mean())
    paired = stats.ttest_rel(1.0 * new, 1.0 * old).confidence_interval()
    assert found["accuracy"]["interval"] == pytest.approx(paired, abs=0.002)
    losses = [-np.log(model.predict_proba(test)[np.arange(len(y)), y]) for model in (poor, good)]
    paired = stats.ttest_rel(*losses).confidence_interval()
    assert found["log_loss"]["interval"] == pytest.approx(paired, rel=1e-5)
    net = pd.Series(1 * old - 1 * new).groupby(y).sum()
    assert [each["net_lost"] for each in found["worst_classes"]] == net.nlargest(5).tolist()
    assert all(net[each["class"]] == each["net_lost"] for each in found["worst_classes"])
    assert not found["passed"]
    assert compare(good, poor, test)["passed"]
    assert compare(poor, good, test, tolerance=-found["accuracy"]["difference"])["passed"]


@pytest.mark.filterwarnings("ignore:.*far outside training's range")
@pytest.mark.slow
def test_retraining_noise_does_not_trip_it(good, digits):
    """On 60 rows one answer is 1.7 points, which is past the tolerance."""
    outcomes = set()
    for seed in range(6):
        again = fitted(digits[0].sample(frac=0.9, random_state=seed))
        for rows in (digits[1], digits[1][:60], digits[1][60:120], digits[1][120:180]):
            outcomes |= {compare(*pair, rows)["outcome"] for pair in ((again, good), (good, again))}
    assert outcomes == {"passed", "unproven"}


@pytest.mark.filterwarnings("ignore:Labels that training never saw")
def test_a_class_that_the_new_model_lacks_is_named(good, digits):
    found = compare(fitted(digits[0].query("target != 3")), good, digits[1])
    assert not found["passed"]
    assert (found["worst_classes"][0]["class"], found["worst_classes"][0]["new_recall"]) == (3, 0)


def test_what_cannot_be_compared_is_refused(good, poor, digits):
    with pytest.raises(PolylogitError, match=r"The baseline cannot score these rows.*needs a column"):
        compare(poor, good, digits[1].iloc[:, 40:])
    with pytest.raises(PolylogitError, match="share no class"):
        compare(good, fitted(digits[0].assign(target=digits[0].target + 10)), digits[1])
    for tolerance in (-0.1, 1, float("nan")):
        with pytest.raises(PolylogitError, match=r"^tolerance is a share"):
            compare(good, good, digits[1], tolerance)


def test_the_command_exits_3_and_still_gives_its_results(command, good, poor, digits, tmp_path):
    good.save(old := tmp_path / "old.onnx")
    poor.save(new := tmp_path / "new.onnx")
    line, rows = ["evaluate", new, "-", "--baseline", old], digits[1].to_csv(index=False)
    failed = command(*line, "--json", "--report", tmp_path / "gate.html", input=rows)
    assert failed.returncode == 3
    verdict = json.loads(failed.stdout)["comparison"]["verdict"]
    assert verdict.startswith("Failed")
    assert verdict in (tmp_path / "gate.html").read_text("utf-8")
    allowed = command(*line, "--tolerance", 0.5, input=rows)
    assert (allowed.returncode, allowed.stdout.splitlines()[-1][:6]) == (0, "Passed")
    unlabelled = command(*line, input=digits[1].drop(columns="target").to_csv(index=False))
    assert (unlabelled.returncode, "no label column" in unlabelled.stderr) == (1, True)


@pytest.mark.filterwarnings("ignore:The label follows")
def test_a_loss_that_chance_could_explain_does_not_pass(command, tmp_path):
    """The new model is 7 points worse on 100 rows: it loses 18 answers and gains 11."""
    for name in ("old", "new"):
        other = "new" if name == "old" else "old"
        rows = pd.DataFrame({name: [-1.0, 1.0] * 15 + [0.5, -0.5] * 5, other: 0.0, "y": [0, 1] * 20})
        train(rows, "y", terms="linear", alpha=1, drop=[other]).save(tmp_path / f"{name}.onnx")
    test = pd.DataFrame({"old": [1] * 89 + [-1] * 11, "new": [-1] * 18 + [1] * 82, "y": 1})
    line = ["evaluate", tmp_path / "new.onnx", "-", "--baseline", tmp_path / "old.onnx", "--json"]
    done = command(*line, input=test.to_csv(index=False))
    found = json.loads(done.stdout)["comparison"]
    assert found["accuracy"]["difference"] == pytest.approx(-0.07)
    assert (done.returncode, found["outcome"], found["passed"]) == (4, "unproven", False)


def test_two_models_of_one_encoder_embed_each_text_once(tmp_path, monkeypatch):
    encoder = write_encoder(tmp_path / "tiny")
    new, old = (train(queries(count), "topic", encoder=encoder, alpha=0.01) for count in (300, 150))
    rows = queries(50, seed=1)
    alone = old.evaluate(rows)["log_loss"]
    embedded = []
    embed = TextEmbedder.embed

    def counting(embedder, columns):
        embedded.extend(columns[0])
        return embed(embedder, columns)

    monkeypatch.setattr(TextEmbedder, "embed", counting)
    assert new.evaluate(rows, baseline=old)["comparison"]["log_loss"]["baseline"] == pytest.approx(alone)
    assert embedded == rows["text"].tolist()
