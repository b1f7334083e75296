"""Training decides once how numbers and dates are written. Later cells are read rightly, or refused."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polylogit import Model, train
from polylogit.data.inputs import ModelInput
from polylogit.errors import DataError
from tests.model.exporting.bare import bare_probabilities

ROWS = 120
RANDOM = np.random.default_rng(0)
SHARE = RANDOM.random(ROWS)
Y = np.where(SHARE + RANDOM.normal(0, 0.1, ROWS) > 0.5, "high", "low")
DAYS = pd.Series(pd.Timestamp("2022-01-01") + pd.to_timedelta((SHARE * 700).round(), "D"))
MOMENTS = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta((SHARE * 86_000).round(), "s"))
THIS_YEAR = date.today().year


def quick(cells, **options):
    return train(pd.DataFrame({"v": cells, "y": Y}), "y", **{"alpha": 1e-3, "folds": 0} | options)


def values(model, *cells):
    """What the model makes of these cells of one input."""
    [(table, _)] = ModelInput(model.predictor.schema, pd.DataFrame({"v": cells})).pieces()
    return model.predictor.schema.validate(table.columns).numbers[:, 0].tolist()


def refused(code, function, *arguments, **options):
    with pytest.raises(DataError) as caught:
        function(*arguments, **options)
    assert (caught.value.code, caught.value.column) == (code, "v")
    return str(caught.value)


def days(*texts):
    return [(pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta(days=1) for text in texts]


def test_other_cells_settle_a_separator_but_never_change_trainings():
    model = quick((SHARE * 9).round(2))
    assert values(model, "1,250", "2,5", "1.200,5") == [1.25, 2.5, 1200.5]
    assert values(model, "1.250", "2.5", "-nan")[:2] == [1.25, 2.5]
    assert "--decimal" in refused("ambiguous_number", values, model, "1,250")
    refused("ambiguous_number", values, model, "1.250", "2,5")
    amounts = quick((SHARE * 9000).round())
    assert values(amounts, "1,250") == values(amounts, "1.250", "2,5")[:1] == [1250]


def test_thousands_points_are_kept():
    model = quick([f"{round(1000 + share * 9000):,}".replace(",", ".") for share in SHARE], decimal=",")
    assert values(model, "1.250") == [1250]
    assert values(model, "1.250", "2.5") == [1.25, 2.5]


def test_a_currency_is_a_unit():
    amounts = [f"£{share * 900:.2f}" for share in SHARE]
    model = quick(amounts)
    assert values(model, "£5", "5", "-£5") == [5, 5, -5]
    refused("not_a_number", values, model, "€5")
    refused("not_a_number", quick, [*amounts[:70], *(cell.replace("£", "€") for cell in amounts[70:])])
    codes = [f"{'CHF' if row % 2 else 'SEK'} {share * 900:.2f}" for row, share in enumerate(SHARE)]
    refused("unread_column", quick, codes)


def test_a_bare_number_that_fits_only_as_a_percentage_is_refused():
    model = quick([f"{0.5 + share * 20:.1f}%" for share in SHARE])
    for rows in ([[17.6]], np.array([[17.6]]), pd.DataFrame({"v": [17.6]}), pd.DataFrame({"v": ["17.6"]})):
        assert "17.6% or 0.176" in refused("ambiguous_unit", model.predict, rows)
    assert values(model, "0.176", "17.6%", "95%", "4000") == pytest.approx([0.176, 0.176, 0.95, 4000])


def test_a_percentage_is_taken_for_a_column_of_fractions_only():
    assert values(quick(SHARE), "17.5%") == [0.175]
    refused("not_a_number", values, quick(SHARE * 100), "17.5%")


def test_clocks_with_and_without_seconds():
    model = quick(list(MOMENTS.dt.time))
    assert values(model, "16:00", "4:00 PM", "16:00:00", "57600") == [57_600] * 4
    refused(
        "ambiguous_unit", values, quick([f"0:{20 + row % 20}:{row % 60:02}" for row in range(ROWS)]), "25:30"
    )


def test_a_date_in_another_format_is_read_if_it_has_one_meaning():
    model = quick(DAYS)
    assert values(model, "04/23/2022", "23 Apr 2022", "23.04.2022", "23-Apr-22") == days("2022-04-23") * 4
    assert values(model, "04/05/2022", "4/23/22") == days("2022-04-05", "2022-04-23")
    for cells in (["04/05/2022"], ["04/05/2022", "04/23/2022", "23/04/2022"], ["23/04/22"]):
        assert "--date-order" in refused("ambiguous_date", values, model, *cells)


def test_trainings_order_holds_until_an_option_says_otherwise(write):
    model = quick(DAYS.dt.strftime("%m/%d/%Y"))
    assert values(model, "04/05/2022", "4-5-22") == days("2022-04-05") * 2
    day_first = write(pd.DataFrame({"v": DAYS.dt.strftime("%d/%m/%Y"), "y": Y}).to_csv(index=False))
    refused("ambiguous_date", model.predict, day_first)
    expected = model.evaluate(pd.DataFrame({"v": DAYS, "y": Y}))["log_loss"]
    assert model.evaluate(day_first, date_order="dmy")["log_loss"] == pytest.approx(expected)
    assert model.evaluate(day_first, date_format="%d/%m/%Y")["log_loss"] == pytest.approx(expected)


@pytest.mark.parametrize(("first", "last"), [(-86, -18), (-95, -2), (-60, -40), (1, 12), (-5, 28)])
def test_years_of_two_digits_stay_together(tmp_path, first, last):
    start = date(THIS_YEAR + first, 1, 1)
    dates = pd.Series(pd.to_datetime([start + timedelta(round(s * 365 * (last - first))) for s in SHARE]))
    written = dates.dt.strftime("%d-%b-%y")
    quick(written).save(tmp_path / "m.onnx")
    model = Model.load(tmp_path / "m.onnx")
    assert values(model, *written) == days(*dates)
    model.export(tmp_path / "e.onnx")
    expected = model.predict_proba(dates)
    assert_allclose(bare_probabilities(tmp_path / "e.onnx", {"v": list(written)}), expected, atol=1e-5)


def test_a_century_that_is_unclear_is_refused():
    written = [f"{row % 28 + 1}-Mar-{row % 100:02}" for row in range(ROWS)]
    assert "four digits" in refused("ambiguous_date", quick, written)
    assert values(quick(written, date_format="%d-%b-%y"), "1-Mar-68") == days("2068-03-01")


@pytest.mark.parametrize(
    "placeholder", ["9999-12-31", "0001-01-01", "1899-12-30", "1970-01-01", "2999-12-31"]
)
@pytest.mark.parametrize("is_typed", [False, True])
def test_a_placeholder_date_is_refused_until_it_is_named(placeholder, is_typed):
    written = DAYS.dt.strftime("%Y-%m-%d").mask(DAYS.index < 6, placeholder)
    cells = [date.fromisoformat(cell) for cell in written] if is_typed else written
    assert f"missing='{placeholder}'" in refused("placeholder_date", quick, cells)
    model = quick(cells, missing=placeholder)
    holed = DAYS.mask(DAYS.index < 6)
    for rows in (pd.DataFrame({"v": cells}), list(cells), np.array(written, "datetime64[s]")):
        assert_allclose(model.predict_proba(rows), quick(holed).predict_proba(holed), atol=1e-5)


def test_the_year_9999_cannot_be_confirmed():
    written = DAYS.dt.strftime("%Y-%m-%d")
    assert quick(written.mask(DAYS.index < 1, "1950-06-01"), date_format="%Y-%m-%d").metrics["rows"] == ROWS
    refused("placeholder_date", quick, written.mask(DAYS.index < 6, "9999-12-31"), date_format="%Y-%m-%d")


def test_a_long_tail_of_old_dates_is_no_placeholder():
    cells = DAYS.mask(DAYS.index < 10, DAYS - pd.to_timedelta(SHARE * 90_000, "D").floor("D"))
    assert quick(cells).predictor.metadata.columns[0].kind == "date"


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_time_with_no_offset_has_trainings(tmp_path, is_typed):
    zoned = MOMENTS.dt.tz_localize("Asia/Kolkata")
    model = quick(zoned if is_typed else zoned.dt.strftime("%Y-%m-%dT%H:%M:%S%z"))
    expected = model.predict_proba(list(zoned.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ")))
    local = MOMENTS.dt.strftime("%Y-%m-%d %H:%M:%S")
    for cells in (MOMENTS, zoned, local, MOMENTS.dt.strftime("%d %b %Y %H:%M:%S")):
        assert_allclose(model.predict_proba(cells.to_frame("v")), expected, atol=1e-5)
        assert_allclose(model.predict_proba(list(cells)), expected, atol=1e-5)
    model.export(tmp_path / "e.onnx")
    assert_allclose(bare_probabilities(tmp_path / "e.onnx", {"v": list(local)}), expected, atol=1e-4)


def test_a_time_needs_its_offset_where_training_had_several():
    model = quick((DAYS + pd.Timedelta(hours=12)).dt.tz_localize("Europe/Paris"))
    assert values(model, "2022-06-01T14:00+02:00", "2022-06-01") == days("2022-06-01 12:00", "2022-06-01")
    for cell in ("2022-06-01 14:00", pd.Timestamp("2022-06-01 14:00")):
        refused("ambiguous_time_zone", values, model, cell)
        refused("ambiguous_time_zone", model.predict, [cell])


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S PST",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%dT%H%M%SZ",
        "%Y:%m:%d %H:%M:%S",
        "%B %d, %Y at %I:%M:%S %p EST",
        "%Y-%m-%d-%H.%M.%S.%f",
        "%d-%b-%y %I.%M.%S %p",
        "%a %b %d %H:%M:%S CET %Y",
    ],
)
def test_times_in_an_unknown_format_are_refused_until_it_is_given(pattern):
    written = MOMENTS.dt.strftime(pattern)
    assert "date_format=" in refused("unread_column", quick, written)
    assert values(quick(written, date_format=pattern), *written) == pytest.approx(days(*MOMENTS))
