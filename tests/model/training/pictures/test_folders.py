"""Training on a folder for each class, and putting a model to files."""

import hashlib
import io
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.linear_model import LogisticRegression

from polylogit import Model, PolylogitError, PolylogitWarning, train
from polylogit.errors import DataError
from tests.support.pictures import b64, broken_files, digits, encoded, write_digits, write_files

PIXELS, LABELS = digits()


def test_a_folder_gives_the_model_of_scikit_learn(digit_folder):
    model = train(digit_folder, alpha=100, standardize=False)
    flat = PIXELS.reshape(-1, 64)
    peer = LogisticRegression(C=1 / (100 * 1000), solver="newton-cholesky", tol=1e-10)
    peer.fit(flat[:1000].astype(float), LABELS[:1000])
    files = [encoded(each) for each in PIXELS[1000:1100]]
    assert_allclose(model.predict_proba(files), peer.predict_proba(flat[1000:1100]), atol=1e-4)


def test_the_graph_is_plain_and_takes_the_pixels(from_folder, tmp_path):
    content = from_folder.predictor.content
    assert [node.op_type for node in onnx.load_from_string(content).graph.node] == [
        "MatMul",
        "Add",
        "Softmax",
    ]
    [bare] = onnxruntime.InferenceSession(content).run(
        None, {"features": np.float32(PIXELS[:5]).reshape(5, 64)}
    )
    assert_allclose(bare, from_folder.predict_proba(PIXELS[:5]), atol=1e-6)
    assert from_folder.export(tmp_path / "whole.onnx").inputs[0].row_shape == (8, 8)
    exported, _ = onnxruntime.InferenceSession(tmp_path / "whole.onnx").run(None, {"image": PIXELS[:5]})
    assert_allclose(exported, bare, atol=1e-6)


def test_every_form_of_rows_gets_the_same_answer(digit_model, tmp_path):
    pixels = PIXELS[1500:1503]
    expected = digit_model.predict_proba(pixels.reshape(3, 64))
    files = list(map(encoded, pixels))
    write_files(tmp_path, {f"{place}.png": file for place, file in enumerate(files)})
    paths = sorted(tmp_path.iterdir())
    forms = [pixels, pixels.tolist(), pixels[..., None].astype(float), files, iter(files), {"image": files}]
    forms += [[{"image": b64(file), "id": 7} for file in files], list(map(Image.fromarray, pixels))]
    forms += [
        tmp_path,
        paths,
        list(map(str, paths)),
        str(tmp_path / "*.png"),
        [files[0], *pixels[1:].tolist()],
    ]
    for rows in forms:
        assert_allclose(digit_model.predict_proba(rows), expected, atol=1e-6)
    assert_allclose(digit_model.predict_proba(paths[0]), expected[:1], atol=1e-6)


def test_pixels_from_0_to_1_are_refused(digit_model):
    rows = PIXELS[:3].astype(float)
    rows[0] = 0
    rows[2] /= 255
    for form in (rows, rows.reshape(3, 64), rows.tolist(), rows.reshape(3, 64).tolist()):
        with pytest.raises(
            DataError, match="none is above 1, but the model takes them from 0 to 255"
        ) as refusal:
            digit_model.predict(form)
        assert (refusal.value.code, refusal.value.row) == ("pixel_scale", 2)
    assert digit_model.predict(rows[1:2] * 0.999).tolist() == [1]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_pixels_of_only_0_and_1_are_unfamiliar(digit_model, dtype):
    rows = np.array([PIXELS[0], PIXELS[1] > 127], dtype)
    with pytest.warns(PolylogitWarning, match="no pixel is above 1, but the model takes them") as caught:
        assert digit_model.abstains(rows, 0).tolist() == [False, True]
    assert [(each.message.code, each.message.row) for each in caught] == [("out_of_range", 1)]


@pytest.mark.parametrize("shape", [(2, 4, 16), (2, 8, 7), (8, 8)])
def test_an_array_of_another_shape_is_refused(digit_model, shape):
    with pytest.raises(DataError) as refusal:
        digit_model.predict(np.zeros(shape))
    assert refusal.value.code == "wrong_width"


@pytest.mark.parametrize("white", [1, 16])
def test_a_picture_is_put_on_the_scale_of_the_training_array(white):
    scaled = PIXELS / 255 if white == 1 else (PIXELS / 255 * 16).round()
    model = train(scaled[:500], LABELS[:500], alpha=0.01)
    assert_allclose(
        model.predict_proba(list(map(encoded, PIXELS[:9]))), model.predict_proba(scaled[:9]), atol=1e-5
    )


def test_a_model_of_standardised_pixels_takes_no_picture():
    model = train(PIXELS[:500] / 128 - 1, LABELS[:500], alpha=0.01)
    assert model.predict(PIXELS[:1] / 128 - 1).tolist() == [0]
    with pytest.raises(DataError, match="how to scale a picture"):
        model.predict([encoded(PIXELS[0])])


def test_an_array_may_have_its_channels_first():
    colour = np.stack([PIXELS[:500], 255 - PIXELS[:500], PIXELS[500:1000]], axis=1)
    model = train(colour, LABELS[:500], alpha=0.01)
    files = [encoded(each.transpose(1, 2, 0)) for each in colour[:5]]
    assert_allclose(model.predict_proba(files), model.predict_proba(colour[:5]), atol=1e-6)
    with pytest.raises(DataError, match=r"shape \[3, 8, 8\]"):
        model.predict(colour[:5].transpose(0, 2, 3, 1))


@pytest.mark.slow
def test_the_commands_take_folders_and_name_each_file(command, digit_folder, new_digits, tmp_path):
    model = tmp_path / "model.onnx"
    report = tmp_path / "report.html"
    trained = command("train", digit_folder, "--test", new_digits, "--out", model, "--report", report)
    assert "image   picture  8 × 8 pixels, grey" in trained.stdout
    assert "--encoder" not in trained.stdout
    assert report.read_text().count("data:image/png") == 10
    predicted = command("predict", model, new_digits, "--keep", "label")
    assert "reading 200 files [" in predicted.stderr
    table = pd.read_csv(io.StringIO(predicted.stdout))
    assert table["file"].tolist() == list(map(str, sorted(new_digits.glob("*/*"))))
    accuracy = (table["label"] == table["input_label"]).mean()
    assert accuracy > 0.9
    assert json.loads(command("evaluate", model, new_digits, "--json").stdout)["accuracy"] == accuracy
    assert Model.load(model).metrics["test"]["accuracy"] == accuracy


def test_a_model_of_a_folder_is_evaluated_on_an_array(from_folder, new_digits):
    on_array = from_folder.evaluate(PIXELS[1000:1200], LABELS[1000:1200])
    assert on_array["log_loss"] == pytest.approx(from_folder.evaluate(new_digits)["log_loss"])


def test_photographs_are_made_small_and_the_summary_points_to_an_encoder(photographs):
    model = train(photographs, alpha=10)
    assert model.predictor.schema.picture.shape == (32, 32, 3)
    assert "--encoder" in model.metrics["notes"][-1]


def test_a_folder_as_people_keep_it_gives_the_same_model(tmp_path):
    clean = train(write_digits(tmp_path / "clean", range(300)), alpha=0.01)
    files = {}
    for row in range(300):
        picture = Image.fromarray(PIXELS[row]).convert(["L", "RGB", "RGBA"][row % 3])
        name = [f"_DSC{row}.PNG", f"batch 2/é {row}.tiff", f"{row}.jpg"][row % 3]
        files[f"{LABELS[row]}/{name}"] = encoded(picture, "TIFF" if "tiff" in name else "PNG")
    junk = [
        "0/.DS_Store",
        "1/Thumbs.db",
        "1/._1.png",
        "__MACOSX/0/1.png",
        ".ipynb_checkpoints/1.png",
        "README.md",
    ]
    with pytest.warns(PolylogitWarning, match=r"Only the pictures are read, and not '[^']*README.md'\.$"):
        kept = train(write_files(tmp_path / "kept", files | dict.fromkeys(junk, b"junk")), alpha=0.01)
    assert_allclose(kept.predict_proba(PIXELS[-50:]), clean.predict_proba(PIXELS[-50:]), atol=1e-4)


def test_a_loose_picture_and_an_empty_class_are_named(tmp_path):
    write_files(write_digits(tmp_path, range(60)), {"loose.png": encoded(PIXELS[0])})
    (tmp_path / "ten").mkdir()
    (tmp_path / ".cache").mkdir()
    with pytest.warns(PolylogitWarning) as caught:
        model = train(tmp_path, alpha=0.01)
    messages = {each.message.code: str(each.message) for each in caught}
    assert messages.keys() == {"other_files", "empty_class", "unlabelled_rows"}
    assert "loose.png" in messages["other_files"]
    assert messages["empty_class"].startswith("There are no examples in 'ten', so")
    assert len(model.predict(tmp_path)) == 61


def test_the_classes_folders_may_be_given_one_by_one(digit_folder):
    for data in ([digit_folder / "3", digit_folder / "7"], str(digit_folder / "[37]/*.png")):
        assert train(data, alpha=0.01).classes == [3, 7]


@pytest.mark.parametrize("name", ["text.jpg", "huge.png", "moving.gif", "truncated.png"])
def test_a_broken_file_is_refused_by_name(name, from_folder, tmp_path):
    content, code = broken_files()[name]
    write_files(write_digits(tmp_path, range(60)), {f"4/{name}": content})
    for use in (train, from_folder.predict, from_folder.evaluate):
        with pytest.raises(DataError) as refusal:
            use(tmp_path)
        assert str(refusal.value).startswith(f"{tmp_path / '4' / name}: ")
        assert refusal.value.code == code


def test_a_folder_without_classes_is_refused(digit_folder, tmp_path, penguins):
    with pytest.raises(DataError, match="have no classes"):
        train(digit_folder / "3")
    for part in ("train", "test"):
        write_digits(tmp_path / part, range(20))
    with pytest.raises(DataError, match="parts of a data set, and not classes"):
        train(tmp_path)
    with pytest.raises(DataError, match="takes no pictures"):
        train(penguins, "species", terms="linear").predict(digit_folder)


def test_a_string_in_a_row_is_never_opened(from_folder, digit_folder):
    path = str(next(digit_folder.glob("*/*")))
    for rows in ([{"image": path}], [[path]], pd.DataFrame({"image": [path]})):
        with pytest.raises(DataError, match="no path or URL is opened"):
            from_folder.predict(rows)


def test_the_model_file_has_one_digest_and_no_name_of_a_picture(from_folder, digit_folder):
    lines = "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}\n" for path in sorted(digit_folder.glob("*/*"))
    )
    expected = {"name": digit_folder.name, "sha256": hashlib.sha256(lines.encode()).hexdigest()}
    assert from_folder.predictor.metadata.provenance["data"] == [expected]
    assert b".png" not in from_folder.predictor.content


def test_an_explanation_credits_pixels_and_adds_up(from_folder):
    [found] = from_folder.explain(PIXELS[1500:1501], 64)
    assert {each["feature"] for each in found["contributions"]} == {
        f"image[{r}, {c}]" for r, c in np.ndindex(8, 8)
    }
    [probabilities] = from_folder.predict_proba(PIXELS[1500:1501])
    odds = np.log(probabilities[found["label"]] / probabilities[found["against"]])
    assert found["baseline"] + sum(each["value"] for each in found["contributions"]) == pytest.approx(
        odds, abs=1e-3
    )


def test_a_negative_is_unfamiliar_and_drifts(from_folder, new_digits):
    assert not from_folder.evaluate(new_digits)["drift"]["drifted"]
    with pytest.warns(PolylogitWarning, match="mean brightness"):
        assert from_folder.abstains(255 - PIXELS[:20], 0.01).all()
        drift = from_folder.evaluate(255 - PIXELS[:200], LABELS[:200])["drift"]
    assert [(each["name"], each["drifted"]) for each in drift["features"]] == [("image", True)]


def test_copies_of_a_picture_share_a_fold(tmp_path):
    write_digits(tmp_path, range(200))
    for path in list(tmp_path.glob("*/*")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    assert "copies" in train(tmp_path).metrics["validated_on"]


def test_without_pillow_the_error_names_the_extra(digit_folder, monkeypatch):
    monkeypatch.setattr("polylogit.schema.picture_files.find_spec", lambda name: None)
    with pytest.raises(PolylogitError, match=r"polylogit\[images\]"):
        train(digit_folder)


@pytest.fixture(scope="module")
def letters():
    random = np.random.default_rng(0)
    words = {"ham": ["lunch", "meeting", "thanks", "noon"], "spam": ["prize", "winner", "free", "cash"]}
    rows = []
    for number in range(80):
        label = sorted(words)[number // 40]
        body = " ".join(random.choice([*words[label], "the", "café", "free", "noon"], 8))
        rows.append({"file": f"{label}/{number:02}.txt", "text": f'Hello,\n\n{body}, "yes"', "label": label})
    return pd.DataFrame(rows)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_folder_of_texts_gives_the_model_of_their_table(letters, tmp_path, encoding, newline):
    files = {
        row.file: f"{row.text}\n".replace("\n", newline).encode(encoding) for row in letters.itertuples()
    }
    model = train(write_files(tmp_path, files), test=tmp_path)
    of_table = train(letters[["text", "label"]], "label", text="text")
    expected = of_table.predict_proba(letters)
    assert_allclose(model.predict_proba(tmp_path), expected, atol=1e-6)
    assert_allclose(model.predict_proba(tmp_path / "ham/00.txt"), expected[:1], atol=1e-6)
    assert model.metrics["test"]["rows"] == of_table.evaluate(tmp_path)["rows"] == 80


def test_a_text_in_another_encoding_is_refused_by_name(letters, tmp_path):
    write_files(tmp_path, {row.file: row.text.encode("cp1252") for row in letters.itertuples()})
    with pytest.raises(DataError, match=r"ham/\d+\.txt is not UTF-8"):
        train(tmp_path)
    assert train(tmp_path, encoding="cp1252").metrics["rows"] == 80


def test_tables_that_are_named_txt_are_still_tables(penguins, tmp_path):
    write_files(tmp_path, {f"{year}/rows.txt": penguins.read_bytes() for year in (2023, 2024)})
    write_files(tmp_path, {"_plot.png": encoded(PIXELS[0])})
    assert train(tmp_path, "species", terms="linear").metrics["rows"] == 2 * 344
