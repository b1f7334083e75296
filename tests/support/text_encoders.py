"""Encoders to test with: MiniLM, and a tiny one of random weights whose vectors NumPy can work out."""

import json
from functools import cache

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

from polylogit import PolylogitError
from polylogit.training.pretrained.encoder_files import find_files

MINILM = "Xenova/all-MiniLM-L6-v2"

TOPICS = {
    "card": ["card", "pin", "blocked", "lost", "plastic", "expired"],
    "refund": ["refund", "return", "money", "back", "charged", "twice"],
    "travel": ["abroad", "travel", "euro", "rate", "holiday", "airport"],
}
COMMON = ["my", "the", "is", "please", "help", "where", "query", ":"]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *COMMON, *(word for words in TOPICS.values() for word in words)]
UNKNOWN, FIRST, LAST = 1, 2, 3
SIZE, POSITIONS = 8, 40

_random = np.random.default_rng(0)
WORDS = _random.normal(size=(len(TOKENS), SIZE)).astype(np.float32)
for _place, _words in enumerate(TOPICS.values()):
    WORDS[list(map(TOKENS.index, _words)), _place] += 3
PLACES = _random.normal(0, 0.2, (POSITIONS, SIZE)).astype(np.float32)


@cache
def downloaded_minilm():
    """Its folder. A test that cannot get it is skipped."""
    try:
        return find_files(MINILM).folder
    except PolylogitError as error:
        pytest.skip(f"needs {MINILM}: {error}")


def token_vectors(text, limit=POSITIONS, first_position=0):
    """One layer of attention, so that padding which is not masked would show."""
    words = [TOKENS.index(word) if word in TOKENS else UNKNOWN for word in text.split()]
    ids = [FIRST, *words[: limit - 2], LAST]
    x = WORDS[ids].astype(np.float64) + PLACES[first_position:][: len(ids)]
    attention = np.exp(x @ x.T / SIZE)
    return x + attention / attention.sum(axis=1, keepdims=True) @ x


def vector(text, limit=POSITIONS):
    """With the default pooling."""
    mean = token_vectors(text, limit).mean(axis=0)
    return mean / np.linalg.norm(mean)


def graph(opset=11, integers=TensorProto.INT64, masked=True, pooled=False):
    """Without `masked`, padding changes its answers. `pooled` adds the first token's vector as an output."""
    node = helper.make_node
    nodes = [
        node("Gather", ["words", "input_ids"], ["by_word"]),
        node("Gather", ["places", "position_ids"], ["by_place"]),
        node("Add", ["by_word", "by_place"], ["x"]),
        node("Transpose", ["x"], ["turned"], perm=[0, 2, 1]),
        node("MatMul", ["x", "turned"], ["products"]),
        node("Div", ["products", "size"], ["scores"]),
        node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        node("Reshape", ["mask", "as_row"], ["row"]),
        node("Sub", ["row", "one"], ["is_padding"]),
        node("Mul", ["is_padding", "penalty"], ["penalties"]),
        node("Add", ["scores", "penalties"], ["masked"]),
        node("Softmax", ["masked"], ["attention"], axis=2),
        node("MatMul", ["attention", "x"], ["attended"]),
        node("Add", ["x", "attended"], ["last_hidden_state"]),
    ]
    outputs = [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["N", "L", SIZE])]
    if pooled:
        nodes.append(node("Gather", ["last_hidden_state", "zero"], ["sentence_embedding"], axis=1))
        outputs.append(helper.make_tensor_value_info("sentence_embedding", TensorProto.FLOAT, ["N", SIZE]))
    numbers = {"size": SIZE, "one": 1, "penalty": 1e4 * masked}
    constants = {"words": WORDS, "places": PLACES, "as_row": np.array([0, 1, -1]), "zero": np.array(0)}
    constants |= {name: np.array(value, np.float32) for name, value in numbers.items()}
    names = ["input_ids", "attention_mask", "token_type_ids", "position_ids"]
    inputs = [helper.make_tensor_value_info(name, integers, ["N", "L"]) for name in names]
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, "tiny", inputs, outputs, tensors),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", opset)],
    )


def tokenizer():
    """It pads and cuts every text to 12 tokens, as MiniLM's does to 128."""
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_to_multiple_of": None}
    return {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 12, "strategy": "LongestFirst", "stride": 0},
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", FIRST], "sep": ["[SEP]", LAST]},
        "decoder": None,
        "model": {
            "type": "WordLevel",
            "vocab": {each: at for at, each in enumerate(TOKENS)},
            "unk_token": "[UNK]",
        },
    }


def modules(*kinds):
    """What sentence-transformers writes to modules.json."""
    return [
        {"idx": at, "path": f"{at}_{kind}" if at else "", "type": f"sentence_transformers.models.{kind}"}
        for at, kind in enumerate(["Transformer", *kinds])
    ]


def write_json(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def write_encoder(folder, files=(), **options):
    """`files` are further JSON files, by name, and `options` are those of `graph`."""
    usual = {"tokenizer.json": tokenizer(), "config.json": {"max_position_embeddings": POSITIONS}}
    write_json(folder, usual | dict(files))
    (folder / "onnx").mkdir(exist_ok=True)
    onnx.save(graph(**options), folder / "onnx/model.onnx")
    return folder


def queries(count, seed=0):
    """`text` has 3 to 14 words, and about a third of them are of its `topic`."""
    random = np.random.default_rng(seed)
    topics = random.choice(list(TOPICS), count)
    texts = []
    for topic in topics:
        words = [*TOPICS[topic], *COMMON, *random.choice(TOKENS[4:], 4)]
        texts.append(" ".join(random.choice(words, random.integers(3, 15))))
    return pd.DataFrame({"text": texts, "topic": topics})
