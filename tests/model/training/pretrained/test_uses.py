"""A model with a pretrained encoder is asked, explained, watched, copied and exported like any other."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from numpy.testing import assert_allclose

from polylogit import Model, PolylogitWarning, train
from tests.model.exporting.bare import feed_of
from tests.support.text_encoders import queries


def test_an_explanation_has_one_part_for_each_text(mixed, tickets):
    rows = tickets[:20]
    for p, explanation in zip(mixed.predict_proba(rows), mixed.explain(rows, 100), strict=True):
        parts = explanation["contributions"]
        assert sorted(each["feature"] for each in parts) == ["amount", "channel", "reply", "text"]
        label, against = (p[mixed.classes.index(explanation[key])] for key in ("label", "against"))
        total = explanation["baseline"] + sum(each["value"] for each in parts)
        assert total == pytest.approx(np.log(label / against), abs=1e-4)


def test_sets_and_abstaining_hold_on_new_rows(encoder):
    router = train(queries(1800), "topic", encoder=encoder, terms="linear")  # 600 rows for each cut-off
    rows = queries(2000, seed=5)
    sets = router.predict_sets(rows, coverage=0.97)
    assert np.mean([topic in each for topic, each in zip(rows["topic"], sets, strict=True)]) == pytest.approx(
        0.97, abs=0.02
    )
    assert router.abstains(rows, share=0.2).mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("text", ["zebra giraffe", "", None, "\ud83d"])
def test_a_text_of_no_known_word_is_unfamiliar(router, text):
    with pytest.warns(PolylogitWarning, match="has no word that the model knows"):
        abstained = router.abstains([["card pin lost"], [text]], share=0.01)
    assert abstained.tolist() == [False, True]


def test_a_missing_text_beside_other_columns_is_an_empty_one(mixed):
    row = {"text": "my refund", "amount": 1, "channel": "web"}
    assert_allclose(*mixed.predict_proba([row | {"reply": None}, row | {"reply": " "}]))


def test_a_long_text_is_warned_of_and_is_not_unfamiliar(router):
    with pytest.warns(PolylogitWarning, match="longer than the 40 tokens .* its end is left out") as caught:
        assert not router.abstains([["card " * 38 + "refund " * 500], ["pin " * 99]], share=0.01).any()
    assert len(caught) == 1


def test_drift_is_found_when_the_topics_change_and_only_then(router):
    rows = queries(1500, seed=6)

    def drifted(rows):
        return [each["name"] for each in router.evaluate(rows)["drift"]["features"] if each["drifted"]]

    assert drifted(rows) == []
    assert drifted(rows[rows["topic"] == "card"]) == ["text"]


def test_a_pickle_and_a_new_rule_keep_the_encoder(router, router_file, command, tmp_path):
    rows = queries(20, seed=7)
    command("decide", router_file, "--cost", "card=5", "--out", tmp_path / "new.onnx").check_returncode()
    for copy in (pickle.loads(pickle.dumps(router)), Model.load(tmp_path / "new.onnx")):
        assert_allclose(copy.predict_proba(rows), router.predict_proba(rows))


def test_a_host_that_follows_the_exports_note_gets_the_same_answers(mixed, tickets, tmp_path, capfd):
    rows = tickets[:50]
    exported = mixed.export(path := tmp_path / "exported.onnx")
    stored = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    tokenizer = tokenizers.Tokenizer.from_str(stored["polylogit.tokenizer"])
    tokenizer.padding, tokenizer.truncation = tokenizers.Padding(pad_id=0), tokenizers.Truncation(40)
    feed = feed_of(exported, rows.assign(text=0, reply=0))
    for name in ("text", "reply"):
        found = tokenizer.compile().encode_batch(rows[name].fillna("").tolist())
        feed[name] = np.array([np.where(each.attention_mask, each.ids, -1) for each in found], np.int64)
    probabilities, labels = onnxruntime.InferenceSession(path).run(None, feed)
    assert not capfd.readouterr().err
    assert_allclose(probabilities, mixed.predict_proba(rows), atol=1e-5)
    assert labels.tolist() == mixed.predict(rows).tolist()
    assert_allclose(Model.load(path).predict_proba(rows), probabilities, atol=1e-5)


def test_export_says_that_the_host_needs_the_tokenizer(command, router_file, tmp_path):
    done = command("export", router_file, "--out", tmp_path / "exported.onnx")
    assert "The host needs the tokenizer for 'text'" in done.stdout + done.stderr
    assert "[N, length]" in done.stdout
