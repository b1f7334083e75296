"""`Client` against real servers, with `Model` as the judge."""

import gc
import io
import time
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from polylogit import Model
from polylogit.errors import DataError, PolylogitWarning
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit_service import Client, ServiceError
from tests.support import models
from tests.support.proxy import NOT_NOW, proxy
from tests.support.servers import Server, reserved_port, wait_until

MATRIX = np.random.default_rng(0).integers(0, 9, (250, 4)) / 4
FRAME = pd.DataFrame(MATRIX, columns=["c1", "c2", "c3", "c4"])
HOLED = FRAME.mask(FRAME > 1.8)
FORMS = {
    "array": MATRIX,
    "integers in Fortran order": np.asfortranarray(MATRIX.astype(int)),
    "images": MATRIX.reshape(-1, 2, 2),
    "sparse": sparse.csr_array(MATRIX),
    "NumPy's matrix": sparse.csr_matrix(MATRIX).todense(),
    "no rows": [],
    "named tuples": list(FRAME.itertuples(index=False)),
    "decimals": [[Decimal(value) for value in row] for row in MATRIX],
    "lists": HOLED.to_numpy().tolist(),
    "list of arrays": list(MATRIX.astype(np.float32)),
    "records": HOLED.to_dict("records"),
    "columns": {name: cells.to_numpy() for name, cells in FRAME.items()},
    "pandas": HOLED[["c3", "c1", "c4", "c2"]].assign(note="extra").rename(columns=str.upper),
    "pandas without names": pd.DataFrame(MATRIX),
    "pandas of text": HOLED.astype(str),
    "pandas with NA": HOLED.astype("Float64"),
    "empty frame": FRAME.head(0),
    "Polars": pl.from_pandas(HOLED),
}


@pytest.fixture(scope="module")
def narrow(model_folder):
    """Its limits make every test's rows go in several pieces."""
    with Server(model_folder, default_model="numeric", max_rows=100, max_body=2000, api_key="k") as server:
        yield server


@pytest.mark.parametrize("rows", FORMS.values(), ids=FORMS)
def test_it_takes_what_a_model_takes(narrow, model_folder, rows):
    model = Model.load(model_folder / "numeric.onnx")
    with Client(narrow.url, api_key="k") as client:
        assert_allclose(client.predict_proba(rows), model.predict_proba(rows), atol=1e-6, strict=True)
        assert client.predict(rows).tolist() == model.predict(rows).tolist()
        assert client.classes == model.classes


def test_frames_and_records_of_every_kind_of_column(serve, trained):
    url = serve(trained.folder).url
    for name, (records, _) in trained.tables.items():
        model = Model.load(trained.folder / f"{name}.onnx")
        frame = pd.DataFrame(records)
        if name == "table":
            frame = frame.astype({"shade": "category", "day": "datetime64[ns]"}).shift(1)
        with Client(url, model=name) as client:
            for rows in records, frame, pl.DataFrame(records):
                assert_allclose(
                    client.predict_proba(rows), model.predict_proba(rows), atol=1e-6, err_msg=name
                )


def test_a_code_that_is_a_decimal_keeps_every_digit(serve, tmp_path):
    codes = ["12345678901234567", "12345678901234568", "123456789012345678901"]
    known = models.known([Categorical(name="code", levels=codes)], [0, 1])
    server = serve(known.save(tmp_path / "m.onnx"))
    with Client(server.url) as client:
        found = client.predict_proba([{"code": Decimal(f"{code}.00")} for code in codes])
    assert_allclose(found, known.probabilities(np.eye(3)), atol=1e-6)
    as_lists = server.predict([[int(code)] for code in codes]).json()["probabilities"]
    assert_allclose(as_lists, found, atol=1e-6)


@pytest.mark.parametrize("path", ["/models/mixed", "/models/mixed/predict", "/models/mixed/versions/1/"])
def test_the_url_may_name_the_model(narrow, path):
    assert Client(narrow.url + path, api_key="k").classes == ["Adelie", "Gentoo"]


def test_a_client_that_is_dropped_closes_its_connection(narrow):
    with warnings.catch_warnings(record=True, action="always") as caught:
        client = Client(narrow.url, api_key="k")
        assert len(client.predict_proba(MATRIX)) == len(MATRIX)
        del client
        gc.collect()
    assert [str(warning.message) for warning in caught] == []


def test_errors_and_warnings_are_the_servers_and_count_from_the_callers_first_row(narrow):
    client = Client(narrow.url, model="mixed", api_key="k")
    rows = [["Dream", 1.0]] * 240
    with pytest.raises(ServiceError, match=r"^row 240, column 'mass': expected a number, got 'x'$") as caught:
        client.predict_proba([*rows, ["Dream", "x"]])
    assert caught.value.status == 422
    with pytest.warns(PolylogitWarning, match=r"row 240, column 'island'.*'Atlantis'"):
        client.predict_proba([*rows, ["Atlantis", 1]])
    with pytest.raises(DataError, match="row 240, column 'mass': inf is not a finite number"):
        client.predict_proba([*rows, ["Dream", np.inf]])
    with pytest.raises(DataError, match=r"needs a column 'mass'.*nearest is 'mas'"):
        client.predict_proba(pd.DataFrame(rows, columns=["island", "mas"]))
    with pytest.raises(ServiceError, match="over the limit"):
        client.predict_proba([["x" * 3000, 1]])
    with pytest.raises(ServiceError, match="API key"):
        Client(narrow.url).predict_proba(MATRIX)
    with pytest.raises(ServiceError, match="no answer from"):
        Client(f"127.0.0.1:{reserved_port()}", retries=1).predict_proba(MATRIX)


def test_a_frame_is_not_sent_in_the_order_of_a_model_that_has_been_replaced(serve, tmp_path):
    frame = FRAME[["c1", "c2"]].set_axis(["a", "b"], axis=1)
    old, new = (models.known([Numeric(name=n, fill=0) for n in order], [0, 1]) for order in ("ab", "ba"))
    old.save(tmp_path / "m/1/model.onnx")
    server = serve(tmp_path, poll_interval=0.05)
    client = Client(server.url)
    assert_allclose(client.predict_proba(frame), old.probabilities(frame), atol=1e-6)
    new.save(tmp_path / "m/2/model.onnx")
    (tmp_path / "m/routing.json").write_text('{"live": 2}')
    wait_until(lambda: server.predict([]).headers["x-model-digest"] == new.digest)
    assert_allclose(client.predict_proba(frame), new.probabilities(frame[["b", "a"]]), atol=1e-6)


@pytest.mark.slow
def test_it_sends_npy_and_waits_as_long_as_a_503_says(narrow):
    times = []

    def refuse(body):
        if body:
            assert_allclose(np.load(io.BytesIO(body)), MATRIX[:3])
            times.append(time.monotonic())
        return (503, NOT_NOW) if len(times) == 1 else None

    with proxy(narrow, refuse) as url:
        found = Client(url, api_key="k").predict_proba(MATRIX[:3])
    assert_allclose(found, models.numeric().probabilities(MATRIX[:3]), atol=1e-6)
    assert times[1] - times[0] >= 1
    with proxy(narrow, lambda _: (503, NOT_NOW)) as url, pytest.raises(ServiceError, match=r"^not now$"):
        Client(url, retries=0).predict_proba(MATRIX)


def test_it_splits_further_for_a_proxy_with_a_lower_limit(narrow):
    with proxy(narrow, lambda body: (413, NOT_NOW) if len(body) > 900 else None) as url:
        found = Client(url, api_key="k").predict_proba(MATRIX)
    assert_allclose(found, models.numeric().probabilities(MATRIX), atol=1e-6)


@pytest.mark.parametrize("missing", [pd.NA, pd.NaT])
def test_pandas_missing_values_in_records_are_missing(narrow, model_folder, missing):
    rows = [{"island": "Dream", "mass": missing}, {"island": missing, "mass": 1.0}]
    with Client(narrow.url, model="mixed", api_key="k") as client:
        found = client.predict_proba(rows)
    assert_allclose(found, Model.load(model_folder / "mixed.onnx").predict_proba(rows), atol=1e-6)
