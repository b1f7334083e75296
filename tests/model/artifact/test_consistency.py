"""A file whose metadata has been edited is refused as it loads, by the part at fault, or it works in full."""

import json
import math
import random
from contextlib import suppress
from functools import cache, reduce
from operator import getitem

import numpy as np
import onnx
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polylogit import train
from polylogit.cli import summary
from polylogit.errors import ModelFileError, PolylogitError
from polylogit.metrics.drift import DriftMonitor
from polylogit.runtime.example_rows import typical_row, typical_values
from polylogit.runtime.inspection import Inspection
from polylogit.runtime.predict_options import PredictOptions
from polylogit.runtime.prediction import predict_rows
from polylogit.runtime.predictor import Predictor
from polylogit.schema.descriptions import features_of, input_format_of
from polylogit.transforms.featurizer import first_terms
from tests.support.marks import first_quick
from tests.support.paths import SAVED

FILES = sorted(path.name for path in SAVED.glob("*.onnx"))
ANSWERS = {
    name: saved
    for file in ("answers.json", "whole-answers.json")
    for name, saved in json.loads((SAVED / file).read_text(encoding="utf-8")).items()
}
EVERY_KIND, BASE_LEVEL = "format-1-every-kind.onnx", "format-1-base-level.onnx"
GRIDS = "format-3-grids.onnx"
EDITS_A_FILE = 60
REMOVED = object()


@cache
def stored(name):
    return onnx.load(SAVED / name).metadata_props[0].value


def edited(name, path, value):
    """The file, with another value at this path of keys in its metadata."""
    document = json.loads(stored(name))
    parent = reduce(getitem, path[:-1], document)
    if value is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    model = onnx.load(SAVED / name)
    model.metadata_props[0].value = json.dumps(document)
    return model.SerializeToString()


def loaded(content):
    try:
        return Predictor(content)
    except ModelFileError:
        return None


def edits(part, path=()):
    """Paths, and values to put there. Of a list of plain values, only the first and last are changed."""
    children = []
    if isinstance(part, dict):
        children = list(part)
        values = [{}]
    elif isinstance(part, list):
        children = range(len(part))
        if part and not isinstance(part[0], dict):
            children = {0, len(part) - 1}
        values = [[], part[:1], part[::-1], part + part[-1:], part[:1] * len(part)]
    elif isinstance(part, bool):
        values = [not part]
    elif isinstance(part, int | float):
        values = [0, -1, part + 1, part - 1, 0.5, 10**18, 2**64, 1e-300, 1e300, -1e300, math.nan, math.inf]
    else:
        values = ["", "a b c", "id", "numeric", "vector", "indexed", "%d%d", "\ud800", 7]
    if path:
        yield from ((path, value) for value in [*values, None, REMOVED])
    for key in children:
        yield from edits(part[key], (*path, key))


def use_in_every_way(predictor, rows):
    """An edit may take away a section, or make the rows wrong. That is a PolylogitError, and no other."""
    metadata, schema = predictor.metadata, predictor.schema
    example = schema.example()
    shown = [example, features_of(schema), input_format_of(schema), typical_values(predictor)]
    shown += [typical_row(predictor), Inspection(predictor).document(), summary.model_lines(metadata)]
    for batch in ([example], [dict.fromkeys(example)], rows):
        for options in (PredictOptions(top_k=2), PredictOptions(coverage=0.8), PredictOptions(explain=3)):
            with suppress(PolylogitError):
                found = predict_rows(predictor, batch, options)
                assert np.isfinite(found.probabilities).all()
                shown.append(found.extras(predictor.labels))
                if found.explanations:
                    assert np.isfinite(found.explanations.baseline + found.explanations.rest).all()
    if metadata.drift:
        monitor = DriftMonitor(metadata, predictor.featurizer)
        found = predict_rows(predictor, [example] * 2, PredictOptions())
        report = monitor.compare(monitor.summarise(found.inputs, found.probabilities), 2)
        json.dumps([report, monitor.compare(None, 0)], allow_nan=False)
    orjson.dumps(shown, option=orjson.OPT_SERIALIZE_NUMPY)


@pytest.mark.parametrize("name", first_quick(FILES))
def test_an_edited_file_is_refused_or_works(name):
    rows = ANSWERS.get(name, {}).get("rows", [])
    use_in_every_way(Predictor.load(SAVED / name), rows)
    for path, value in random.Random(0).sample(list(edits(json.loads(stored(name)))), EDITS_A_FILE):
        try:
            if predictor := loaded(edited(name, path, value)):
                use_in_every_way(predictor, rows)
        except Exception as error:
            error.add_note(f"after setting {path} to {value!a}")
            raise


@pytest.mark.parametrize(
    ("name", "place", "value", "problem"),
    [
        (EVERY_KIND, "drift.signals", [], "List should have at least 1 item"),
        (EVERY_KIND, "drift.signals.0.column", 99, "expected a number from 0 to 10, got 99"),
        (EVERY_KIND, "drift.signals.0.column", 0, "'id' is ignored"),
        (EVERY_KIND, "drift.signals.0.first", 0, "expected a number from"),
        (EVERY_KIND, "drift.predicted", [0.5, 0.5], "expected a list of 3, got one of 2"),
        (EVERY_KIND, "classes", ["a", "b", "a"], "it has 'a' twice"),
        (EVERY_KIND, "classes", [1, 2, 2**64], "Integer exceeds 64-bit range"),
        (EVERY_KIND, "threshold", 0.5, "it needs two classes"),
        (EVERY_KIND, "means", [0.5], "expected a list of"),
        (EVERY_KIND, "sparse_means.shop", [0.5], "expected a list of"),
        (EVERY_KIND, "columns.1.idf", [1.5], "expected a list of"),
        (EVERY_KIND, "coverage.rows", -1, "Input should be greater than or equal to 1, got -1"),
        (EVERY_KIND, "columns.1.idf.0", -1, "Input should be greater than"),
        (EVERY_KIND, "columns.1.name", REMOVED, "Field required"),
        (EVERY_KIND, "deviations.0", -1, "Input should be greater than or equal to 0, got -1"),
        (EVERY_KIND, "drift.predicted.0", 2, "Input should be less than or equal to 1, got 2"),
        (EVERY_KIND, "drift.rule", 2, "Input should be less than or equal to 1, got 2"),
        ("format-3-costs.onnx", "costs.0", 0, "Input should be greater than or equal to"),
        (GRIDS, "grids.0.axes.0.column", "none", "'none' is not among"),
        (GRIDS, "grids.0.axes.0.knots", [2, 1], "expected ascending order"),
        (GRIDS, "grids.0.axes.0.knots", [1, 1 + 1e-12], "it has 1.0 twice"),
        (BASE_LEVEL, "threshold", math.nan, "Input should be less than or equal to 1, got nan"),
        (BASE_LEVEL, "columns.0.base", "gold", "'gold' is not among"),
        (BASE_LEVEL, "settings.reference", "maybe", "there is no class 'maybe'"),
        (BASE_LEVEL, "statistics.std_errors.1", [], "expected a list of 2"),
    ],
)
def test_the_part_at_fault_is_named(name, place, value, problem):
    path = [int(key) if key.isdecimal() else key for key in place.split(".")]
    with pytest.raises(ModelFileError, match=f"its metadata is damaged at {place}: {problem}"):
        Predictor(edited(name, path, value))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("metrics", "objective"), None),
        (("metrics", "validation", "log_loss"), None),
        (("statistics", "std_errors", 0, 1, 0), 0),
        (("drift", "rows"), 0),  # as weights whose squares underflow leave it
    ],
)
def test_an_undefined_metric_is_no_fault(path, value):
    use_in_every_way(Predictor(edited(BASE_LEVEL, path, value)), [])


def test_a_map_column_may_have_negative_keys_and_stand_beside_an_ignored_one(tmp_path):
    entries = [[(-2, row % 2), (3, row / 9)] for row in range(40)]
    columns = {"f": pa.array(entries, pa.map_(pa.int64(), pa.float64())), "k": ["a"] * 40, "y": [0, 1] * 20}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    use_in_every_way(train(tmp_path / "rows.parquet", "y", folds=0).predictor, [])


@pytest.mark.parametrize("name", FILES)
def test_first_terms_are_where_the_featurizer_puts_them(name):
    predictor = Predictor.load(SAVED / name)
    expected = {column: places[0] for column, places in predictor.featurizer.term_indices.items() if places}
    assert first_terms(predictor.metadata.columns) == expected


def test_a_graph_whose_weights_another_tool_renamed_still_predicts():
    model = onnx.load(SAVED / "format-1-estimator.onnx")
    next(tensor for tensor in model.graph.initializer if tensor.name == "weights").name = "w"
    next(node for node in model.graph.node if node.op_type == "MatMul").input[1] = "w"
    predictor = Predictor(model.SerializeToString())
    with pytest.raises(PolylogitError, match="explanations need the weights"):
        predict_rows(predictor, [predictor.schema.example()], PredictOptions(explain=1))
