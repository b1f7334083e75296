"""A curve's axis, read back from the chart as a reader would: by its ticks."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit.report.effect_charts import curve
from polylogit.report.scales import Scale
from polylogit.runtime.effects import Effect
from polylogit.transforms.axes import Axis
from polylogit.transforms.splines import Spline

RANDOM = np.random.default_rng(0)
SKEWED = {
    "outlier": np.append(RANDOM.normal(0.33, 0.07, 2000), 3),
    "income": RANDOM.lognormal(10, 1.5, 5000),
    "mostly zero": np.append(np.zeros(5000), RANDOM.lognormal(8, 1.2, 500)),
    "left tail": 100 - RANDOM.lognormal(0, 1.5, 5000),
    "both tails": RANDOM.standard_cauchy(5000),
}


def knots_and_shares(values):
    distinct = np.unique(values)
    knots = np.unique(np.quantile(distinct, np.linspace(0, 1, 32)))
    return knots, np.array([np.interp(values, knots, hat).mean() for hat in np.eye(len(knots))])


def number(label):
    digits, suffix = re.fullmatch(r"(.*?)(k|M|bn|)", label.replace("−", "-")).groups()
    return float(digits) * {"": 1, "k": 1e3, "M": 1e6, "bn": 1e9}[suffix]


@pytest.mark.parametrize("draw", ["normal", "uniform", "logistic"])
def test_a_column_that_is_not_skewed_keeps_an_even_axis(draw):
    assert Scale.of(*knots_and_shares(getattr(np.random.default_rng(0), draw)(size=5000))).unit is None


@pytest.mark.parametrize("name", SKEWED)
def test_the_bulk_of_a_skewed_column_gets_a_quarter_of_the_axis(name):
    knots, shares = knots_and_shares(SKEWED[name])
    scale = Scale.of(knots, shares)
    bulk = np.quantile(np.unique(SKEWED[name]), [0.1, 0.9])
    assert np.ptp(bulk) / np.ptp(knots) < 0.2
    assert np.ptp(scale.positions(bulk)) / np.ptp(scale.positions(knots)) > 0.25


@given(
    st.integers(0, 1000), st.integers(-12, 12), st.sampled_from([0, 1, -50, 1e4]), st.sampled_from([1, -1])
)
def test_ticks_name_their_values_in_any_units(seed, power, shift, sign):
    values = sign * (np.random.default_rng(seed).lognormal(0, 2, 500) + shift) * 10.0**power
    knots, shares = knots_and_shares(values)
    ticks = Scale.of(knots, shares).ticks(knots, is_date=False)
    assert len(ticks) >= 5
    assert_allclose([number(label) for label in ticks.values()], list(ticks), rtol=1e-8)


def test_skewed_dates_have_dates_for_ticks():
    knots, shares = knots_and_shares(20_000 - np.random.default_rng(0).lognormal(4, 1.3, 3000))
    ticks = Scale.of(knots, shares).ticks(knots, is_date=True)
    assert len(ticks) >= 5
    assert [np.datetime64(label, "D").astype(int) for label in ticks.values()] == list(ticks)


def test_the_line_on_an_uneven_axis_is_the_models_function():
    knots, shares = knots_and_shares(SKEWED["outlier"])
    # It is straight in the column's own units, so that its value at any tick is known.
    effect = Effect(
        Spline(axes=(Axis(column="x", knots=tuple(knots)),)), [False], ["yes"], knots[None], shares
    )
    drawn = curve(effect)
    root = ElementTree.fromstring(str(drawn.chart).replace("<svg ", '<svg xmlns:xlink="xlink" ', 1))
    ticks = {"middle": {}, "end": {}}
    for group in root.iter("g"):
        if (mark := group.find("g/g/use")) is not None and (text := group.find("g/text")) is not None:
            anchor = re.search(r"text-anchor: (\w+)", text.get("style"))[1]
            ticks[anchor][number(text.text)] = float(mark.get("x" if anchor == "middle" else "y"))
    [line] = [path for path in root.iter("path") if "stroke: var(--blue)" in path.get("style", "")]
    x, y = np.array(re.findall(r"-?[\d.]+", line.get("d")), float).reshape(-1, 2).T
    to_value = np.polyfit(list(ticks["end"].values()), list(ticks["end"]), 1)
    visible = {value: at for value, at in ticks["middle"].items() if x[0] <= at <= x[-1]}
    assert drawn.is_compressed
    assert drawn.off_chart == [3]
    assert len(visible) >= 3
    assert_allclose(np.polyval(to_value, np.interp(list(visible.values()), x, y)), list(visible), atol=0.005)
