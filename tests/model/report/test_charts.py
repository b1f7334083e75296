import warnings
from xml.etree import ElementTree

import pytest

from polylogit.report.charts import chart


def texts(svg):
    root = ElementTree.fromstring(str(svg).replace("<svg ", '<svg xmlns:xlink="xlink" ', 1))
    return root, [element.text for element in root.iter("text")]


@pytest.mark.parametrize(
    "text", ["<script>alert(1)</script>", "from $5 to $10", r"$\nonsense{$", "企鹅 πι", '"-->']
)
def test_text_in_a_chart_stays_text(text):
    with warnings.catch_warnings(action="error"):
        root, found = texts(chart(lambda axes: axes.set_xlabel(text), text))
    assert text in found
    assert root.get("aria-label") == text


def test_a_logarithmic_axis_has_plain_labels():
    _, found = texts(chart(lambda axes: axes.loglog([0.01, 100], [1, 1000]), "a line"))
    assert {"0.01", "1000"} <= set(found)
    assert not any("$" in text for text in found)


def test_the_same_chart_is_the_same_bytes():
    first, second = (chart(lambda axes: axes.plot([1, 2], "o"), "points") for _ in range(2))
    assert first == second
