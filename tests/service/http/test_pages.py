"""The console, /docs and the report, in a real browser."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from polylogit import Model, train
from polylogit.errors import PolylogitWarning
from polylogit_service.cli.demo import train_digits
from tests.support import models
from tests.support.drawings import DIGITS, draw
from tests.support.pictures import encoded, photograph, write_files, write_photographs
from tests.support.servers import Server

pytestmark = pytest.mark.slow

SCRIPT = "<script>alert(1)</script>"
NAME = "<img src=x onerror=alert(1)> 'q' #%?&"  # a file's name cannot hold the slash of SCRIPT
LABEL = f"is {SCRIPT}"
CLASSES = [SCRIPT, "=1+1", "企鹅 $5 or $6"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """At a phone's width. It fails the test if it opens a dialog, throws, or asks a second host."""
    page = browser.new_page(viewport={"width": 360, "height": 740})
    faults = []

    def on_dialog(dialog):
        faults.append(dialog.message)
        dialog.dismiss()

    def on_console(line):
        if "Content Security Policy" in line.text:
            faults.append(line.text)

    def is_another_host(url):
        return url.startswith("http") and not url.startswith("http://127.0.0.1:")

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page.on("dialog", on_dialog)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", on_console)
    page.route(is_another_host, refuse)
    yield page
    page.context.close()
    assert faults == []


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    y = random.integers(3, size=400)
    kinds = np.where(random.random(400) < 0.3 * y + 0.2, "it's", SCRIPT)
    return pd.DataFrame({SCRIPT: y + random.normal(size=400), "kind": kinds, LABEL: np.array(CLASSES)[y]})


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    train(rows, LABEL, report=folder / "report.html").save(folder / f"{NAME}.onnx")
    for version in (1, 2):
        models.numeric(width=64, classes=20, seed=version).save(folder / "wide" / str(version) / "model.onnx")
    (folder / "broken.onnx").write_text("no model")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Model.load(folder / f"{NAME}.onnx")


@pytest.fixture(scope="module")
def served(folder):
    with Server(folder) as server:
        yield server


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def run_curl(page, **variables):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    line = page.locator("#curl").text_content()
    env = os.environ | variables | {"no_proxy": "*"}
    return json.loads(subprocess.run(["sh", "-c", line], capture_output=True, check=True, env=env).stdout)


def test_a_row_is_predicted_and_explained_by_keyboard(page, served, model):
    page.goto(served.url)
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.get_by_text("broken, version 1, was not loaded")).to_be_visible()
    page.get_by_role("link", name="wide").focus()
    for press in ("Tab", "2", "Tab", "i", "Tab", "Enter"):
        page.keyboard.press(press)
    row = {SCRIPT: 2, "kind": "it's"}
    [expected] = model.predict_proba([row])
    [label] = model.predict([row])
    expect(page.locator("#answer h2")).to_have_text(f"Predicted {LABEL}")
    expect(page.locator(".verdict")).to_have_text(f"{label} {expected.max():.1%}")
    expect(page.locator(".probabilities th")).to_have_text([model.classes[k] for k in np.argsort(-expected)])
    assert set(page.locator(".explanation th").all_text_contents()) == {SCRIPT, "kind", "baseline"}
    assert fits(page)
    assert run_curl(page)["probabilities"][0] == pytest.approx(expected)


def test_a_wide_row_is_a_record_and_its_faults_are_shown(page, served):
    page.goto(served.url)
    page.get_by_role("link", name="wide").click()
    page.get_by_role("link", name="1", exact=True).click()
    page.get_by_role("button", name="Predict").click()
    expect(page.locator(".probabilities th").last).to_have_text("the other 14")
    assert fits(page)
    assert run_curl(page)["version"] == "1"
    for text, problem in (('{"c1": 1}', "c2"), ("{", "is not JSON")):
        page.get_by_label("JSON record").fill(text)
        page.get_by_role("button", name="Predict").click()
        expect(page.locator("#answer .bad")).to_contain_text(problem)


def test_versions_show_their_roles_and_quality(page, serve, rows, model, tmp_path):
    with pytest.warns(PolylogitWarning, match="never predicts"):
        train(rows.drop(columns=SCRIPT), LABEL).save(tmp_path / "other.onnx")
    for version, content in enumerate([model.predictor.content, (tmp_path / "other.onnx").read_bytes()], 1):
        (tmp_path / f"models/m/{version}").mkdir(parents=True)
        (tmp_path / f"models/m/{version}/model.onnx").write_bytes(content)
    (tmp_path / "models/m/routing.json").write_text(
        '{"canary": {"version": 2, "share": 1}, "shadow": 1, "live": 1}'
    )
    server = serve(tmp_path / "models")
    feedback = {"instances": rows.to_dict("records"), "labels": list(rows[LABEL])}
    server.http.post("/models/m/feedback", json=feedback).raise_for_status()
    page.goto(server.url)
    accuracy = np.mean(model.predict(rows) == rows[LABEL])
    expect(page.locator("#versions tbody tr")).to_contain_text([f"400 {accuracy:.1%}", f"({accuracy:.1%})"])
    expect(page.locator("#versions tbody th")).to_have_text(["1 live, shadow", "2 canary"])
    expect(page.get_by_text("Version 2 differs")).to_contain_text(SCRIPT)
    assert run_curl(page)["version"] == "1"
    assert fits(page)


def test_every_kind_of_column_has_a_sample_that_predicts(page, serve, trained):
    server = serve(trained.folder)
    for name in trained.tables:
        page.goto(f"{server.url}/?model={name}")
        page.get_by_role("button", name="Predict").click()
        expect(page.locator(".explanation")).to_be_visible()
        expect(page.locator(".verdict")).to_contain_text(f"{run_curl(page)['labels'][0]} ")


def test_a_dropped_file_is_predicted_and_its_drift_shows(page, served, rows, model):
    shifted = rows.assign(**{SCRIPT: rows[SCRIPT] + 1.5})
    page.goto(served.url)
    dragged = page.evaluate_handle(
        "text => { const d = new DataTransfer(); d.items.add(new File([text], '<b>.csv')); return d }",
        shifted.to_csv(index=False),
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": dragged})
    expect(page.locator("#predictions h3")).to_have_text("<b>.csv: 400 rows")
    counts = pd.Series(model.predict(shifted)).value_counts()
    expect(page.locator(".totals tbody tr")).to_have_text([f"{name}{n}" for name, n in counts.items()])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    header, *lines = csv.reader(download.value.path().read_text("utf-8").splitlines())
    assert header == ["label", *(f"p_{label}" for label in model.classes)]
    assert [line[0] for line in lines] == [label.replace("=", "'=") for label in model.predict(shifted)]
    np.testing.assert_allclose(np.array(lines)[:, 1:].astype(float), model.predict_proba(shifted), atol=1e-6)
    expect(page.locator("#drift tbody th")).to_have_text([f"{SCRIPT} drifted", "kind"])
    expect(page.locator("#live .notice")).to_contain_text("Drift in 1 column and in the predicted classes, ")
    assert fits(page)
    strange = rows.assign(kind=["it's"] * 7 + ["new"] * 393).to_csv(index=False).encode()
    page.get_by_label("choose one").set_input_files({"name": "a.csv", "mimeType": "", "buffer": strange})
    expect(page.locator("#predictions .notice")).to_contain_text("(393 rows, from row 7)")


def test_the_pages_work_with_a_key_and_under_a_prefix(page, serve, folder):
    server = serve(folder, api_key="open-sesame", root_path="/ml")
    for path in ("/ml/", "/ml/?model=wide", "/ml/console/live?model=wide"):
        assert "wide" not in server.http.get(path).text.rpartition("</style>")[2]
    assert server.http.get("/ml/console/live?model=wide").status_code == 401
    origin = "http://{}:{}".format(*server.address)
    paths = []
    page.on("request", lambda request: paths.append(request.url.removeprefix(origin)))
    page.goto(f"{origin}/ml")
    for key, shown in [("wrong", "That key is wrong"), ("open-sesame", "Try a row")]:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown)).to_be_visible()
    page.get_by_role("link", name="wide").click()
    expect(page.locator("h1")).to_have_text("wide")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#requests")).to_have_text("1")
    assert "open-sesame" not in page.content()
    assert run_curl(page, API_KEY="open-sesame")["model"] == "wide"
    page.get_by_role("link", name="API documentation").click()
    expect(page.get_by_text("Predict with the default model", exact=True)).to_be_visible()
    assert all(path.startswith("/ml") for path in paths)


def test_the_report_shows_names_as_text_and_needs_no_other_file(page, folder):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    url = (folder / "report.html").as_uri()
    page.goto(url)
    expect(page.locator("h1")).to_have_text(f"Predicting {LABEL}")
    expect(page.locator(".matrix tbody th")).to_have_text(CLASSES)
    expect(page.locator("#weights").get_by_role("rowheader", name=SCRIPT, exact=True)).to_have_count(3)
    assert (asked, page.locator("script").count()) == ([url], 0)
    assert fits(page)


def test_the_pages_cost_no_import_until_they_are_opened(folder):
    code = """
import sys
from polylogit_service import create_app
create_app()
print(*sys.modules)
import polylogit_service.http.console.views
print(*sys.modules)
"""
    env = os.environ | {"POLYLOGIT_PATH": str(folder / "wide" / "1" / "model.onnx")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    started, opened = (set(line.split()) for line in printed.splitlines()[-2:])
    assert not started & {"jinja2", "fastapi_offline"}
    assert not opened & {"matplotlib", "onnx", "pandas", "pyarrow", "scipy", "sklearn"}
    assert "jinja2" in opened


def test_the_console_needs_no_browser_to_list_the_models(server):
    assert ">mixed</a>" in server.http.get("/").text
    assert "there is no model" in server.http.get("/", params={"model": SCRIPT}).text
    assert SCRIPT not in server.http.get("/", params={"model": SCRIPT}).text
    assert server.http.get("/docs/swagger-ui.css").status_code == 200
    assert server.http.get("/docs/core.py").status_code == 404


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    train_digits(folder / "digits.onnx")
    train(write_photographs(tmp_path_factory.mktemp("photographs"), 10)).save(folder / "colours.onnx")
    with Server(folder) as server:
        yield server


def test_the_demo_reads_drawn_digits_of_any_size(page, pictures):
    page.goto(f"{pictures.url}/?model=digits")
    for digit, strokes in DIGITS.items():
        page.get_by_role("button", name="Clear").click()
        expect(page.locator(".verdict")).to_have_count(0)
        if digit % 2:
            draw(page, strokes, 0.5, 0.45, 0.05)
        else:
            draw(page, strokes)
        expect(page.locator(".verdict")).to_contain_text(re.compile(f"^{digit} "))
    pixels = page.locator("#pixel-map").evaluate(
        "map => [...map.getContext('2d').getImageData(0, 0, 8, 8).data]"
    )
    red, _, blue, _ = np.reshape(pixels, (64, 4)).T
    assert (blue > red).any()
    assert (red > blue).any()
    assert fits(page)


def test_a_picture_is_dropped_or_chosen_and_a_broken_one_refused(page, pictures, tmp_path, monkeypatch):
    page.goto(f"{pictures.url}/?model=colours")
    expect(page.locator("#pad")).to_have_count(0)
    content = encoded(photograph("blue", 99), "JPEG")
    dropped = page.evaluate_handle(
        """([bytes, name]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name, { type: "image/jpeg" }));
            return transfer;
        }""",
        [list(content), NAME],
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.locator(".verdict")).to_contain_text("blue")
    expect(page.locator("figcaption").first).to_have_text(NAME)
    expect(page.locator("#pixel-map")).to_be_visible()
    assert fits(page)
    monkeypatch.chdir(write_files(tmp_path, {NAME: content, "note.jpg": b"no picture"}))
    assert run_curl(page)["labels"] == ["blue"]
    page.set_input_files("#picture-file", tmp_path / "note.jpg")
    expect(page.locator("#answer .notice")).to_contain_text("it is not a picture")
