"""Short strings of many levels are read as text where that validates better."""

import numpy as np
import pandas as pd
import pytest

from polylogit import train
from tests.support.tables import numbers
from tests.support.warning_filters import allows

RANKS = ["junior", "trainee", "deputy", "acting", "senior", "chief", "head", "lead"]
TRADES = ["nurse", "clerk", "cook", "pilot", "tutor", "welder", "editor", "judge", "baker", "coach", "medic"]


def jobs(rows=300, seed=0, by_rank=True):
    """The pay follows the title's first word or, if not `by_rank`, neither word but the whole title."""
    random = np.random.default_rng(seed)
    ranks = random.integers(len(RANKS), size=rows)
    trades = random.integers(len(TRADES), size=rows)
    is_high = ranks >= 4 if by_rank else (ranks + trades) % 2 == 0
    titles = [f"{RANKS[rank]} {TRADES[trade]}" for rank, trade in zip(ranks, trades, strict=True)]
    return pd.DataFrame({"title": titles, "high": is_high ^ (random.random(rows) < 0.1)})


def kind(model):
    return model.predictor.metadata.columns[0].kind


@allows("unseen_category")
def test_titles_are_text_and_an_unseen_one_is_read_by_its_words():
    model = train(jobs(), "high", terms="auto")
    assert kind(model) == "text"
    assert model.predict({"title": ["chief gardener", "junior gardener"]}).tolist() == [True, False]
    as_categories = train(jobs(), "high", terms="auto", categorical="title")
    assert kind(as_categories) == "categorical"
    new = jobs(2000, seed=1)
    assert model.evaluate(new)["log_loss"] < 0.8 * as_categories.evaluate(new)["log_loss"]


@pytest.mark.parametrize("options", [{"terms": "linear"}, {"terms": "auto", "base": {"title": "head cook"}}])
def test_they_stay_categories_where_options_ask(options):
    assert kind(train(jobs(), "high", **options)) == "categorical"


def test_they_stay_categories_where_words_do_no_better():
    assert kind(train(jobs(1200, by_rank=False), "high", terms="auto")) == "categorical"


@allows("class_never_predicted", "labels_no_better", "model_no_better")
def test_labels_of_chance_choose_no_text():
    for seed in range(4):
        frame = jobs(200, seed).assign(high=np.random.default_rng(seed + 9).random(200) < 0.5)
        assert kind(train(frame, "high", terms="auto")) == "categorical"


@allows("class_never_predicted", "model_no_better")
def test_the_rows_that_the_metrics_come_from_have_no_part_in_the_choice():
    """Whatever the latest fifth holds, the column's kind is the same."""
    frame = jobs(400).assign(day=np.arange(400))
    scrambled = frame.assign(high=frame.high ^ (frame.day >= 320))
    assert [kind(train(each, "high", terms="auto", time="day")) for each in (frame, scrambled)] == [
        "text"
    ] * 2


@allows("model_no_better")
def test_file_names_that_spell_out_the_label_stay_identifiers():
    labels = ["cat", "dog"] * 50
    frame = pd.DataFrame({"file": [f"{label}_{at}.jpg" for at, label in enumerate(labels)], "y": labels})
    model = train(frame.assign(flag=np.arange(100) % 3 == 0), "y", terms="auto")
    assert model.predictor.metadata.columns[0].ignored


@pytest.mark.parametrize("tells_label", [False, True])
def test_texts_beside_numbers_keep_their_subwords_unless_they_tell_little(tells_label):
    rows = numbers(300, classes=2)
    random = np.random.default_rng(1)
    ranks = random.integers(4, size=300) + 4 * (rows["y"] if tells_label else random.integers(2, size=300))
    names = ["".join(random.choice(list("abcdef"), 6)) for _ in range(300)]
    rows["name"] = [f"{name} the {RANKS[rank]}" for name, rank in zip(names, ranks, strict=True)]
    assert bool(train(rows, "y").predictor.metadata.columns[-1].ngrams) == tells_label
