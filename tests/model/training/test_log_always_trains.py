"""Whatever a real server answers with 200 is in a log that trains, and that gives the same answers again."""

import csv
import io
import json
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from polylogit import Model, train
from polylogit.schema.descriptions import features_of, input_format_of
from tests.support.servers import Server, wait_until
from tests.support.warning_filters import allowing, allows

REQUESTS = 150  # for each model
ROWS = 60
JSON = "application/json"
WORDS = ["late parcel", "wrong size again", "very good service", "broken on arrival", "good price"]


# By model and column, what may be sent. Some of it is refused by some protocols.
CELLS = {
    "orders": {
        "id": [7, "007", None, "any", 10**30, [1, "a"], {"a": 1}],
        "shop": ["007", 7, 12.0, "120", "999", 5, None, "unknown", "NA", -999, " 012 "],
        "release": ["3.10", 3.1, "2.50", 2.5, "4.25", 9.75, None],
        "region": ["North", "NORTH", "south", "South", "Mars", "", None],
        "rate": [0.175, "17.5%", "1750%", "20 %", None, "unknown", -999, 0],
        "weight": [12, "12 kg", "1.5 kg", 2.25, None, 10**30, "unknown"],
        "gift": [True, False, 0, 1, None, 0.5],
        "day": ["03/04/2025", "2025-04-03", "25 Mar 2025", "9999-12-31", "0999-01-02", None, "unknown"],
        "seen": ["2025-03-01 10:00", "2025-03-01T10:00:00.123456Z", "2025-03-01T23:30:00-05:00", None],
        "note": [*WORDS, ["late", "parcel"], "12", "half \udc00 good", "", None, "a\nb\u2028c"],
        "vector": [[1, 2], [0.5, None], [None, None], None, "unknown"],
        "batch": [1, 2, None],
    },
    "prices": {
        "price": [2.5, "1,5", "1.234,5", "3,25 €", 1.234, None],
        "stamp": [20250304, "20250305", "2025-03-06", None],
    },
    "notes": {"id": [1, "x", None], "note": [*WORDS, "12", "", None]},
    "points": {name: [0, 1.5, -2, None, float(np.finfo(np.float32).max)] for name in ("c1", "c2", "c3")},
    "codes": {"code": [123456792, 7, 8.5, None], "x": [1, 2.5]},
    "sparse": {str(index): [0, 0, 1, 0.5, None] for index in range(5)},
}
EXTRA_KEYS = ["", " ", "trace", "TRACE", "c5", "time", "request_id", "Unnamed: 0", "\ud800", "RATE", "9" * 17]
EXTRA_CELLS = [1, "a", None, 10**400, 1e300, ["\ud800"], [1, [2]], {"b": []}, True]


def trained_models(folder):
    draw = np.random.default_rng(0)
    common = {"y": draw.choice(["a", "b"], ROWS), "id": range(ROWS)}
    orders = {
        "shop": draw.choice(["007", "012", "120"], ROWS),
        "release": draw.choice(["3.10", "2.50", "4.25"], ROWS),
        "region": draw.choice(["North", "South"], ROWS),
        "rate": [f"{each:.1f}%" for each in draw.uniform(5, 30, ROWS)],
        "weight": [f"{each:.1f} kg" for each in draw.uniform(1, 30, ROWS)],
        "gift": draw.integers(2, size=ROWS),
        "day": [f"{day}/03/2025" for day in draw.integers(1, 32, ROWS)],
        "seen": [f"2025-03-{day}T10:00:00+02:00" for day in draw.integers(10, 30, ROWS)],
        "note": draw.choice(WORDS, ROWS),
        "vector": list(map(str, draw.integers(9, size=(ROWS, 2)).tolist())),
        "batch": 1,
    }
    pd.DataFrame(common | orders).to_csv(folder / "orders.csv", index=False)
    prices = {"y": common["y"], "price": draw.uniform(1, 9, ROWS).round(2)}
    prices["stamp"] = 20250301 + draw.integers(28, size=ROWS)
    pd.DataFrame(prices).to_csv(folder / "prices.csv", index=False, sep=";", decimal=",")
    codes = {"y": common["y"], "code": draw.choice([123456792, 7], ROWS), "x": draw.normal(size=ROWS)}
    (folder / "sparse.svm").write_text("".join(f"{'12'[n % 2]} {n % 4}:1 4:{n}\n" for n in range(ROWS)))
    stated = {"categorical": ["shop", "release"], "text": "note", "missing": ["unknown", "-999"]}
    return {
        "orders": train(folder / "orders.csv", "y", alpha=0.1, **stated),
        "prices": train(folder / "prices.csv", "y", alpha=0.1, date_format="%Y%m%d"),
        "notes": train(pd.DataFrame(common | {"note": orders["note"]}), "y", alpha=0.1, text="note"),
        "points": train(draw.normal(size=(ROWS, 3)), labels=common["y"], alpha=0.1),
        "codes": train(pd.DataFrame(codes), "y", alpha=0.1, categorical="code"),
        "sparse": train(folder / "sparse.svm", alpha=0.1),
    }


def as_csv(lines):
    def spelled(cell):
        if cell in (3.1, 2.5):  # as text, 3.1 would be a new level beside 3.10, and then take the number too
            return f"{cell:.2f}"
        return json.dumps(cell) if isinstance(cell, list) and str not in map(type, cell) else cell

    csv.writer(text := io.StringIO()).writerows(map(spelled, line) for line in lines)
    return text.getvalue().encode(errors="replace")


def as_npy(rows):
    numbers = [[cell if type(cell) in (int, float) else np.nan for cell in row.values()] for row in rows]
    np.save(body := io.BytesIO(), np.array(numbers, np.float32))
    return body.getvalue()


def as_tensor(name, cells):
    is_text = str in map(type, cells)
    shape = [len(cells), len(cells[0])] if isinstance(cells[0], list) else [len(cells)]
    return {"name": name, "datatype": "BYTES" if is_text else "FP64", "shape": shape, "data": cells}


def awkward_request(name, pick):
    """A path, a type and a body."""
    count = pick.choice([1, 1, 2])
    rows = [{key: pick.choice(cells) for key, cells in CELLS[name].items()} for _ in range(count)]
    lists = [list(row.values()) for row in rows]
    extra = {key: pick.choice(EXTRA_CELLS) for key in pick.sample(EXTRA_KEYS, pick.randrange(3))}
    records = [extra | {pick.choice([key, key.title()]): row[key] for key in row} for row in rows]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    native = f"/models/{name}/predict"
    documents = [
        (native, {"instances": records}),
        (native + "?explain=1", {"instances": [*lists, *records]}),
        (native, {"instances": [row[-1] for row in lists]}),
        (f"/v1/models/{name}:predict", {"inputs": columns}),
        (f"/v1/models/{name}:predict", {"instances": [{"features": row} for row in lists]}),
        (f"/v2/models/{name}/infer", {"inputs": [as_tensor(*each) for each in columns.items()]}),
    ]
    if name == "orders":  # the default model
        documents += [
            ("/invocations", {"dataframe_split": {"columns": list(columns), "data": lists}}),
            ("/invocations", {"dataframe_records": [row | {"weight": np.nan} for row in records]}),
            ("/invocations", lists[0]),
        ]
    indexed = [["", *columns, "", "trace", "trace"], *([0, *row, 1, 10**30, "b"] for row in lists)]
    return pick.choice(
        [
            *((path, JSON, json.dumps(document).encode()) for path, document in documents),
            (native, "text/csv", as_csv(lists)),
            (native, "text/csv", as_csv(indexed)),
            (native, "application/x-npy", as_npy(rows)),
        ]
    )


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def probabilities(lines):
    return np.concatenate([line["outputs"]["probabilities"] for line in lines])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for part in ("models", "new"):
        (folder / part).mkdir()
    with allowing("model_no_better"):
        for name, model in trained_models(folder).items():
            model.save(folder / f"models/{name}.onnx")
    pick = random.Random(0)
    answered = {name: [] for name in CELLS}
    with Server(folder / "models", prediction_log=folder / "log", default_model="orders") as server:
        for name in CELLS:
            for _ in range(REQUESTS):
                path, kind, body = request = awkward_request(name, pick)
                reply = server.http.post(path, content=body, headers={"content-type": kind})
                assert reply.status_code in (200, 400, 422), reply.text
                if reply.status_code == 200:
                    answered[name].append(request)
    lines = {name: [line for line in lines_of(folder / "log") if line["model"] == name] for name in CELLS}
    labels = {}
    for name in CELLS:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines[name]))
        keys = [line["request_id"] for line in lines[name] if len(line["inputs"]) == 1]
        classes = Model.load(folder / f"models/{name}.onnx").predictor.classes
        labels[name] = pd.DataFrame({"request_id": keys, "y": pick.choices(classes, k=len(keys))})
    return SimpleNamespace(folder=folder, log=folder / "log", answered=answered, lines=lines, labels=labels)


def retrain(served, name, **options):
    return train(served.log, labels=served.labels[name], on="request_id", model=name, alpha=0.1, **options)


@pytest.fixture(scope="module")
def retrained(served):
    with allowing("extra_keys", "model_no_better", "placeholder_date", "unlabelled_rows", "unsent_columns"):
        for name in CELLS:
            retrain(served, name).save(served.folder / f"new/{name}.onnx")
    return {name: Model.load(served.folder / f"new/{name}.onnx") for name in CELLS}


@pytest.mark.parametrize("name", CELLS)
@allows("no_known_word", "out_of_range", "unseen_category", "unsent_columns")
def test_predict_on_the_log_gives_the_logged_answers(served, name):
    assert len(served.lines[name]) == len(served.answered[name]) > REQUESTS / 5
    model = Model.load(served.folder / f"models/{name}.onnx")
    found = model.predict_proba(served.folder / f"{name}.jsonl")
    np.testing.assert_allclose(found, probabilities(served.lines[name]), atol=1e-5)


@pytest.mark.parametrize("name", CELLS)
@allows("model_no_better", "no_known_word", "unsent_columns")
def test_the_new_model_has_the_same_columns_and_formats(served, retrained, name):
    old = Model.load(served.folder / f"models/{name}.onnx").predictor.schema
    new = retrained[name].predictor.schema
    for before, after in zip(features_of(old), features_of(new), strict=True):
        assert before | {"ignored": bool(before["ignored"])} == after | {"ignored": bool(after["ignored"])}
    for key in input_format_of(old).keys() - {"ranges", "label", "layout"}:
        before, after = input_format_of(old)[key], input_format_of(new)[key]
        if key == "formats":  # whole numbers have no decimal separator, and the log may have fractions
            after = {column: after[column] for column in before}
        assert after == before
    assert new.training.columns.index("y") == old.training.columns.index(old.label)
    found = retrained[name].evaluate(served.log, labels=served.labels[name], on="request_id", model=name)
    assert found["rows"] == len(served.labels[name])


@allows("no_known_word", "unsent_columns")
def test_the_new_models_take_the_same_requests_and_read_them_as_they_read_the_log(served, retrained):
    with Server(
        served.folder / "new", prediction_log=served.folder / "again", default_model="orders"
    ) as server:
        for requests in served.answered.values():
            for path, kind, body in requests:
                reply = server.http.post(path, content=body, headers={"content-type": kind})
                assert reply.status_code == 200, (body, reply.text)
    again = lines_of(served.folder / "again")
    expected = np.concatenate(
        [model.predict_proba(served.folder / f"{name}.jsonl") for name, model in retrained.items()]
    )
    np.testing.assert_allclose(probabilities(again), expected, atol=1e-5)


def test_a_lines_inputs_ask_the_same_again(served):
    with Server(served.folder / "models") as server:
        for line in lines_of(served.log):
            body = json.dumps({"instances": line["inputs"]})
            reply = server.http.post(f"/models/{line['model']}/predict", content=body)
            assert reply.status_code == 200, (body, reply.text)
            np.testing.assert_allclose(reply.json()["probabilities"], probabilities([line]), atol=1e-5)


@allows("extra_keys", "model_no_better", "placeholder_date", "unlabelled_rows", "unsent_columns")
def test_options_come_before_the_served_model(served):
    options = {"numeric": ["shop", "batch", "rate"], "categorical": "trace", "drop": ["note", "seen"]}
    schema = retrain(served, "orders", date_order="mdy", missing=["NA"], **options).predictor.schema
    kinds = {field.name.lower(): field.kind for field in schema.used}
    assert [kinds.get(name) for name in ("shop", "batch", "trace", "note")] == [
        "numeric",
        "numeric",
        "categorical",
        None,
    ]
    assert (schema.field("day").format, schema.field("rate").unit) == ("%m/%d/%Y", "%")
    assert schema.missing.spellings == ("NA",)


@pytest.mark.slow
@allows("model_no_better")
def test_a_text_of_9_mb_trains(served, tmp_path):
    rows = [{"note": note, "y": n % 2} for n, note in enumerate([*WORDS * 4, "good price " * 850_000])]
    with Server(served.folder / "models/notes.onnx", prediction_log=tmp_path / "log") as server:
        server.predict(rows).raise_for_status()
    assert train(tmp_path / "log", "y", alpha=0.1).metrics["rows"] == len(rows)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_each_file_of_a_rotated_log_has_the_schema_and_few_lines_do(served, tmp_path, workers):
    log = tmp_path / "log"
    with Server(served.folder / "models/notes.onnx", workers=workers, prediction_log=log) as server:

        def send():
            for _ in range(20):
                server.http.post("/predict", json={"instances": ["12"]}, headers={"connection": "close"})
            wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") == 20)

        send()
        log.rename(tmp_path / "renamed")
        send()
        (tmp_path / "copied").write_bytes(log.read_bytes())
        log.write_bytes(b"")
        send()
    for name in ("renamed", "copied", "log"):
        lines = lines_of(tmp_path / name)
        assert "schema" in lines[0]
        assert sum("schema" in line for line in lines) <= workers
