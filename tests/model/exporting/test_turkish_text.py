"""Exported graphs read İ, I, ı and i as their models do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from polylogit import Model
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.serialization import serialize_model
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.tf_idf import Text
from polylogit.transforms.tokenization import terms

SPELLINGS = [
    "ışık iyi, kapı ılık/sıkıştırılmış değil",
    "IŞIK İYİ, KAPI ILIK/SIKIŞTIRILMIŞ DEĞİL",
    "Işık İyi, Kapı Ilık/Sıkıştırılmış Değil",
    "işik i\u0307yi\u0307, kapi ilik/sikiştirilmiş deği\u0307l",
    "IŞIK I\u0307YI\u0307, KAPI ILIK/SIKIŞTIRILMIŞ DEG\u0306I\u0307L",
]
OTHERS = ["", "ı", "İ İ ıı", "iyi", "kapı\nılık", "ı" * 40]


def model_of(vocabulary, folds_i):
    size = len(vocabulary)
    column = Text(name="note", vocabulary=vocabulary, idf=np.ones(size), folds_i=folds_i)
    weights = Weights(np.random.default_rng(0).normal(size=(size, 2)), None)
    metadata = Metadata(classes=["a", "b"], columns=[column])
    return Model(
        Predictor(serialize_model(metadata, weights, np.empty((size, 0)), sparse.csr_array(np.eye(size))))
    )


@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
def test_every_case_gets_one_answer(agree):
    model = model_of([*terms(SPELLINGS[0]), "i", "ii"], folds_i=True)
    probabilities = model.predict_proba({"note": SPELLINGS})
    assert_allclose(probabilities, probabilities[[0] * len(SPELLINGS)])
    agree(model, pd.DataFrame({"note": SPELLINGS + OTHERS}))
    agree(model, pd.DataFrame({"note": ["iyi"]}))


@pytest.mark.filterwarnings("ignore:.*no word that the model knows")
def test_a_vocabulary_without_the_marker_keeps_the_letters_apart(agree):
    model = model_of(["kapı", "kapi", "ışık"], folds_i=False)
    frame = pd.DataFrame({"note": ["kapı", "KAPI", "ışık", "IŞIK"]})
    assert len(np.unique(model.predict_proba(frame), axis=0)) == 4
    agree(model, frame)
