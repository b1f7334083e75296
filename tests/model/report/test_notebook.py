"""A model as a notebook shows it."""

import html
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import sync_playwright
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from polylogit import Model, train
from polylogit.runtime.inspection import Inspection
from tests.support.paths import ROOT
from tests.support.tables import bent, numbers

SAVED = sorted((ROOT / "tests/saved").glob("*.onnx"))
NAME = "<img src=x onerror=alert(1)> $5 or $6"
LABEL = "</style><script>alert(1)</script>"


def words(page):
    found = " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())
    assert not re.search(r"\b(nan|inf|None)\b", found)
    return found


@pytest.fixture(scope="module")
def model():
    return train(bent().rename(columns={"wave": NAME}).replace({"y": {"yes": LABEL}}), "y")


def test_it_shows_the_summary_the_importance_and_the_curves(model):
    page = model._repr_html_()
    text = words(page)
    assert f"Accuracy {model.metrics['validation']['accuracy']:.2%} majority class" in text
    assert model.importance() == Inspection(model.predictor).document()["importance"]
    for each in model.importance():
        assert f"{each['feature']} {each['importance']:.3f}" in text
    assert page.count("<svg") == 5
    assert "95% interval" in text
    assert not re.search(r"<script|<img|https?:", page)


def test_a_monotone_curve_says_so():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 1000))
    rows = pd.DataFrame({"x": x, "z": z, "y": z**2 - 3 * (x > 0) + noise > 0})
    cards = train(rows, "y", decreasing="x")._repr_html_().split("<figure>")[1:]
    says_so = {words(card).split()[0]: "Constrained never to rise" in card for card in cards}
    assert says_so == {"x": True, "z": False}


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_every_released_format_is_shown(path):
    loaded = Model.load(path)
    text = words(loaded._repr_html_())
    assert f"{len(loaded.classes)} classes" in text
    assert "95% interval" not in text


def test_a_model_from_another_trainer_is_shown(tmp_path):
    rows = numbers()
    x = rows.drop(columns="y").to_numpy(np.float32)
    (tmp_path / "m.onnx").write_bytes(to_onnx(LogisticRegression().fit(x, rows.y), x).SerializeToString())
    foreign = Model.load(tmp_path / "m.onnx")
    assert "From another trainer: 3 classes" in words(foreign._repr_html_())
    assert foreign.importance() == []


@pytest.mark.slow
def test_many_columns_and_classes_give_a_small_output():
    x = np.random.default_rng(0).normal(size=(600, 784))
    wide = train(x, labels=np.arange(600) % 150, alpha=10, folds=0)
    assert len(wide._repr_html_()) < 20_000


def test_predicting_loads_no_matplotlib():
    code = f"import sys, polylogit; m = polylogit.Model.load({str(SAVED[0])!r}); m.importance(); repr(m)"
    subprocess.run([sys.executable, "-c", code + "; assert 'matplotlib' not in sys.modules"], check=True)


# Each text's contrast with the page, by WCAG's formula. A canvas blends its colour onto the background.
LEAST_CONTRAST = """() => {
  const canvas = document.createElement("canvas").getContext("2d");
  const luminance = (...colours) => {
    for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(each => (each / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const page = getComputedStyle(document.body).backgroundColor;
  const texts = [...document.querySelectorAll(".polylogit :is(h2, p, th, td, dt, dd, text)")];
  return Math.min(...texts.map(each => {
    const style = getComputedStyle(each);
    const ratio = luminance(page, each.tagName == "text" ? style.fill : style.color) / luminance(page);
    return Math.max(ratio, 1 / ratio);
  }));
}"""
OTHER_STYLES = """() => [...document.querySelectorAll(":not(.polylogit, .polylogit *)")].map(each => {
  const style = getComputedStyle(each);
  return ["color", "background", "font", "padding", "border", "box-sizing", "text-align", "stroke-linejoin"]
    .map(name => style.getPropertyValue(name)).join();
})"""


@pytest.mark.slow
def test_a_real_notebook_reads_well_in_both_themes(model, tmp_path):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    model.save(tmp_path / "m.onnx")
    cells = [
        f"import polylogit\npolylogit.Model.load({str(tmp_path / 'm.onnx')!r})",
        "from tests.support.tables import bent\npolylogit.train(bent(seed=1), 'y')",
        "import pandas as pd\npd.DataFrame(_.importance())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT}}).execute()
    assert [[output.output_type for output in cell.outputs] for cell in notebook.cells] == [
        ["execute_result"]
    ] * 3
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_context(offline=True).new_page()
        dialogs = []
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        for theme in ("light", "dark"):
            # The template's own scripts are on other hosts.
            exporter = HTMLExporter(theme=theme, require_js_url="", mathjax_url="", mermaid_js_url="")
            page.set_content(exporter.from_notebook_node(notebook)[0])
            assert page.locator(".polylogit svg").count() == 10
            assert page.locator(".polylogit h3", has_text=NAME).is_visible()
            assert page.evaluate(LEAST_CONTRAST) > 4.5
            ids = page.locator(".polylogit [id]").evaluate_all("all => all.map(each => each.id)")
            assert len(ids) == len(set(ids)) > 0
            styled = page.evaluate(OTHER_STYLES)
            page.locator(".polylogit style").evaluate_all("all => all.forEach(each => each.remove())")
            assert page.evaluate(OTHER_STYLES) == styled
    assert dialogs == []
