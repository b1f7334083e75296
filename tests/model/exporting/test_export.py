"""An exported graph answers as its model does, in onnxruntime and in onnx's reference evaluator."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.numeric import Imputed
from tests.model.exporting.bare import WORDS, every_kind, feed_of
from tests.support.paths import DOCS, SAVED
from tests.support.warning_filters import allows

TABLE = every_kind()


@pytest.fixture(scope="module")
def model():
    with pytest.warns(PolylogitWarning, match="separate categories"):
        return train(TABLE, "y", alpha=0.01)


@pytest.fixture(scope="module")
def bare(model, tmp_path_factory):
    """The exported model's probabilities for one row of TABLE, with these cells in its place."""
    path = tmp_path_factory.mktemp("bare") / "model.onnx"
    exported = model.export(path)
    session = onnxruntime.InferenceSession(path)

    def compare(column, cells):
        frame = TABLE.iloc[[1] * len(cells)].assign(**{column: cells})
        found, _ = session.run(None, feed_of(exported, frame))
        assert_allclose(found, model.predict_proba(frame.to_dict("records")), atol=1e-5, rtol=0)

    return compare


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_every_kind_of_column_under_awkward_names(model, agree):
    exported = agree(model, TABLE)
    assert [(port.name, port.dtype, port.width) for port in exported.inputs] == [
        ("net größe", "float32", None),
        ("input_input_label", "string", None),
        ("input_label", "string", None),
        ("weights", "string", None),
        ("day", "string", None),
        ("_at", "string", None),
        ("features", "float32", 3),
        ("note", "string", None),
    ]


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_spellings_of_categories(bare):
    bare("label", ["NEW york", "  New York" + " " * 40, "New  York", "ZÜRICH", "zu\u0308rich", "Zurich"])
    bare("label", ["TRUE", "no", "7.0", "NA", "na", " ? ", "", " ", "Paris"])
    bare("input_label", ["a", "A", " a", "RARE 1", "rare 3", "a\u00a0", "a \r\n", "a\t"])


@pytest.mark.parametrize(
    ("first", "second"),
    [("İzmir", "İSTANBUL"), ("ταΐζω", "μαΐου"), ("می\u200cروم؛", "کتاب\u200fها۔"), ("é 👍🏽", "è\u3000a→b")],
)
def test_words_and_levels_of_other_scripts(agree, first, second):
    frame = pd.DataFrame({"t": [first, second] * 5, "c": [first, second] * 5, "y": [0, 1] * 5})
    agree(train(frame, "y", text="t", alpha=0.1, folds=0), frame)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%d/%m/%Y, %H:%M",
        "%Y年%m月%d日",
        "%Y. %m. %d. %H:%M",
        "%d/%b/%Y:%H:%M:%S +0200",
        "%d %b %Y %H:%M GMT",
    ],
)
def test_dates_as_training_had_them(agree, form):
    moments = pd.Series(pd.date_range("2023-01-01", periods=80, freq="31h"))
    frame = pd.DataFrame({"at": moments.dt.strftime(form), "y": moments.index % 50 > 20})
    assert agree(train(frame, "y", alpha=1e-3, folds=0), frame).inputs[0].dtype == "string"


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from([*WORDS, *" ,.-\n\t’€—", "CARD", "CAFÉ", "x", "NA"])), min_size=1))
@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
def test_any_mix_of_words_and_marks(bare, texts):
    spaced = [[piece if len(piece) == 1 else f"{piece} " for piece in text] for text in texts]
    bare("note", ["".join(text) for text in spaced])


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@settings(max_examples=40)
@given(
    st.lists(st.datetimes(pd.Timestamp("2020-01-01"), pd.Timestamp("2028-01-01")), min_size=1),
    st.sampled_from(
        ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%fZ", " %Y-%m-%d %H:%M -0330", "%d/%m/%Y %H:%M:%S+05:45"]
    ),
)
@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
def test_any_moment(bare, moments, form):
    bare("_at", [moment.strftime(form) for moment in moments])


@pytest.mark.parametrize("cell", ["soon", "2023-02-29", "2023-13-01", "2023-01-01 25:00", "1/2/2023 2:00 PM"])
def test_a_date_that_the_graph_cannot_read_fails_and_is_never_imputed(bare, cell):
    with pytest.raises(Exception, match="a cell of _at is no date"):
        bare("_at", ["2023-01-01", cell])


def test_a_bad_date_fails_also_where_an_index_out_of_range_does_not(tmp_path):
    """CUDA's Gather lets one pass. Here each index is clipped to that end."""
    days = pd.date_range("2020-01-01", periods=200)
    rows = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "y": np.arange(200) % 3 == 0})
    train(rows, "y", terms="linear", alpha=1, folds=0).export(tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    sizes = {each.name: each.dims[0] for each in model.graph.initializer if len(each.dims) == 1}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[0] in sizes:
            last, clipped = (f"{node.output[0]} {name}" for name in ("last", "clipped"))
            nodes.append(onnx.helper.make_node("Constant", [], [last], value_int=sizes[node.input[0]] - 1))
            nodes.append(onnx.helper.make_node("Min", [node.input[1], last], [clipped]))
            node.input[1] = clipped
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for good in ([], ["2020-02-02", ""]):
        assert len(session.run(None, {"day": np.array(good, object)})[0]) == len(good)
    with pytest.raises(Exception, match="a cell of day is no date"):
        session.run(None, {"day": np.array(["2020-02-02", "soon"], object)})


def test_far_dates_and_months_by_name(agree):
    days = pd.Series(pd.date_range("1899-12-25", "2101-03-05", periods=300).normalize())
    frame = pd.DataFrame(
        {"day": days.dt.strftime("%b %d, %Y"), "y": (days.index + 40 * np.sin(days.index)) > 150}
    )
    agree(train(frame, "y", alpha=1e-3, folds=0), frame)


def test_numbers_alone_need_only_an_old_opset_and_keep_threshold_and_missing_codes(agree):
    random = np.random.default_rng(1)
    x = random.normal(size=200)
    frame = pd.DataFrame({"x": np.where(x > 1.5, -999, x), "y": (x + random.normal(size=200) > 0) * 7})
    model = train(frame, "y", threshold=0.2, missing="-999", alpha=0.01, folds=0)
    exported = agree(model, frame)
    assert (exported.opset, exported.limitations, exported.outputs[1].dtype) == (13, [], "int64")
    assert (model.predict(frame) != 7 * model.predict_proba(frame).argmax(axis=1)).any()


def test_a_timestamp_in_seconds_is_taken_in_float64(agree):
    rows = np.arange(100)
    frame = pd.DataFrame({"t": 1.7e9 + rows / 10, "y": rows + 30 * np.sin(rows) > 50})
    assert agree(train(frame, "y", alpha=0.01, folds=0), frame).inputs[0].dtype == "float64"


@pytest.mark.parametrize("name", sorted(path.name for path in SAVED.glob("format-*.onnx")))
def test_every_saved_file_exports_and_opens_again_whole(tmp_path, name):
    model = Model.load(SAVED / name)
    model.export(tmp_path / "once.onnx")
    again = Model.load(tmp_path / "once.onnx")
    rows = [model.predictor.schema.example()]
    assert_array_equal(again.predict_proba(rows), model.predict_proba(rows))
    assert again.explain(rows) == model.explain(rows)
    again.export(tmp_path / "twice.onnx")
    assert onnx.load(tmp_path / "twice.onnx").graph == onnx.load(tmp_path / "once.onnx").graph


def test_text_without_spaces_is_refused_and_nothing_is_written(tmp_path):
    frame = pd.DataFrame({"t": ["我的卡还没到", "我要退款", "卡没到", "请退款"] * 5, "y": [0, 1] * 10})
    with pytest.raises(PolylogitError, match=r"cannot be exported.*script without spaces"):
        train(frame, "y", text="t", alpha=0.1, folds=0).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_differs_is_refused(model, monkeypatch, tmp_path):
    to_onnx = Imputed.to_onnx
    monkeypatch.setattr(Imputed, "to_onnx", lambda *given: given[1].op("Abs", to_onnx(*given)))
    with pytest.raises(PolylogitError, match="probabilities differ by"):
        model.export(tmp_path / "model.onnx")


def test_the_commands_say_what_to_do_and_what_the_graph_takes(command, penguins, tmp_path):
    trained = command("train", penguins, "--label=species", "--folds=0", "--out", tmp_path / "m.onnx")
    assert "polylogit export" in trained.stdout.splitlines()[-1]
    shown = command("export", tmp_path / "m.onnx", "--out", tmp_path / "x.onnx").stdout
    lines = [line.split() for line in shown.splitlines()]
    assert ["island", "string", "[N]"] in lines
    assert ["probabilities", "float32", "[N,", "3]"] in lines
    assert "A category matches in any letter case" in shown


@pytest.mark.filterwarnings("ignore:.*rows have no label")
@pytest.mark.parametrize(
    "options", [{"label": "species"}, {"label": "sex", "missing": "NA", "increasing": "body_mass_g"}]
)
def test_the_example_in_the_docs(penguins, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    shutil.copy(penguins, "penguins.csv")
    model = train(penguins, alpha=0.01, folds=0, **options)
    model.export("standalone.onnx")
    manual = (DOCS / "guides/exporting.md").read_text(encoding="utf-8")
    exec(manual.split("```python")[1].split("```")[0], names := {})
    assert names["label"].tolist() == model.predict(penguins).tolist()


def test_a_file_that_a_release_exported_still_opens():
    saved = json.loads((SAVED / "answers.json").read_text())["format-2-stated.onnx"]
    model = Model.load(SAVED / "other/format-2-exported.onnx")
    assert_allclose(model.predict_proba(saved["rows"]), saved["probabilities"], atol=1e-6)


def test_a_new_rule_keeps_the_probabilities_of_a_file_that_a_release_exported():
    """That release read an exported file's texts with NFKC, and split them at any emoji."""
    original = Model.load(SAVED / "other/format-1-exported-text.onnx")
    texts = ["failed🙁", "ｃａｒｄ"]
    feed = {"text": np.array(["failed", "card", "card failed 🙁"], object)}
    in_graph, _ = onnxruntime.InferenceSession(original.predictor.content).run(None, feed)
    model = original
    for rule, labels in [
        ({"threshold": 0.05}, ["money", "money"]),
        ({"cost": {"card": 50}}, ["card", "card"]),
        ({}, ["money", "card"]),
    ]:
        model = model.decide(**rule)
        assert_allclose(model.predict_proba(texts)[:, 1], [0.8494042, 0.0997013], atol=1e-6)
        assert model.predict(texts).tolist() == labels
        onnx.checker.check_model(model.predictor.content, full_check=True)
        probabilities, chosen = onnxruntime.InferenceSession(model.predictor.content).run(None, feed)
        assert_array_equal(probabilities, in_graph)
        assert chosen.tolist()[:2] == labels
    graphs = [onnx.load_from_string(each.predictor.content).graph for each in (original, model)]
    assert len({(len(graph.node), len(graph.initializer)) for graph in graphs}) == 1


def test_no_part_of_an_exported_file_loads(tmp_path):
    train(TABLE[["net größe", "y"]], "y", alpha=0.1, folds=0).export(tmp_path / "x.onnx")
    content = (tmp_path / "x.onnx").read_bytes()
    for length in range(len(content)):
        with pytest.raises(PolylogitError):
            Predictor(content[:length])


def public_tables(public_data, penguins):
    adult = pd.read_csv(public_data / "adult/adult.test", skiprows=1, names=[f"c{n + 1}" for n in range(15)])
    titanic = public_data / "titanic/titanic.csv"
    yield penguins, "species", pd.read_csv(penguins)
    yield titanic, "Survived", pd.read_csv(titanic)
    yield public_data / "adult/adult.data", -1, adult
    yield public_data / "banking77/train.csv", "category", pd.read_csv(public_data / "banking77/test.csv")


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
def test_public_tables(public_data, penguins, agree):
    for data, label, test in public_tables(public_data, penguins):
        agree(train(data, label, alpha=1e-4, folds=0), test)


OLD_RUNTIME = """
import json, sys, numpy, onnxruntime
feed = {name: numpy.array(*cells) for name, cells in json.load(sys.stdin).items()}
answers = onnxruntime.InferenceSession(sys.argv[1]).run(None, feed)
print(json.dumps([each.tolist() for each in answers]))
"""


@pytest.mark.skipif("OLD_RUNTIME_PYTHON" not in os.environ, reason="run by `make test-old-runtime`")
@pytest.mark.parametrize("public", [False, True])
@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
@allows("unseen_category", "out_of_range", "no_known_word")
def test_an_old_onnxruntime(request, model, penguins, tmp_path, public):
    cases = [(model, TABLE)]
    if public:
        tables = public_tables(request.getfixturevalue("public_data"), penguins)
        cases = [(train(data, label, alpha=1e-4, folds=0), test) for data, label, test in tables]
    for each, frame in cases:
        feed = feed_of(each.export(tmp_path / "x.onnx"), frame)
        given = json.dumps({name: [cells.tolist(), cells.dtype.name] for name, cells in feed.items()})
        line = [os.environ["OLD_RUNTIME_PYTHON"], "-c", OLD_RUNTIME, tmp_path / "x.onnx"]
        found, labels = json.loads(subprocess.check_output(line, input=given, text=True))
        assert_allclose(found, each.predict_proba(frame), atol=1e-5, rtol=0)
        assert labels == each.predict(frame).tolist()
