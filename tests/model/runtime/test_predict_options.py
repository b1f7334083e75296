"""The options of a prediction are checked against their one declaration."""

import math
import subprocess
import sys

import numpy as np
import pytest

from polylogit import PolylogitError
from polylogit.runtime.predict_options import PredictOptions, check_predict_option


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("top_k", [1, np.int64(3)], [0, True, 2.0, "2"]),
        ("explain", [1], [-1]),
        ("threshold", [0, 1], [-0.1, 1.1]),
        ("coverage", [np.float32(0.9)], [0, 1, math.nan, "0.9"]),
        ("abstain", [0, 0.5], [1, -0.1]),
    ],
)
def test_a_value_is_checked_against_the_declared_range(name, valid, invalid):
    for value in valid:
        check_predict_option(name, value)
    for value in invalid:
        with pytest.raises(PolylogitError, match=f"^{name} is a "):
            check_predict_option(name, value)


def test_toward_alone_asks_for_an_explanation():
    assert PredictOptions().contributions == 0
    assert PredictOptions(toward="a").contributions == 5
    assert PredictOptions(toward="a", explain=2).contributions == 2


def test_the_declaration_loads_without_numpy():
    code = "import sys, polylogit.runtime.predict_options; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "False\n"
