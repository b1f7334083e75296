"""Our few ONNX messages against the onnx package, which loading a file must never import."""

import random
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from polylogit.artifact import proto
from polylogit.errors import ModelFileError
from polylogit.runtime.predictor import Predictor
from tests.support.paths import SAVED

OURS = (SAVED / "format-1-estimator.onnx").read_bytes()


def theirs():
    """Of one row at a time, with its classes in a ZipMap."""
    nodes = [
        helper.make_node("Gemm", ["x", "w"], ["z"], alpha=0.5, doc_string="kept"),
        helper.make_node("Softmax", ["z"], ["p"], axis=1),
        helper.make_node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_strings=["a", "b", "é"]),
    ]
    by_class = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, None))
    graph = helper.make_graph(
        nodes,
        "theirs",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3])],
        [helper.make_value_info("y", helper.make_sequence_type_proto(by_class))],
        [numpy_helper.from_array(np.eye(3, dtype=np.float32), "w")],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, ir_version=7, opset_imports=opsets)


def test_every_declared_field_is_as_onnx_has_it():
    seen = set()

    def compare(ours, real):
        if ours.name in seen:
            return
        seen.add(ours.name)
        for field in ours.fields:
            original = real.fields_by_name[field.name]
            same_on_the_wire = {field.TYPE_STRING: field.TYPE_BYTES, field.TYPE_ENUM: field.TYPE_INT32}
            assert field.type == same_on_the_wire.get(original.type, original.type)
            assert (field.number, field.is_repeated) == (original.number, original.is_repeated)
            if field.message_type:
                compare(field.message_type, original.message_type)

    compare(proto.ModelMessage.DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)
    assert seen == proto.FIELDS.keys()
    assert (proto.FLOAT, proto.DOUBLE) == (TensorProto.FLOAT, TensorProto.DOUBLE)
    assert proto.INT_ATTRIBUTE == onnx.AttributeProto.INT


@pytest.mark.parametrize("content", [OURS, theirs().SerializeToString()], ids=["ours", "theirs"])
def test_what_is_not_declared_is_written_back(content):
    written = proto.parse(content).SerializeToString()
    assert onnx.load_model_from_string(written) == onnx.load_model_from_string(content)


def paths_to_tensors(message, behind=()):
    for field in message.fields:
        if field.message_type is TensorProto.DESCRIPTOR:
            yield [*behind, field]
        elif field.message_type and field not in behind:
            yield from paths_to_tensors(field.message_type, (*behind, field))


def test_external_data_is_found_wherever_onnx_allows_a_tensor():
    paths = list(paths_to_tensors(onnx.ModelProto.DESCRIPTOR))
    assert len(paths) > 20
    for path in paths:
        message = model = theirs()
        for field in path:
            message = getattr(message, field.name)
            if field.is_repeated:
                message = message.add()
        message.data_location = TensorProto.EXTERNAL
        with pytest.raises(ModelFileError, match="external data"):
            Predictor(model.SerializeToString())


def test_another_trainers_model_takes_any_number_of_rows():
    predictor = Predictor(theirs().SerializeToString())
    found = predictor.probabilities(predictor.schema.validate(2 * np.log([[1, 2, 5], [2, 1, 1]])))
    assert predictor.classes == ["a", "b", "é"]
    np.testing.assert_allclose(found, [[0.125, 0.25, 0.625], [0.5, 0.25, 0.25]], atol=1e-6)


@pytest.mark.parametrize("content", [OURS, theirs().SerializeToString()], ids=["ours", "theirs"])
def test_a_file_with_a_wrong_byte_loads_or_is_refused(content):
    chance = random.Random(0)
    for _ in range(200):
        damaged = bytearray(content)
        damaged[chance.randrange(min(len(content), 500))] = chance.randrange(256)
        with suppress(ModelFileError):
            Predictor(bytes(damaged))


LOAD_ALL = """
import contextlib, sys
from polylogit.artifact import session
from polylogit.runtime.predictor import Predictor

before = set(sys.modules)
for path in sys.argv[1:]:
    with contextlib.suppress(ValueError):
        predictor = Predictor.load(path)
        print(len(predictor.classes))
        predictor.explainer
session._probe()
print([name for name in sys.modules if name == "onnx" or name not in before])
"""


def test_no_file_makes_loading_import_anything(tmp_path):
    files = {"ours": OURS, "cut": OURS[:900], "garbage": b"\xff" * 99, "theirs": theirs().SerializeToString()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    line = [sys.executable, "-c", LOAD_ALL, *(tmp_path / name for name in files)]
    assert subprocess.check_output(line, text=True, timeout=60).split() == ["3", "3", "[]"]
