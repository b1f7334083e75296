"""The same rows get the same answers, or the same error, through every entry point."""

import csv
import datetime as dt
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit import Model, PolylogitError, train
from polylogit_service import Client, ServiceError
from tests.service.entry_points import VERTEX_ROUTE, Cell, EntryPoints, Unsendable, records
from tests.support.servers import Server

WORDS = ["late", "refund", "card", "Größe", "東京", "$", "5", "the"]


def training_table():
    """Saved with decimal commas and the day first."""
    random = np.random.default_rng(0)
    count = 900
    y = random.integers(2, size=count)

    def chosen(*levels):
        return np.array(levels, object)[(y + random.integers(len(levels) - 1, size=count)) % len(levels)]

    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=count) + 30 * y, "D")
    return pd.DataFrame(
        {
            "id": np.arange(count) + 1,
            "size": np.where(random.random(count) < 0.1, np.nan, (y + random.normal(size=count)).round(2)),
            "price": (3 * random.random(count) + y).round(3),
            "paid": chosen(0, 1, 0, 1),
            "city": chosen("Paris", "Zürich", "São Paulo", None),
            "grade": chosen(1, 2, 3, 4),
            "member": chosen(True, False, True),
            "zip": chosen("00501", "10001", "02116"),
            "shop": [f"s{row % 150}" for row in range(count)],
            "day": days.strftime("%d/%m/%Y"),
            "taste": (random.normal(size=(count, 2)) + y[:, None]).round(2).tolist(),
            "note": [" ".join(random.choice(WORDS[label:], 5)) for label in y],
            "country": "CH",
            "y": np.array(["stay", "leave"])[y],
        }
    )


@pytest.fixture(scope="module")
def entry_points(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entry_points")
    training_table().to_csv(folder / "training.csv", sep=";", decimal=",", index=False)
    model = train(folder / "training.csv", "y", categorical=["grade", "zip"], alpha=0.01)
    kinds = [(column.kind, column.sparse) for column in model.predictor.metadata.columns]
    assert {("date", False), ("vector", False), ("text", True), ("categorical", True)} < set(kinds)
    file = folder / "everything.onnx"
    model.save(file)
    with Server(file, env={"AIP_PREDICT_ROUTE": VERTEX_ROUTE}) as server, Client(server.url) as client:
        yield EntryPoints(file, Model.load(file), client, server)


def cells(*pairs):
    """Each is a value and then its spellings in a file."""
    return st.sampled_from([Cell(value, text) for value, *spellings in pairs for text in spellings])


def words(*levels):
    return st.sampled_from([Cell(level, level) for level in levels])


def date_cell(day, form):
    return Cell(day.isoformat(), day.strftime(form))


MISSING = cells((None, "", "NA", "?"))
NUMBERS = st.integers(-4000, 4000).map(lambda n: Cell(n / 1000, f"{n / 1000:.3f}".replace(".", ",")))
PAIRS = st.lists(st.integers(-9, 9).map(lambda n: n / 4), min_size=2, max_size=2)
COLUMNS = {
    "id": st.integers(1, 10**6).map(lambda n: Cell(n, str(n))),
    "size": NUMBERS | MISSING,
    "price": NUMBERS | cells((2, "2", " 2 ", "€2")) | MISSING,
    "paid": cells((1, "1", "True"), (0, "0", "no"), (True, "1", "TRUE"), (False, "0", "false")),
    "city": words("Paris", " paris", "ZÜRICH", "Zu\u0308rich", "'São Paulo'", "Oslo") | MISSING,
    "grade": cells((1, "1", "1.0"), (2.0, "2", "2.0"), ("3", "3", "03"), ("4.0", "4"), (9, "9")) | MISSING,
    "member": cells((True, "True", "1", "yes"), (False, "false", "0"), (1, "TRUE"), (0.0, "0.0", "No")),
    "zip": cells((501, "501", "00501"), ("02116", "2116", "2116.0"), ("10001", "10001"), (7, "00007")),
    "shop": words("s0", "S17", "s149", "s999") | MISSING,
    "day": st.builds(
        date_cell,
        st.dates(dt.date(2023, 1, 1), dt.date(2025, 1, 1)),
        st.sampled_from(["%Y-%m-%d", "%d/%m/%Y"]),
    )
    | MISSING,
    "taste": PAIRS.flatmap(lambda pair: cells((pair, str(pair), str(np.array(pair))))) | MISSING,
    "note": st.lists(st.sampled_from([*WORDS, "LATE!", "a,b", '"so"', "new"]), max_size=6).map(
        lambda found: Cell(" ".join(found), " ".join(found))
    )
    | MISSING,
    "country": words("CH", "anything"),
}
FAULTS = [
    ("size", Cell("heavy", "heavy")),
    ("price", Cell(1e39, "1e39")),
    ("paid", Cell("maybe", "maybe")),
    ("day", Cell("2024-02-31", "2024-02-31")),
    ("taste", Cell([1.0], "[1.0]")),
]


@st.composite
def tables(draw):
    """Some rows, and the row and column of the one wrong cell that they may hold."""
    count = draw(st.integers(1, 4))
    table = {name: draw(st.lists(each, min_size=count, max_size=count)) for name, each in COLUMNS.items()}
    if draw(st.integers(0, 2)):
        return table, None
    row = draw(st.integers(0, count - 1))
    name, wrong_cell = draw(st.sampled_from(FAULTS))
    table[name][row] = wrong_cell
    return table, (row, name)


PLAIN = {name: [Cell(None, "")] for name in COLUMNS} | {"id": [Cell(1, "1")]}


@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])  # shrinking would take minutes
@given(drawn=tables(), strict=st.booleans())
@example(drawn=(PLAIN | {"price": [Cell(1.125, "1,125")]}, None), strict=False)
def test_every_entry_point_gives_the_same_answers_or_the_same_error(entry_points, drawn, strict):
    table, fault = drawn
    outcomes = {}
    for name, entry_point in entry_points.all().items():
        with suppress(Unsendable):
            outcomes[name] = entry_point(table, strict and not fault)
    expected = outcomes["Model, records"]
    if fault or not strict:
        assert expected.fault == fault
    for name, outcome in outcomes.items():
        assert (outcome.fault, outcome.unseen) == (expected.fault, expected.unseen), name
        if not expected.fault:
            assert_allclose(outcome.probabilities, expected.probabilities, atol=1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*the answer may be nonsense")
def test_a_decimal_comma_is_read_as_the_model_was_trained(entry_points):
    def probability(price):
        return entry_points.model.predict_proba(records(PLAIN | {"price": [Cell(price, "")]}))[0, 0]

    frame = pd.DataFrame(records(PLAIN)).assign(price="1,125")
    assert entry_points.client.predict_proba(frame)[0, 0] == pytest.approx(probability(1.125))
    assert abs(probability(1125) - probability(1.125)) > 0.1


@pytest.fixture(scope="module")
def some_rows():
    return training_table().head(30).drop(columns="y")


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, rows: model.predict(rows, threshold=0.02).tolist(),
        lambda model, rows: model.predict_sets(rows, coverage=0.99),
        lambda model, rows: model.predict_sets(rows, coverage=0.5, threshold=0.02),
        lambda model, rows: model.explain(rows),
        lambda model, rows: model.explain(rows, 2, toward="stay"),
        lambda model, rows: model.explain(rows, 1, threshold=0.02),
        lambda model, rows: model.explain(rows[:0]),
    ],
)
def test_a_client_answers_every_option_as_a_model_does(entry_points, some_rows, ask):
    assert ask(entry_points.client, some_rows) == ask(entry_points.model, some_rows)


def test_the_likeliest_classes_are_the_same_in_python_and_by_the_command(
    entry_points, some_rows, command, tmp_path
):
    probabilities = entry_points.model.predict_proba(some_rows)
    labels = np.array(entry_points.model.classes)[probabilities.argmax(axis=1)].tolist()
    for classifier in (entry_points.model, entry_points.client):
        best = [row[0] for row in classifier.predict_top(some_rows, 1)]
        assert [each["label"] for each in best] == labels
        assert_allclose([each["probability"] for each in best], probabilities.max(axis=1), atol=1e-6)
    some_rows.to_csv(tmp_path / "rows.csv")
    printed = command("predict", entry_points.file, tmp_path / "rows.csv", "--top-k", 2).stdout
    rows = list(csv.DictReader(printed.splitlines()))
    assert list(rows[0]) == ["label", "label_1", "probability_1", "label_2", "probability_2"]
    assert [row["label_1"] for row in rows] == labels
    assert_allclose([float(row["probability_2"]) for row in rows], probabilities.min(axis=1), atol=1e-6)


def test_a_wrong_option_is_refused_by_either(entry_points, some_rows):
    with pytest.raises(PolylogitError, match="threshold"):
        entry_points.model.predict(some_rows, threshold=2)
    with pytest.raises(ServiceError, match="threshold"):
        entry_points.client.predict(some_rows, threshold=2)
    for classifier in (entry_points.model, entry_points.client):
        with pytest.raises(PolylogitError, match="top_k is a number of classes"):
            classifier.predict_top(some_rows, 0)


def test_what_the_model_keeps_of_its_files_spelling_holds_at_the_service(serve, write):
    rows = np.arange(40)
    days = pd.date_range("2022-03-01", periods=40, freq="9D")
    table = pd.DataFrame(
        {
            "mass": [f"{row}.5 kg" if row % 9 else "-" for row in rows],
            "dose": np.where(rows % 6, rows % 5, -999),
            "area": ["NA", "EU", "-", "NA"] * 10,
            "day": days.strftime("%d%b%Y"),
        }
    )
    path = write(table.assign(y=rows % 7 % 2).to_csv(index=False))
    model = train(path, "y", missing=["-", "-999"], alpha=0.01, folds=0)
    model.save(path.with_suffix(".onnx"))
    clean = table.replace(["-", -999], None).assign(mass=np.where(rows % 9, rows + 0.5, np.nan), day=days)
    expected = model.predict_proba(clean)
    server = serve(path.with_suffix(".onnx"))
    as_json = server.predict(table.to_dict("records"))
    as_csv = server.http.post("/predict", content=path.read_bytes(), headers={"Content-Type": "text/csv"})
    for reply in as_json, as_csv:
        assert_allclose(reply.json()["probabilities"], expected, atol=1e-6)
    with Client(server.url) as client:
        assert_allclose(client.predict_proba(path), expected, atol=1e-6)
