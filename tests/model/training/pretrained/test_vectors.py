"""A text's vector is the one that its encoder's configuration defines, whatever else is in its batch."""

import json
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx import TensorProto

from polylogit import PolylogitError
from polylogit.artifact.embedder import batch_by_length
from polylogit.training.pretrained import open_encoder
from tests.support.text_encoders import (
    POSITIONS,
    TOKENS,
    downloaded_minilm,
    graph,
    modules,
    token_vectors,
    tokenizer,
    vector,
    write_encoder,
    write_json,
)

TEXTS = ["my card is lost", "", "where is my refund please help charged twice zebra", "euro " * 30]
POOLINGS = {
    "cls": lambda x: x[0],
    "max": lambda x: x.max(axis=0),
    "mean": lambda x: x.mean(axis=0),
    "mean_sqrt_len_tokens": lambda x: x.sum(axis=0) / np.sqrt(len(x)),
    "weightedmean": lambda x: np.average(x, axis=0, weights=np.arange(len(x)) + 1),
    "lasttoken": lambda x: x[-1],
}
# The first numbers of what sentence-transformers 5.3.0 gave for all-MiniLM-L6-v2, on torch.
STORED = json.loads(Path(__file__).with_name("minilm-vectors.json").read_text(encoding="utf-8"))


def vectors(embedder, texts=TEXTS):
    return embedder.embed([texts])["vector"][:, 0]


def opened(folder, files=(), **options):
    return open_encoder(str(write_encoder(folder, files, **options)), "cpu")


def pooling(settings, *further):
    return {"modules.json": modules("Pooling", *further), "1_Pooling/config.json": settings}


@pytest.mark.parametrize("options", [{}, {"opset": 21}, {"integers": TensorProto.INT32}])
def test_with_no_configuration_it_is_the_mean_at_unit_length_up_to_the_models_limit(tmp_path, options):
    embedder = opened(tmp_path, **options)
    assert_allclose(vectors(embedder), [vector(text) for text in TEXTS], atol=1e-6)
    assert embedder.pretrained.facts()[1:] == [
        "mean pooling, unit length, up to 40 tokens: "
        "by default, as it has no sentence-transformers configuration"
    ]


@pytest.mark.parametrize("mode", POOLINGS)
def test_each_pooling(tmp_path, mode):
    embedder = opened(tmp_path, pooling({"pooling_mode": mode}))
    assert_allclose(vectors(embedder), [POOLINGS[mode](token_vectors(text)) for text in TEXTS], atol=1e-5)
    assert embedder.pretrained.facts()[1].endswith("following its sentence-transformers configuration")


def test_several_poolings_lie_side_by_side_and_are_normalised_as_one(tmp_path):
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    }
    expected = np.array([[*x[0], *x.mean(axis=0)] for x in map(token_vectors, TEXTS)])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(vectors(opened(tmp_path, pooling(flags, "Normalize"))), expected, atol=1e-6)


def test_a_graph_that_pools_for_itself_is_followed(tmp_path):
    embedder = opened(tmp_path, pooling({"pooling_mode": "mean"}, "Dense"), pooled=True)
    assert_allclose(vectors(embedder), [token_vectors(text)[0] for text in TEXTS], atol=1e-5)


def test_an_output_that_is_no_sentence_embedding_is_passed_over(tmp_path):
    model = graph(pooled=True)
    model.graph.node[-1].output[0] = model.graph.output[1].name = "pooler_output"
    model.graph.output.reverse()
    onnx.save(model, write_encoder(tmp_path) / "onnx/model.onnx")
    assert_allclose(vectors(open_encoder(str(tmp_path), "cpu")), [vector(text) for text in TEXTS], atol=1e-6)


def test_the_folder_onnx_goes_by_the_configuration_above_it(tmp_path):
    write_encoder(tmp_path / "tiny", pooling({"pooling_mode": "cls"}) | {"onnx/tokenizer.json": tokenizer()})
    pretrained = open_encoder(str(tmp_path / "tiny/onnx"), "cpu").pretrained
    assert (pretrained.name, pretrained.pooling) == ("tiny", ["cls"])


def test_weights_may_lie_in_a_file_of_any_name(tmp_path):
    path = write_encoder(tmp_path) / "onnx/model.onnx"
    onnx.save(graph(), path, save_as_external_data=True, location="weights.pb", size_threshold=100)
    assert_allclose(vectors(open_encoder(str(tmp_path), "cpu")), [vector(text) for text in TEXTS], atol=1e-6)
    path.with_name("weights.pb").unlink()
    with pytest.raises(PolylogitError, match=r"its weights are in 'weights\.pb', and not beside"):
        open_encoder(str(tmp_path), "cpu")


def test_some_kinds_of_model_count_positions_from_two(tmp_path):
    embedder = opened(
        tmp_path, {"config.json": {"max_position_embeddings": POSITIONS, "model_type": "mpnet"}}
    )
    text = "card " * 99
    expected = token_vectors(text, POSITIONS - 2, first_position=2).mean(axis=0)
    assert_allclose(vectors(embedder, [text])[0], expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize("mode", POOLINGS)
def test_a_text_of_no_token_at_all_is_zeros(tmp_path, mode):
    files = pooling({"pooling_mode": mode}) | {"tokenizer.json": tokenizer() | {"post_processor": None}}
    assert not vectors(opened(tmp_path, files), ["", "card"])[0].any()


@pytest.mark.parametrize("kept", [3, 100])
def test_truncate_dim_keeps_the_first_numbers_after_every_other_step(tmp_path, kept):
    embedder = opened(tmp_path, {"config_sentence_transformers.json": {"truncate_dim": kept}})
    assert_allclose(vectors(embedder), [vector(text)[:kept] for text in TEXTS], atol=1e-6)


def test_a_prompt_and_lower_case(tmp_path):
    files = {
        "config_sentence_transformers.json": {"prompts": {"q": "query : "}, "default_prompt_name": "q"},
        "sentence_bert_config.json": {"do_lower_case": True},
    }
    [[known], [unknown]] = opened(tmp_path, files).embed([["My CARD", "zebra"]])
    assert_allclose(known["vector"], vector("query : my card"), atol=1e-6)
    assert (known["is_unknown"], unknown["is_unknown"]) == (False, True)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, POSITIONS),
        ({"sentence_bert_config.json": {"max_seq_length": 7}}, 7),
        ({"sentence_bert_config.json": {"max_seq_length": 1024}}, POSITIONS),
        ({"tokenizer_config.json": {"model_max_length": 20}}, 20),
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, POSITIONS),
    ],
)
def test_only_a_text_past_the_limit_is_cut(tmp_path, files, limit):
    texts = [" ".join((TOKENS[4:] * 9)[:words]) for words in (limit - 2, limit - 1, 200)]
    cells = opened(tmp_path, files).embed([texts])[:, 0]
    assert cells["is_cut"].tolist() == [False, True, True]
    assert_allclose(cells["vector"], [vector(texts[0], limit)] * 3, atol=1e-6)


@given(st.lists(st.lists(st.sampled_from([*TOKENS[4:], "zebra"]), max_size=50).map(" ".join), max_size=40))
def test_any_batch_gives_each_text_its_own_vector(router, texts):
    expected = np.reshape([vector(text) for text in texts], (-1, 8))
    assert_allclose(vectors(router.predictor.embedder, texts), expected, atol=1e-6)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8))
def test_no_other_runs_of_sorted_texts_cost_less(lengths):
    def cost(groups):
        return sum(10 + len(group) * max(group) for group in groups)

    chosen = list(batch_by_length(lengths, 10, 1000))
    assert sorted(chain(*chosen)) == list(range(len(lengths)))
    cuts = chain(*(combinations(range(1, len(lengths)), count) for count in range(len(lengths))))
    least = min(cost(np.split(np.sort(lengths), each)) for each in cuts)
    assert cost(np.take(lengths, run) for run in chosen) == least
    assert all(
        len(run) == 1 or cost([np.take(lengths, run)]) <= 60 for run in batch_by_length(lengths, 10, 50)
    )


def test_an_encoder_whose_answers_depend_on_the_batch_runs_one_text_at_a_time(tmp_path):
    embedder = opened(tmp_path, masked=False)
    assert_allclose(vectors(embedder), [vector(text) for text in TEXTS], atol=1e-6)
    assert embedder.pretrained.facts()[2].startswith("one row at a time")


@pytest.mark.slow
@pytest.mark.parametrize("mode", STORED["vectors"])
def test_minilm_gives_the_vectors_of_sentence_transformers(tmp_path, mode):
    for name in ("onnx", "tokenizer.json", "config.json"):
        (tmp_path / name).symlink_to(downloaded_minilm() / name)
    files = pooling({"pooling_mode": mode})
    if mode == "as published":
        files = pooling({"pooling_mode_mean_tokens": True}, "Normalize")
    write_json(tmp_path, files | {"sentence_bert_config.json": {"max_seq_length": 256}})
    found = vectors(open_encoder(str(tmp_path), "cpu"), [*STORED["texts"], STORED["repeated_40_times"] * 40])
    assert_allclose(found[:, :8], STORED["vectors"][mode], atol=1e-4)
