"""The prediction log as data, from lines written here. `training/test_from_log.py` has a server's."""

import gzip
import json
import math
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polylogit import Model, PolylogitWarning, train
from polylogit.data.formats import Expected
from polylogit.data.labelling import open_labelled
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError
from polylogit.rows.local import LocalBackend
from polylogit.schema.date_field import DateField
from polylogit.schema.descriptions import logged_schema
from polylogit.schema.fields import CategoryField, StringField
from polylogit.schema.number_field import NumberField
from polylogit.schema.schema import Schema
from tests.support import models
from tests.support.paths import SAVED

RELEASED = SAVED / "other/released_log.jsonl"
SAMPLE = SAVED / "other/log_with_schema.jsonl"


def schema_of(*fields):
    return logged_schema(Schema(fields))


def line(inputs, request_id="r", model="m", digest="1", **more):
    fields = {"time": "2026-01-02T03:04:05.678+00:00", "request_id": request_id, "model": model}
    fields |= {"version": digest, "digest": digest, "options": {}, **more, "inputs": inputs, "outputs": {}}
    return json.dumps(fields, ensure_ascii=False) + "\n"


def opened(path, labels=None, **options):
    return open_labelled(path, ReadOptions(**options), labels, Expected())


def test_a_released_log_opens(read):
    found = read(RELEASED, {"id": "verbatim"}, model="penguins")
    assert (found["id"], found["mass"]) == (["a", "b", "007"], [2.5, None, 4])
    assert found["island"] == ["Dream", "Biscoe", "Biscoe"]
    assert "sent as lists (1), so they are left out" in str(opened(RELEASED, model="penguins").warnings[0])
    found = read(RELEASED, model="points")
    assert (found["c1"], found["c2"]) == ([1, 0.1, 5], [None, 4, 6])
    assert "They are named 'c1', 'c2'" in str(opened(RELEASED, model="points").warnings[0])


def test_a_model_reads_a_released_logs_lists_in_its_own_order(write, tmp_path):
    model = Model.load(models.mixed().save(tmp_path / "m.onnx"))
    labels = write("request_id,y\nlist,Adelie\n")
    with pytest.warns(PolylogitWarning, match="in this model's order: 'island', 'mass'"):
        found = model.evaluate(RELEASED, labels=labels, on="request_id", model="penguins")
    assert (found["rows"], found["unlabelled_rows"]) == (1, 3)
    assert math.exp(-found["log_loss"]) == pytest.approx(0.6418009)  # as the line has it
    with pytest.raises(DataError, match="They have 3 values, and this model takes 2"):
        model.evaluate(write(line([[1, 2, 3]]), "log"))


def test_one_line_names_the_columns_for_its_model_in_every_file(read, write):
    old = write(line([[1, 2]]) + line([[3, 4]], digest="2"), "log.1")
    new = write(line([[5, 6]], columns=["a", "b"]) + line([[7, 8]], digest="2", columns=["b", "a"]), "log")
    found = read([old, new])
    assert (found["a"], found["b"]) == ([1, 4, 5, 8], [2, 3, 6, 7])


def test_a_file_with_a_key_named_inputs_is_no_log(read):
    assert read('{"inputs": [1, 2], "digest": "a", "outputs": 1}\n' * 2)["inputs"] == [[1, 2]] * 2


def test_a_records_own_keys_come_before_the_lines_fields(write):
    source = opened(write(line([{"time": 1, "model": "Golf", "version": 7}])))
    assert (source.names, source.index) == (["time", "model", "version", "request_id"], ["request_id"])


def test_cells_are_read_as_the_server_read_them(read, write):
    rows = [
        {"code": "007", "flag": True, "v": [1, 2], "a": 1, "A": 2},
        {"Code ": 12, "flag": 0, "v": [None, None], "a": 3, "A": 4},
    ]
    found = read(line(rows))
    assert (found["flag"], found["v"], found["a"], found["A"]) == ([1, 0], [[1, 2], None], [1, 3], [2, 4])
    assert opened(write(line(rows))).first.strings == ["code"]
    assert opened(write(line([{"x": "-999"}, {"x": 1}])), missing="-999").first.strings == []


def test_without_a_schema_a_unit_and_a_frames_index_spoil_nothing(write):
    rows = [{"": str(n), "share": "17%" if n == 17 else n / 100, "y": n % 3} for n in range(90)]
    [share] = train(write(line(rows)), "y", alpha=0.1, folds=0).predictor.metadata.columns
    assert (share.name, share.unit, share.fill) == ("share", "%", pytest.approx(0.445))


def test_without_a_schema_bare_values_are_of_the_column_that_every_record_has(read, write):
    bare = line(["b", None], columns=["id", "text"])
    assert read(line([{"text": "a"}]) + bare)["text"] == ["a", "b", None]
    assert [each.code for each in opened(write(bare + line([[1, "c"]]))).warnings] == ["unnamed_columns"]


def test_each_version_reads_its_own_cells_and_the_newest_gives_the_columns(read, write):
    day_first = DateField(name="day", format="%d/%m/%Y")
    first = schema_of(day_first, CategoryField(name="size", levels=["7", "big"]), NumberField(name="gone"))
    second = schema_of(NumberField(name="size"), DateField(name="day", format="%m/%d/%Y"))
    log = line([[9, "01/02/2025"]], digest="10", schema=second)
    log += line([["01/02/2025", "7", 1], ["01/02/2025", "big", 2]], digest="9", schema=first)
    log += line([{"Day": "2025-03-04", "size": 5}], digest="8")
    found = read(log)
    assert found["size"] == [9, 7, None, 5]
    assert [f"{day:%d %b}" for day in found["day"]] == ["02 Jan", "01 Feb", "01 Feb", "04 Mar"]
    source = opened(write(log))
    assert source.logged.extra == ["gone"]
    assert [(each.code, each.column) for each in source.warnings] == [("changed_columns", "size")]


def test_another_trainers_category_may_be_na_and_half_a_surrogate_is_no_missing_cell(read):
    log = line([["NA"], ["N/A"], ["half"]], schema=schema_of(StringField(name="x", known=["NA"])))
    assert read(log.replace("half", "\\ud800"), {"x": "verbatim"})["x"] == ["NA", None, "\uffff"]


@pytest.mark.parametrize("other", [1, 1e30])
def test_a_key_keeps_every_digit_though_the_model_took_it_for_a_number(read, write, other):
    key = 2**60 + 1
    log = line([[key], [key + 1], [other]], schema=schema_of(NumberField(name="id")))
    assert read(log, labels=write(f"id,y\n{key},up\n"), on="id")["y"] == ["up", None, None]


def test_a_cell_that_its_own_schema_refuses_is_named(read):
    with pytest.raises(DataError, match="line 2, column 'x': expected a number"):
        read(line([[1]], schema=schema_of(NumberField(name="x"))) + line([["a"]]))


def test_no_request_makes_the_table_too_wide_or_takes_the_place_of_a_lines_field(read, write):
    odd = {"x": 1, "request_id": 5, "TIME": "noon"} | {f"k{n}": n for n in range(3000)}
    log = line([odd], schema=schema_of(NumberField(name="x"))) + line([{"x": 2, "id": "a"}] * 2)
    names = opened(write(log)).names
    assert "id" in names
    assert len(names) <= 2003
    assert read(log)["request_id"] == ["r"] * 3


@pytest.mark.parametrize("step", ["rows", "digests", "size", "is_compressed"])
def test_a_log_that_is_renamed_while_it_is_read_is_an_error(write, step):
    log = write(line([{"x": 1}]), "log")
    source = opened(log)
    log.rename(log.with_name("log.1"))
    steps = {
        "rows": source.first_chunk,
        "digests": lambda: source.digests(LocalBackend()),
        "size": lambda: source.files[0].size,
        "is_compressed": lambda: source.files[0].is_compressed,
    }
    with pytest.raises(DataError, match="log was renamed or deleted while it was read") as caught:
        steps[step]()
    assert caught.value.code == "file_changed"


def test_a_new_file_with_lines_of_the_same_length_is_not_taken_for_the_old(write):
    source = opened(write(line([{"x": 1}]), "log"))
    write(line([{"x": 2}]), "log")
    with pytest.raises(DataError, match="rotated or rewritten while it was read"):
        source.first_chunk()


def test_a_stored_log_trains_by_its_schema():
    with pytest.warns(PolylogitWarning, match="1 row has no label"):
        model = train(SAMPLE, "y", alpha=0.1, folds=0)
    key, shop, rate, day = model.predictor.metadata.columns
    assert key.ignored.startswith("an identifier")
    assert (sorted(shop.levels), rate.unit, day.format) == (["007", "012"], "%", "%d/%m/%Y")
    assert rate.fill == pytest.approx((0.175 + 0.2 + 0.05 + 0.3) / 4)


def test_libsvm_rows_stay_sparse(read, write):
    log = line([{"900000": 2, "3": 1, "id": "a"}, {"4": None, "5": 0.5}]) + line([[0, 7]], first_index=1)
    assert read(log)["features"] == [{3: 1, 900000: 2}, {5: 0.5}, {2: 7}]
    assert "id" in opened(write(log)).index
    assert read(line([{"1": 1}, {"2": 2}]))["features"] == [{1: 1}, {2: 2}]
    assert read(line([{"1": 1, "2": 0}, {"1": 0, "2": 2}]))["2"] == [0, 2]


def test_torn_lines_are_left_out_and_later_ones_are_not_read(read, tmp_path):
    whole = line([{"x": 1, "note": "日本"}]).encode()
    torn = whole[: whole.index("本".encode()) + 1]
    (log := tmp_path / "log").write_bytes(torn + b"\n" + whole + torn)
    (begun := tmp_path / "next").write_bytes(whole[:5])
    source = opened([log, begun])
    assert [str(each).rpartition(", ")[0].split("/")[-1] for each in source.warnings] == [
        "log, lines 1, 3 are cut short",
        "next, line 1 is cut short",
    ]
    with log.open("ab") as file:
        file.write(whole[len(torn) :] + whole)
    assert [list(chunk.origin.positions) for part in source.parts for chunk in part()] == [[2]]
    assert read(log)["x"] == [1, 1, 1]
    log.write_bytes(b"")
    with pytest.raises(DataError, match="rotated or rewritten while it was read"):
        list(source.parts[0]())


def test_a_line_may_be_longer_than_any_other_formats(read, monkeypatch):
    monkeypatch.setattr("polylogit.data.limits.MAX_LINE_BYTES", 100)
    assert read(line([{"x": 1}] * 100))["x"] == [1] * 100


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (line([[1]]) + line([[1]], model="n"), {}, "several models: 'm', 'n'. Name one with model="),
        (line([[1]]), {"model": "n"}, "has no model 'n'. It has 'm'"),
        (line([]), {}, "has no rows yet"),
        (line([[1]]) + '{"x": 1}\n', {}, "line 2: this is no line of a prediction log"),
        (line([[1, 2], [1]], columns=["a", "b"]), {}, "rows of 1, 2 values for a model of 2 columns"),
        (line([[1]], schema={"features": []}), {}, "line 1: this is no line of a prediction log"),
        (line([[1]], schema=schema_of(NumberField(name="x")) | {"features": []}), {}, "schema is damaged"),
        (line([[1]]) + line([[1, 2]], digest="2"), {}, "they differ in length: 1, 2"),
        (json.dumps([json.loads(line([[1]]))] * 2), {}, "a prediction log in another layout"),
    ],
)
def test_faults_are_named(write, content, options, message):
    with pytest.raises(DataError, match=message):
        opened(write(content), **options)


def test_a_log_takes_no_other_file_no_other_encoding_and_no_labels_by_order(write):
    log = write(line([{"x": "é"}]), "log")
    with pytest.raises(DataError, match=r"rows\.csv is no prediction log"):
        opened([log, write("x\n1\n")])
    with pytest.raises(DataError, match=r"Name the key .* with on="):
        opened(log, write("a\n"))
    log.write_bytes(log.read_text().encode("cp1252"))
    with pytest.raises(DataError, match="is not UTF-8 text"):
        opened(log)


@pytest.mark.parametrize("second", [line([{"x": 1}] * 2, "b"), line([{"x": 1}], "b") + line([{"x": 2}], "b")])
def test_a_request_id_labels_only_a_request_of_one_row(read, write, second):
    log = write(line([{"x": 0}], "a") * 2 + second, "log")
    assert read(log, labels=write("request_id,y\na,up\n"), on="request_id")["y"] == ["up", None, None]
    with pytest.raises(DataError, match="the request 'b' has a label and several rows"):
        opened(log, write("request_id,y\nb,up\n"), on="request_id")


def test_a_retry_may_have_an_extra_key_and_other_cells_make_another_row(read, write):
    log = line([{"id": 1, "x": 5}, {"id": 1, "x": 5, "attempt": 2}, {"id": 1, "x": 6}])
    assert read(log, labels=write("id,y\n1,up\n"), on="id")["x"] == [5, 6]


def zipped(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log", content)


SAVE = [Path.write_bytes, lambda path, content: path.write_bytes(gzip.compress(content)), zipped]
CELLS = st.tuples(st.none() | st.integers(-9, 9), st.sampled_from([None, "a", "é\n日", 'q"']))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(CELLS, min_size=1, max_size=30), random=st.randoms(use_true_random=False))
def test_any_traffic_gives_the_rows_that_were_sent(read, tmp_path_factory, small_chunks, rows, random):
    """In any shape and batch, among retries, another model's lines and torn ones, over any files."""
    table = [{"id": key, "x": x, "s": s} for key, (x, s) in enumerate(rows)]
    labels = {key: random.choice("pq") for key in range(len(rows) + 3) if not key or random.random() < 0.5}
    lines = []
    waiting = table
    while waiting:
        size = random.randint(1, 4)
        batch, waiting = waiting[:size], waiting[size:]
        order = random.choice([["id", "x", "s"], ["s", "id", "x"]])
        records = [{random.choice([key, key.upper()]): row[key] for key in order} for row in batch]
        inputs = [random.choice([record, list(record.values())]) for record in records]
        lines.append(line(inputs, digest=order[0], columns=order))
        retried = [row for row in batch if row["id"] in labels]
        lines.append(random.choice(["", line(retried), line(batch, model="n"), lines[-1][:150] + "\n"]))
    folder = tmp_path_factory.mktemp("log")
    cut = random.randrange(0, len(lines), 2)
    for name, some in [("a", lines[:cut]), ("b", lines[cut:])]:
        random.choice(SAVE)(folder / name, "".join(some).encode())
    (late := folder / "_labels").write_text("id,y\n" + "".join(f"{key},{y}\n" for key, y in labels.items()))
    found = read(folder, labels=late, on="id", model="m")
    found = {name.lower(): cells for name, cells in found.items()}
    assert [{name: found[name][at] for name in ("id", "x", "s")} for at in range(len(found["id"]))] == table
    assert found["y"] == [labels.get(key) for key in range(len(rows))]
