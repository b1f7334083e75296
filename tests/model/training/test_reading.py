"""What training says of the cells that it doubts, and what the model keeps of how they were read."""

import os
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import Model, train
from polylogit.errors import DataError, PolylogitWarning
from tests.support.warning_filters import allows

ROWS = range(60)
FRAME = pd.DataFrame({"x": np.sin(ROWS).round(3), "y": [row % 7 % 2 for row in ROWS]})


def quick(data, label="y", **options):
    return train(data, label, **{"alpha": 0.1, "folds": 0} | options)


@pytest.mark.parametrize(
    "cell",
    [
        lambda n: f"{100 + n}/{60 + n}",
        lambda n: f"{n % 9}h {n}m",
        lambda n: f"2021-W{n:02}",
        lambda n: f"{n % 28 + 1}. Okt {1960 + n}",
        lambda n: f"Dec-{n:02}",
        lambda n: f"XAF {n}.25",
        lambda n: f"<{n}.5",
        lambda n: f"R{900 + n}.12",
        lambda n: f"{n}.51,-{n}.72",
    ],
)
def test_numbers_that_are_not_read_are_named_with_a_cell_and_the_option(cell):
    frame = FRAME.assign(v=list(map(cell, ROWS)))
    with pytest.warns(PolylogitWarning, match=r"Column 'v' .* such as .*date_format=.*numeric=") as caught:
        quick(frame)
    assert repr(cell(0)) in str(caught[0].message)
    quick(frame, categorical="v")


@pytest.mark.parametrize(
    "cell",
    [
        lambda n: f"C{n:05}",
        lambda n: f"INV-2023-{n:04}",
        lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
        lambda n: f"(415) 555-{n * 37:04}",
        lambda n: f"10.0.{n}.{n + 9}",
        lambda n: f"{n}.jpg",
        lambda n: f"{n}@example.com",
    ],
)
def test_an_identifier_goes_quietly(cell):
    metadata = quick(FRAME.assign(v=list(map(cell, ROWS)))).predictor.metadata
    assert metadata.columns[-1].ignored
    assert metadata.metrics["warnings"] == []


@allows("class_never_predicted", "labels_no_better")
def test_a_label_that_marks_a_missing_one(write):
    path = write(FRAME.assign(y=FRAME.y.astype("Int64").mask(FRAME.x > 0.99)).to_csv(na_rep="NA"))
    with pytest.raises(DataError, match=r"Pass missing='NA' .* or missing='' "):
        quick(path)
    assert quick(path, missing="").classes == ["0", "1", "NA"]
    with pytest.warns(PolylogitWarning, match="3 rows have no label"):
        metrics = quick(path, missing="NA", test=path).predictor.metadata.metrics
    assert (metrics["classes"], metrics["test"]["unlabelled_rows"]) == ([0, 1], 3)


def test_given_missing_cells_are_the_only_ones_by_every_route(write):
    holed = FRAME.assign(x=FRAME.x.mask(FRAME.x > 0.8), area=["NA", "EU", None] * 20)
    renamed = holed.replace("NA", "North America")
    expected = quick(renamed).predict_proba(renamed)
    coded = holed.fillna({"x": -999, "area": "-"})
    path = write(coded.to_csv(index=False))
    quick(path, missing=["-999", "-"]).save(path.with_suffix(".onnx"))
    model = Model.load(path.with_suffix(".onnx"))
    for rows in path, coded, holed, coded.to_dict("records"), coded.replace(-999, "-").to_dict("records"):
        assert_allclose(model.predict_proba(rows), expected, atol=1e-6)


def test_a_missing_number_is_found_in_a_matrix():
    model = quick(FRAME.assign(x=FRAME.x.mask(FRAME.x > 0.8, -99.9)), missing=-99.9)
    for kind in np.float32, np.float64:
        assert_allclose(model.predict_proba(np.array([[-99.9]], kind)), model.predict_proba([[None]]))


def test_the_model_reads_units_and_forms_as_training_did(write):
    days = pd.date_range("2021-01-01", periods=60, freq="11D")
    clean = FRAME.assign(share=FRAME.x.abs().round(2), day=days)
    dressed = clean.assign(
        x=[f"{x} kg" for x in clean.x], share=[f"{s:.0%}" for s in clean.share], day=days.strftime("%Y%d%m")
    )
    path = write(dressed.to_csv(index=False))
    model = quick(path, date_format="%Y%d%m")
    expected = quick(clean).predict_proba(clean)
    for rows in path, clean, dressed.to_dict("records"), pd.read_csv(path).to_dict("records"):
        assert_allclose(model.predict_proba(rows), expected, atol=1e-5)
    with pytest.raises(DataError, match="a number in 'kg', got '2 lb'"):
        model.predict_proba(dressed.assign(x="2 lb"))


def test_a_given_date_format_applies_to_later_files_too():
    frame = FRAME.assign(day=[f"{row % 12 + 1:02}/{row % 11 + 1:02}/2021" for row in ROWS])
    model = quick(frame, date_format="%m/%d/%Y")
    with pytest.raises(DataError, match="with the month first, got '13/04/2021'"):
        model.predict(frame[:2].assign(day=["03/04/2021", "13/04/2021"]))


def test_a_missing_number_is_found_among_labels_and_levels(write):
    path = write(FRAME.assign(y=FRAME.y.mask(FRAME.x > 0.99, -9) * 1.0, k=[1.0, -9.0] * 30).to_csv())
    with pytest.warns(PolylogitWarning, match="3 rows have no label"):
        metadata = quick(path, missing="-9", categorical="k").predictor.metadata
    assert (metadata.classes, metadata.columns[1].levels) == (["0.0", "1.0"], ["1.0"])


def test_a_format_that_fits_nothing_is_refused():
    with pytest.raises(DataError, match="No column has dates that fit"):
        quick(FRAME, date_format="%Y%m%d")


def test_files_like_the_training_file_need_no_quotes_either(write):
    frame = FRAME.assign(size=['"big', "small", '2"'] * 20)
    path = write(frame.to_csv(sep="\t", index=False, quoting=3))
    model = quick(path, quotes=False)
    for rows in path, write(frame.to_csv(index=False), "quoted.csv"):
        assert_allclose(model.predict_proba(rows), model.predict_proba(frame))


@pytest.mark.parametrize(("trained", "scored"), [(0, 1), (1, 0)])
def test_libsvm_files_that_count_from_different_indices(write, trained, scored):
    def file(first):
        return write(
            "".join(f"{y} {first}:{x} {first + 1}:{x * x}\n" for x, y in FRAME.values), f"{first}.svm"
        )

    model = quick(file(trained), None)
    model.predict(file(trained))
    with pytest.raises(DataError, match="counts from 0 and the other from 1"):
        model.predict(file(scored))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@allows("model_no_better")
def test_only_the_ratios_of_weights_count(scale):
    weights = 1.0 + np.arange(60) % 4
    plain, scaled = (quick(FRAME.assign(w=weights * by), weight="w", folds=3) for by in (1, scale))
    assert_allclose(scaled.predict_proba(FRAME), plain.predict_proba(FRAME), atol=1e-6)
    assert scaled.predictor.metadata.coverage == plain.predictor.metadata.coverage


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_files_name_need_not_be_utf8(write):
    path = write(FRAME.to_csv(index=False), os.fsdecode(b"caf\xe9.csv"))
    assert quick(path).predictor.metadata.provenance["data"][0]["name"] == r"caf\xe9.csv"
