"""Model files with known weights, so that NumPy can say what the service must answer."""

import hashlib
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.serialization import serialize_model
from polylogit.transforms.featurizer import featurizer_of
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical


@dataclass(frozen=True)
class Known:
    content: bytes
    weights: Weights

    @property
    def digest(self):
        return hashlib.sha256(self.content).hexdigest()

    def probabilities(self, terms):
        return softmax(np.asarray(terms, float) @ self.weights.matrix + self.weights.intercept, axis=1)

    def save(self, path):
        """Put the file in place in one step, as `train` does."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(".draft")
        draft.write_bytes(self.content)
        return draft.replace(path)


def known(columns, classes, seed=0, **metadata):
    random, width = np.random.default_rng(seed), featurizer_of(columns).dense_width
    weights = Weights(
        random.normal(size=(width, len(classes))) / width**0.5, random.normal(size=len(classes))
    )
    description = Metadata(classes=classes, columns=columns, means=[0.0] * width, **metadata)
    return Known(serialize_model(description, weights, random.normal(size=(20, width))), weights)


def numeric(width=4, classes=3, seed=0):
    """Columns c1, c2, ..., where a missing value is 0.5, and classes 0, 1, ..."""
    columns = [Numeric(name=f"c{place + 1}", fill=0.5) for place in range(width)]
    return known(columns, list(range(classes)), seed)


def mixed():
    """Its terms are mass (3 if missing), island=Biscoe and island=Dream."""
    columns = [Categorical(name="island", levels=["Biscoe", "Dream"]), Numeric(name="mass", fill=3.0)]
    return known(columns, ["Adelie", "Gentoo"])


def network(layers, activation):
    """Another trainer's file: a MatMul for each matrix, with the activation between them, and a Softmax."""
    nodes = []
    for place, function in enumerate([activation] * (len(layers) - 1) + ["Softmax"]):
        nodes.append(helper.make_node("MatMul", [f"x{place}", f"w{place}"], [f"z{place}"]))
        nodes.append(helper.make_node(function, [f"z{place}"], [f"x{place + 1}"]))
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["N", len(layers[0])])],
        [helper.make_tensor_value_info(f"x{len(layers)}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(layer, f"w{place}") for place, layer in enumerate(layers)],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return model.SerializeToString()
