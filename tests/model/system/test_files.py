"""Writing a model or a report loses no other file, and opens none to more readers."""

import os
import stat

import pytest

from polylogit import Model, PolylogitError, train
from polylogit.report.page import write_page
from polylogit.system.files import MODEL_FILE, check_writable, replacing
from tests.support import models
from tests.support.paths import SAVED

ROWS = "x,y\n" + "1,a\n2,b\n" * 20
PAGE = "<!doctype html>\n<p>A report"


@pytest.fixture
def model(tmp_path):
    return Model.load(models.numeric().save(tmp_path / "model.onnx"))


def test_a_glob_after_out_costs_no_data_file(command, write):
    first = write(ROWS, "a.csv")
    done = command("train", "--label", "y", "--terms", "linear", "--out", first, write(ROWS, "b.csv"))
    assert (done.returncode, first.read_text()) == (1, ROWS)
    assert "is not an ONNX model" in done.stderr


@pytest.mark.parametrize("name", ["target", "target.onnx", "target.html"])
def test_each_replaces_only_its_own_kind_or_an_empty_file(model, tmp_path, name):
    content = model.predictor.content
    for save, own, other in [
        (model.save, content[:100], PAGE.encode()),
        (model.export, content, PAGE.encode()),
        (lambda path: write_page(path, PAGE), PAGE.encode(), content),
    ]:
        target = tmp_path / name
        for old in (ROWS.encode(), b"PAR1\x15\x04", other):
            target.write_bytes(old)
            with pytest.raises(PolylogitError, match="would replace a file which is not"):
                save(target)
            assert target.read_bytes() == old
        for old in (b"", own):
            target.write_bytes(old)
            save(target)
            assert len(target.read_bytes()) >= max(len(old), 1)


def test_a_stored_model_of_any_name_may_be_replaced(tmp_path):
    for file in SAVED.rglob("*.onnx"):
        (tmp_path / "model.bin").write_bytes(file.read_bytes())
        check_writable(tmp_path / "model.bin", kind=MODEL_FILE)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o664], ids=oct)
def test_a_replaced_file_keeps_its_permissions(write, mode):
    target = write("old")
    target.chmod(mode)
    if os.geteuid() == 0:
        os.chown(target, 1234, 5678)
    before = target.stat()
    with replacing(target) as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    after = target.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert target.read_text() == "new"


@pytest.mark.filterwarnings("ignore:The label follows")
def test_predictions_replace_earlier_ones_but_no_data_file(command, write, tmp_path):
    first, second = write(ROWS, "a.csv"), write(ROWS, "b.csv")
    model = tmp_path / "m.onnx"
    train(first, "y", terms="linear").save(model)
    done = command("predict", model, "--out", first, second)
    assert (done.returncode, first.read_text()) == (1, ROWS)
    assert "the input's own columns" in done.stderr
    out = write("label,p_a,p_b\na,1,0\n", "out.csv")
    assert command("predict", model, "--out", out, second).returncode == 0
    assert len(out.read_text().splitlines()) == 41
