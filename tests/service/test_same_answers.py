"""A cell means one thing, and a row gets one answer: in a file, a frame, a CSV body or the client."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from polylogit import Model, PolylogitError, train
from polylogit.data.parsing import read_table
from polylogit.data.source import RawChunk
from polylogit.schema.csv_rows import parse_columns
from polylogit.schema.number_field import NumberField
from polylogit.values.table import Origin
from polylogit_service import Client
from tests.support.servers import Server

NUMBERS = [
    *(
        "",
        "NA",
        "-nan",
        "?",
        "7",
        " 7 ",
        "007",
        "-0.5",
        "+2",
        "1e2",
        "1.250",
        "1,250",
        "2,5",
        "0,125",
        "1.200,5",
    ),
    *("1,200.5", "1 200", "(3.5)", "$4", "€4", "17.5%", "95%", "17.6", "3 kg", "16:00", "inf", "1e39", "1_0"),
    *("true", "abc", "\u200e5", "0x10"),
]
DATES = [
    *(
        "",
        "NaT",
        "2022-04-05",
        "2022-04-05T10:00",
        "2022-04-05 10:00:00+02:00",
        "2022-04-05T10:00Z",
        "04/05/2022",
    ),
    *(
        "04/23/2022",
        "23/04/2022",
        "4/23/22",
        "23.04.2022",
        "5 Apr 2022",
        "4/5/2022 3:00 PM",
        "Apr 2022",
        "20220405",
    ),
    *("2022-02-30", "0000-00-00", "soon"),
]
LEVELS = [
    "",
    "NA",
    "red",
    " RED ",
    "red\u200b",
    "3.1",
    "3.10",
    "7.0",
    "mauve",
    "a,b",
    'say "x"',
    "two\nlines",
]
VECTORS = ["", "[1, 2]", "[1 2]", "(1,2)", "[1]", "[1, null]", '[1, "a"]', "3"]
ODD_CELLS = {
    **dict.fromkeys(["size", "amount", "share", "flag", "weight"], NUMBERS),
    **dict.fromkeys(["day", "us", "zoned"], DATES),
    **dict.fromkeys(["colour", "note"], LEVELS),
    "pair": VECTORS,
}


def training_table():
    random = np.random.default_rng(0)
    x = random.random(200)
    days = pd.Series(pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 9000, 200), "h"))
    return pd.DataFrame(
        {
            "size": (9 * x).round(2),
            "amount": random.integers(5000, size=200),
            "share": [f"{each:.1%}" for each in random.random(200) / 5],
            "flag": random.integers(2, size=200),
            "weight": [f"{each:.1f} kg" for each in random.random(200) * 50],
            "day": days.dt.date,
            "us": days.sample(frac=1, random_state=0).dt.strftime("%m/%d/%Y").tolist(),
            "zoned": days.sample(frac=1, random_state=1).dt.strftime("%Y-%m-%dT%H:%M+09:00").tolist(),
            "colour": random.choice(["red", "blue", "3.1", "7"], 200),
            "note": [f"a red note number {row % 70}" for row in range(200)],
            "pair": random.normal(size=(200, 2)).round(2).tolist(),
            "y": np.where(x + random.normal(0, 0.2, 200) > 0.5, "high", "low"),
        }
    )


TABLE = training_table()
USUAL = {name: str(cell) for name, cell in TABLE.iloc[0].items()}
SHAPES = {"wide": list(ODD_CELLS), "pair": ["size", "amount"], "number": ["size"], "text": ["note"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    (folder / "models").mkdir()
    for shape, names in SHAPES.items():
        for header in (True, False):
            TABLE[[*names, "y"]].to_csv(folder / "train.csv", index=False, header=header)
            train(folder / "train.csv", -1, alpha=0.05, folds=0).save(
                folder / f"models/{shape}-{header}.onnx"
            )
    return folder


@pytest.fixture(scope="module")
def models(folder):
    return {path.stem: Model.load(path) for path in (folder / "models").iterdir()}


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "models") as running:
        yield running


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def outcome(classifier, rows):
    try:
        with warnings.catch_warnings(action="ignore"):
            return classifier.predict_proba(rows)
    except PolylogitError as error:
        return error.code, error.row, error.column


def served(server, name, text):
    reply = server.http.post(
        f"/models/{name}/predict", content=text, headers={"Content-Type": "text/csv"}
    ).json()
    if "error" in reply:
        return reply["code"], reply.get("row"), reply.get("column")
    return np.array(reply["probabilities"])


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, tuple):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-5)


@st.composite
def odd_tables(draw):
    """Usual cells, but for one or two columns. The columns are in any order, and may have the label."""
    odd = draw(st.lists(st.sampled_from(list(ODD_CELLS)), min_size=1, max_size=2))
    cells = st.fixed_dictionaries({name: st.sampled_from(ODD_CELLS[name]) for name in odd})
    rows = [USUAL | row for row in draw(st.lists(cells, min_size=1, max_size=3))]
    names = draw(st.permutations([*ODD_CELLS, *draw(st.sampled_from([[], ["y"]]))]))
    return pd.DataFrame(rows, columns=names)


@settings(max_examples=150)
@given(odd_tables())
@pytest.mark.slow
def test_odd_cells_get_the_same_answers_or_the_same_fault(folder, models, server, frame):
    text = as_csv([frame.columns, *frame.to_numpy()])
    (folder / "rows.csv").write_bytes(text.encode())
    expected = served(server, "wide-True", text)
    assert_same(outcome(models["wide-True"], folder / "rows.csv"), expected)
    assert_same(outcome(models["wide-True"], frame), expected)
    with Client(server.url, model="wide-True") as client:
        assert_same(outcome(client, frame), expected)


@settings(max_examples=100)
@given(st.sampled_from(list(SHAPES)), st.booleans(), st.booleans(), st.booleans(), st.data())
def test_n_rows_give_n_answers(folder, models, server, shape, had_header, has_header, has_label, data):
    name = f"{shape}-{had_header}"
    model = models[name]
    width = len(SHAPES[shape])
    if has_label:
        width += 1
    positions = [
        *data.draw(st.lists(st.none() | st.integers(0, 199), max_size=5)),
        data.draw(st.integers(0, 199)),
    ]
    rows = TABLE[[*SHAPES[shape], "y"]].astype(str).to_numpy()[:, :width]
    rows = [[""] * width if position is None else list(rows[position]) for position in positions]
    header = model.predictor.metadata.layout[:width]
    text = as_csv([header, *rows] if has_header else rows)
    (folder / "rows.csv").write_bytes(text.encode())

    note(f"{name}: {text!r}")
    expected = outcome(model, pd.DataFrame(rows, columns=header))
    assert expected.shape == (len(rows), 2)
    assert_same(outcome(model, folder / "rows.csv"), expected)
    assert_same(served(server, name, text), expected)


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*NUMBERS, "-$1,200.50", "$-4", "4 $", "1.200.300", "12,34,567"]),
        min_size=1,
        max_size=3,
    ),
    st.data(),
)
def test_arrows_cast_gives_what_the_field_parses(cells, data):
    field = NumberField(
        name="x",
        unit=data.draw(st.sampled_from(["", "$"])),
        decimal=data.draw(st.sampled_from(["", ".", ","])),
        stated_decimal=data.draw(st.sampled_from(["", ".", ","])),
        grouped=data.draw(st.booleans()),
    )
    cells = list(map(str.strip, cells))
    chunk = RawChunk(
        {"x": pa.array(cells, pa.string())}, Origin(positions=range(len(cells)), rows=range(len(cells)))
    )

    def result(read):
        try:
            return np.array(read()["x"], float)
        except PolylogitError as error:
            return error.code, error.row

    found = result(lambda: read_table({"x": field}, (), chunk).columns)
    assert_same(found, result(lambda: parse_columns({"x": field}, {"x": cells})))


def test_a_model_of_one_column_takes_bare_instances(models, server):
    reply = server.predict(["a red note", "a note"], "/models/text-True/predict").json()
    expected = models["text-True"].predict_proba([["a red note"], ["a note"]])
    np.testing.assert_allclose(reply["probabilities"], expected, atol=1e-6)
