"""Unfamiliar rows, `abstain`, and probabilities from few examples."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.transforms.tokenization import words
from polylogit_service import Client
from tests.support.paths import SAVED
from tests.support.servers import Server
from tests.support.tables import customers, numbers

FAR = "row 1, column 'income': 60000 is far outside training's range, 20 to 959"
NPY = "application/x-npy"


@pytest.fixture(scope="module")
def texts():
    return train(customers()[["note", "tier"]], "tier")


@pytest.fixture(scope="module")
def rows(new_loans):
    return new_loans[:3].drop(columns="status").assign(income=[1800, 60_000, None]).to_dict("records")


def test_a_far_number_is_warned_of_and_abstained_from_but_not_refused(plain, rows):
    with pytest.warns(PolylogitWarning, match=FAR + ", so the answer may be nonsense.$"):
        assert len(plain.predict(rows, strict=True)) == 3
        assert plain.abstains(rows, share=0).tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("count", [3, 3000])
def test_far_numbers_are_found_in_any_matrix(dtype, count):
    model, matrix = train(numbers(), "y"), np.zeros((count, 3), dtype)
    matrix[1, 2], matrix[2, :2] = -50, 50
    with pytest.warns(PolylogitWarning) as caught:
        assert np.flatnonzero(model.abstains(matrix, share=0)).tolist() == [1, 2]
    assert [str(each.message)[:18] for each in caught] == ["row 1, column 'x2'", "row 2, column 'x0'"]


def test_a_signalling_nan_hides_no_far_or_infinite_number():
    predictor = train(numbers(), "y").predictor
    for count in (1, 2, 3001):
        for place in range(1, min(3 * count, 20)):
            matrix = np.zeros((count, 3))
            matrix.view(np.uint64).flat[-place] = 0x7FF00000000007A2  # R's NA
            matrix[0, 0] = 50
            warnings = predictor.range_check.warnings(predictor.schema.validate(matrix))
            assert [(warning.row, warning.column) for warning in warnings] == [(0, "x0")]
            matrix[0, 0] = np.inf
            with pytest.raises(PolylogitError, match="row 0, column 'x0': inf is beyond"):
                predictor.schema.validate(matrix)


@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
@given(
    st.lists(
        st.lists(st.sampled_from(["trip", "TRIP!", "zzz", "qq q", " ", "ｔｒｉｐ", "\n"])).map("".join),
        min_size=1,
    )
)
def test_a_text_is_unfamiliar_just_when_it_has_no_known_word(texts, notes):
    known = set(texts.predictor.metadata.columns[0].vocabulary)
    assert texts.abstains({"note": notes}, share=0).tolist() == [
        known.isdisjoint(words(each)) for each in notes
    ]


@pytest.mark.filterwarnings("ignore:The model never predicts")
def test_each_element_of_a_vector_has_its_own_range_and_a_time_is_shown():
    rows = numbers()
    moments = pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(rows.index % 41, "min")
    model = train(
        pd.DataFrame(
            {"v": (rows[["x0", "x1"]] * [1, 1e4]).to_numpy().tolist(), "at": moments, "y": rows["y"]}
        ),
        "y",
        terms="linear",
    )
    with pytest.warns(PolylogitWarning) as caught:
        model.predict([[[5000, 0], "2024-03-01T09:10"], [[0, 5000], "2024-03-01T11:50"]])
    assert "row 0, column 'v': 5000 is far" in str(caught[0].message)
    assert "row 1, column 'at': 2024-03-01T11:50:00 is far" in str(caught[1].message)


def test_a_missing_text_beside_other_columns_is_familiar():
    frame = customers()[["age", "note", "tier"]]
    assert not train(frame, "tier").abstains(frame.assign(note=None), share=0).any()


def test_unknown_words_make_a_row_unfamiliar_only_in_most_of_what_it_has():
    frame = customers(400)[["note", "tier"]].assign(title=["the first day", "one more night"] * 200)
    model = train(frame, "tier", text="title", terms="linear")
    known = "premium lounge"
    rows = [[known, "zzz"], [None, "the first day"], ["zzz", "the first day"], [None, "zzz"], ["qq", "zzz"]]
    with pytest.warns(PolylogitWarning) as caught:
        assert model.abstains(rows, share=0).tolist() == [False, False, True, True, True]
    assert [(each.message.column, each.message.row) for each in caught] == [("note", 2), ("title", 3)]


@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
@pytest.mark.slow
def test_a_painting_is_familiar_with_a_new_title_but_not_with_a_new_medium_too(public_data):
    rows = pd.read_csv(public_data / "tate/tate.csv").dropna()
    model = train(rows, "artist", terms="linear", alpha=1e-3, folds=2)
    assert model.abstains(rows.assign(title="zzz"), share=0).mean() < 0.01  # one medium is in no other row
    assert model.abstains(rows.assign(title="zzz", medium="qqq"), share=0).all()


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_it_abstains_from_that_share_of_new_rows_and_they_are_the_least_confident(plain, new_loans, share):
    abstained, confidence = plain.abstains(new_loans, share), plain.predict_proba(new_loans).max(axis=1)
    assert abstained.mean() == pytest.approx(share, abs=0.025)
    assert confidence[abstained].max() < confidence[~abstained].min()


def test_abstaining_needs_held_out_rows_and_a_share(plain, rows):
    older = Model.load(SAVED / "format-1-table.onnx")
    for model in (older, train(numbers(), "y", folds=0)):
        with pytest.raises(PolylogitError, match="retrain"):
            model.abstains([])
    with pytest.raises(PolylogitError, match=r"such as 0\.1, not 10"):
        plain.abstains(rows[:1], 10)


@pytest.mark.slow
def test_the_command_warns_and_abstains(command, plain, rows, tmp_path):
    plain.save(tmp_path / "m.onnx")
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    done = command("predict", tmp_path / "m.onnx", tmp_path / "rows.csv", "--abstain", 0, "--toward", "good")
    assert "line 3, column 'income': 60000 is far outside" in done.stderr
    written = pd.read_csv(io.StringIO(done.stdout), dtype={"cell_1": str})
    assert written["abstained"].tolist() == [False, True, False]
    assert written.loc[1, ["feature_1", "cell_1"]].tolist() == ["income", "60000"]


@pytest.mark.filterwarnings("ignore:.*(The labels are no better|The model never predicts)")
def test_every_reply_warns_and_so_does_the_client(plain, loans, new_loans, rows, tmp_path):
    plain.save(tmp_path / "mixed.onnx")
    train(loans.drop(columns="grade"), "status").save(tmp_path / "numbers.onnx")
    matrix = np.array([[12, 500, 0], [12, 60_000, 0], [12, 70_000, 0]], np.float32)
    with Server(tmp_path, default_model="numbers") as server:
        with Client(server.url, model="mixed") as client:
            assert (client.abstains(new_loans) == plain.abstains(new_loans)).all()
            with pytest.warns(PolylogitWarning, match=FAR):
                client.predict(rows)
        with Client(server.url) as client, pytest.warns(PolylogitWarning, match=FAR + ".* has 2 such rows"):
            client.predict_proba(matrix)
        body = {"instances": matrix.tolist()}
        for path in ("/predict", "/invocations", "/v1/models/numbers:predict"):
            reply = server.http.post(path, json=body, params={"abstain": 0}).json()
            assert [each["row"] for each in reply["warnings"]] == [1, 2]
            assert reply["abstained"] == [False, True, True]
        for accept in (NPY, "text/csv", "application/jsonlines"):
            reply = server.http.post("/invocations", json=body, headers={"Accept": accept})
            [warning] = json.loads(reply.headers["x-warnings"])
            assert (warning["row"], warning["column"], warning["rows"]) == (1, "income", 2)


@pytest.mark.parametrize(
    ("sizes", "folds"), [((3, 3, 3), 3), ((40, 2), 2), ((40, 40, 2), 5), ((6, 6, *[3] * 8), 3)]
)
@pytest.mark.filterwarnings("ignore:The model is no better|The model never predicts")
def test_there_are_as_many_folds_as_the_classes_allow(sizes, folds):
    rows = numbers(sum(sizes)).assign(y=np.arange(len(sizes)).repeat(sizes))
    assert train(rows, "y").metrics["validated_on"] == f"{folds}-fold cross-validation"


def test_without_any_fold_it_says_that_alpha_is_a_guess():
    with pytest.warns(PolylogitWarning, match="Alpha is a guess"):
        train(numbers(3).assign(y=[0, 1, 2]), "y")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
def test_clinc150(public_data):
    training, test, others = (
        pd.read_csv(public_data / f"clinc150/{name}.csv") for name in ("train", "test", "out-of-scope")
    )
    model = train(training, "intent")
    assert 0.07 <= model.abstains(test).mean() <= 0.15
    assert model.abstains(others).mean() >= 0.7
    for few in (training.groupby("intent").sample(3, random_state=0), training.groupby("intent").head(3)):
        model = train(few, "intent")
        accuracy = np.mean(model.predict(test) == test["intent"])
        assert model.predict_proba(test).max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)
