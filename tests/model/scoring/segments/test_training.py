"""`train(by=...)`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from polylogit import Model, PolylogitError, PolylogitWarning, train

BY = ["region", "year", "issued", "income"]
LINEAR = {"alpha": 0.01, "drop": ["region", "year", "issued"]}


def assert_same(found, expected):
    tables = [pd.DataFrame(each).drop(columns="intervals") for each in (found, expected)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        LINEAR,
        {"features": ["income", "rate"]},
        {"alpha": 0.01, "group": "year"},
        {"alpha": 1, "time": "issued"},
    ],
)
def test_the_model_file_is_the_same_and_the_segments_make_up_validation(loans, options):
    plain, segmented = train(loans, "outcome", **options), train(loans, "outcome", by=BY, **options)
    assert segmented.predictor.content == plain.predictor.content
    assert bool(segmented.predictor.metadata.grids) == ("alpha" not in options)
    validation = segmented.metrics["validation"]
    table = pd.DataFrame(validation["segments"])
    assert list(table["column"].unique()) == BY
    for _, own in table.groupby("column"):
        assert own["rows"].sum() == validation["rows"]
        for name in ("accuracy", "log_loss"):
            assert np.average(own[name], weights=own["rows"]) == pytest.approx(validation[name])


def test_no_file_that_comes_of_the_model_names_a_segment(loans, tmp_path):
    model = train(loans, "outcome", by="region", test=loans, **LINEAR)
    model.save(tmp_path / "saved.onnx")
    model.decide(threshold=0.3).save(tmp_path / "decided.onnx")
    model.export(tmp_path / "exported.onnx")
    assert not any(b"north" in path.read_bytes() for path in tmp_path.iterdir())
    assert "segments" not in Model.load(tmp_path / "saved.onnx").metrics["test"]


def test_weighted_validation_rows_are_scored_by_a_model_that_never_saw_them(loans):
    rows = loans.assign(w=np.random.default_rng(0).integers(4, size=len(loans)), order=np.arange(len(loans)))
    options = LINEAR | {"weight": "w", "time": "order"}
    validation = train(rows, "outcome", by="year", **options).metrics["validation"]
    rows = rows[rows["w"] > 0]
    earlier, later = rows[: -validation["rows"]], rows[-validation["rows"] :]
    fitted = train(earlier, "outcome", folds=0, **options)
    assert len(validation["segments"]) == 6
    for segment in validation["segments"]:
        own = later[later["year"] == int(segment["value"])]
        y, p, weight = own["outcome"] == "unpaid", fitted.predict_proba(own)[:, 1], own["w"]
        assert (segment["rows"], segment["observed"]) == (
            len(own),
            pytest.approx(np.average(y, weights=weight)),
        )
        assert segment["log_loss"] == pytest.approx(log_loss(y, p, sample_weight=weight), abs=5e-4)
        assert segment["auc"] == pytest.approx(roc_auc_score(y, p, sample_weight=weight), abs=2e-3)


def test_test_rows_get_what_evaluate_gives_and_either_input_may_lack_a_column(loans):
    old, new = loans[:2000].drop(columns="region"), loans[2000:].drop(columns="year")
    model = train(
        old, "outcome", test=new, by=["year", "region", "rate"], alpha=0.01, drop=["year", "issued"]
    )
    assert model.metrics["test"]["segments"] == model.evaluate(new, by=["rate", "region"])["segments"]
    assert {each["column"] for each in model.metrics["validation"]["segments"]} == {"year", "rate"}
    with pytest.raises(PolylogitError, match="no column 'nowhere'"):
        train(old, "outcome", test=new, by="nowhere", alpha=0.01, drop=["year", "issued"])


def test_with_no_rows_held_out_there_are_no_metrics_of_training_rows(loans):
    with pytest.raises(PolylogitError, match="holds none out") as caught:
        train(loans, "outcome", by="year", folds=0, **LINEAR)
    assert caught.value.code == "conflicting_options"
    metrics = train(loans, "outcome", by="year", folds=0, test=loans, **LINEAR).metrics
    assert (metrics["validation"], len(metrics["test"]["segments"])) == (None, 6)
    with pytest.warns(PolylogitWarning, match="no validation rows"):
        train(pd.DataFrame({"x": [1.0, 2, 3], "y": list("aab")}), "y", by="x", alpha=0.1)


def test_many_chunks_give_the_same(loans, model, tmp_path, monkeypatch):
    loans.to_csv(path := tmp_path / "loans.csv", index=False)

    def both():
        validation = train(path, "outcome", by=BY, **LINEAR).metrics["validation"]
        return validation["segments"] + model.evaluate(path, by=BY)["segments"]

    whole = both()
    monkeypatch.setattr("polylogit.data.limits.CHUNK_ROWS", 370)
    assert_same(both(), whole)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Memory|.*memory.limit")
@pytest.mark.parametrize("site", [{"memory_limit": "300MB"}, {"scheduler": "local"}])
@pytest.mark.parametrize("terms", ["linear", "auto"])
def test_disk_and_dask_give_the_same(loans, tmp_path, site, terms):
    for part in range(4):
        loans[750 * part : 750 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet", index=False)
    options = {"by": BY, "terms": terms, "drop": LINEAR["drop"]}
    whole = train(loans, "outcome", test=loans, **options).metrics
    streamed = train(tmp_path, "outcome", test=tmp_path, **options, **site).metrics
    for rows in ("validation", "test"):
        assert_same(streamed[rows]["segments"], whole[rows]["segments"])
