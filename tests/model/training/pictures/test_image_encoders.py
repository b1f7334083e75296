"""`--encoder` on pictures: how they are prepared, what is refused, and all that a model can then do."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

from polylogit import Model, PolylogitError, train
from polylogit.training.pretrained import open_picture_encoder
from tests.support.clusters import local_cluster
from tests.support.image_encoders import DEVIATION, MEAN, token_vectors, write_dinov2, write_encoder
from tests.support.pictures import encoded, photograph, write_photographs
from tests.support.text_encoders import write_encoder as write_text_encoder

PICTURE = photograph("green", 0, (120, 80))
CROPPED = np.asarray(PICTURE.resize((30, 20), 3).crop((7, 2, 23, 18)))


def normalised(pixels):
    return (np.asarray(pixels) / 255 - MEAN) / DEVIATION


def vector_of(folder, cell):
    embedder, field = open_picture_encoder(str(folder), "cpu")
    return embedder.embed(field.read(cell).reshape(1, *field.shape))["vector"][0, 0]


# Each with what transformers' processor of that name does to PICTURE.
PREPARED = {
    "shortest edge, cropped": ({}, normalised(CROPPED)),
    "older CLIP": (
        {"image_processor_type": "CLIPFeatureExtractor", "size": 20, "crop_size": 16},
        normalised(CROPPED),
    ),
    "ViT": (
        {"image_processor_type": "ViTImageProcessor", "size": 16, "crop_size": None, "resample": 2},
        normalised(PICTURE.resize((16, 16), 2)),
    ),
    "stretched, cropped": (
        {"size": {"height": 20, "width": 24}},
        normalised(PICTURE.resize((24, 20), 3).crop((4, 2, 20, 18))),
    ),
    "ConvNeXt": (
        {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_size": None, "crop_pct": 0.8},
        normalised(CROPPED),
    ),
    "MobileViT": ({"image_processor_type": "MobileViTImageProcessor"}, CROPPED[..., ::-1] / 255),
    "not normalised": ({"do_normalize": False, "rescale_factor": 0.002}, CROPPED * 0.002),
}


@pytest.mark.parametrize("name", PREPARED)
def test_a_picture_is_prepared_as_its_configuration_says(name, tmp_path):
    configuration, values = PREPARED[name]
    expected = token_vectors(values).mean(axis=0)
    found = vector_of(write_encoder(tmp_path, **configuration), encoded(PICTURE))
    assert_allclose(found, expected / np.linalg.norm(expected), atol=2e-3)


@pytest.mark.parametrize("model_type", ["dinov2", "siglip_vision_model"])
def test_a_transformer_gives_its_class_token_if_it_has_one(model_type, tmp_path):
    tokens = token_vectors(normalised(CROPPED))
    expected = tokens[0] if model_type == "dinov2" else tokens.mean(axis=0)
    found = vector_of(write_encoder(tmp_path, tokens=True, config={"model_type": model_type}), PICTURE)
    assert_allclose(found, expected / np.linalg.norm(expected), atol=2e-3)


def test_a_graph_for_one_picture_at_a_time_will_do(photographs, with_encoder, tmp_path):
    no_class_token = {"model_type": "siglip_vision_model"}
    model = train(photographs, encoder=write_encoder(tmp_path, tokens=True, batch=1, config=no_class_token))
    assert not model.predictor.metadata.pretrained.batched
    assert_allclose(model.predict_proba(photographs), with_encoder.predict_proba(photographs), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": "logits"}, "gives logits"),
        ({"do_pad": True}, "the step 'do_pad'"),
        ({"crop_size": None}, "no one size"),
        ({"crop_size": 64}, "crop no more"),
        ({"size": {"longest_edge": 20}}, "cannot be read: size"),
        ({"size": 10**6}, "cannot be read: size"),
        ({"image_std": None}, "needs an image_mean"),
        ({"size": 2, "crop_size": 2}, "fails on a picture of 2 × 2"),
    ],
)
def test_an_encoder_that_cannot_be_followed_is_refused(options, cause, photographs, tmp_path):
    with pytest.raises(PolylogitError, match=cause) as refusal:
        train(photographs, encoder=write_encoder(tmp_path, **options))
    assert refusal.value.code == "invalid_encoder"


def test_an_encoder_of_the_other_kind_is_named_as_such(photographs, image_encoder, penguins, tmp_path):
    with pytest.raises(PolylogitError, match="it is for texts"):
        train(photographs, encoder=write_text_encoder(tmp_path / "texts"))
    with pytest.raises(PolylogitError, match="it is for pictures"):
        train(penguins, "species", encoder=image_encoder)


def test_the_one_file_gives_sets_abstains_and_sees_drift(photographs, image_encoder, tmp_path):
    copy = shutil.copytree(image_encoder, tmp_path / "copy")
    train(photographs, encoder=copy).save(tmp_path / "model.onnx")
    shutil.rmtree(copy)
    model = Model.load(tmp_path / "model.onnx")
    new = write_photographs(tmp_path / "new", 50, first_seed=100)
    figures = model.evaluate(new, baseline=model)
    assert figures["accuracy"] > 0.95
    assert not figures["drift"]["drifted"]
    assert figures["comparison"]["outcome"] != "failed"
    assert model.predict_sets([PICTURE], coverage=0.9) == [["green"]]
    assert model.abstains([PICTURE, PICTURE.convert("L")], 0.05).tolist() == [False, True]
    assert model.explain([PICTURE])[0]["contributions"][0]["feature"] == "image"
    for path in new.glob("*/*"):
        path.write_bytes(encoded(photograph(path.parent.name, int(path.stem)).convert("L")))
    assert model.evaluate(new)["drift"]["features"][0]["drifted"]


def test_the_exported_graph_takes_the_cropped_pixels(with_encoder, tmp_path):
    exported = with_encoder.export(tmp_path / "whole.onnx")
    assert (
        "shorter side is 20 pixels with Pillow's bicubic filter, and crop its middle 16 × 16"
        in exported.limitations[0]
    )
    probabilities, labels = onnxruntime.InferenceSession(tmp_path / "whole.onnx").run(
        None, {"image": CROPPED[None]}
    )
    assert_allclose(probabilities, with_encoder.predict_proba([PICTURE]), atol=1e-3)
    assert labels.tolist() == Model.load(tmp_path / "whole.onnx").predict([PICTURE]).tolist() == ["green"]


def test_models_of_one_encoder_share_it(with_encoder, photographs, image_encoder):
    other = train(photographs, encoder=image_encoder, alpha=0.1)
    assert other.predictor.embedder.bundled is with_encoder.predictor.embedder.bundled


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Memory peaked")  # of pytest's whole process
@pytest.mark.parametrize("has_encoder", [False, True])
def test_dask_and_a_small_memory_give_the_same_model(has_encoder, photographs, image_encoder):
    options = {"encoder": image_encoder if has_encoder else None, "alpha": 0.1}
    expected = train(photographs, **options).predict_proba(photographs)
    assert_allclose(
        train(photographs, memory_limit="301MB", **options).predict_proba(photographs), expected, atol=1e-4
    )
    with local_cluster() as cluster:
        model = train(photographs, scheduler=cluster.scheduler_address, **options)
    assert_allclose(model.predict_proba(photographs), expected, atol=1e-4)


@pytest.mark.slow
def test_dinov2_gives_the_vectors_of_transformers(tmp_path):
    """Those of transformers 4.57 with its own image processor, for scikit-learn's two photographs."""
    stored = json.loads(Path(__file__).with_name("dinov2_vectors.json").read_text())
    folder = write_dinov2(tmp_path)
    for name, expected in stored.items():
        assert vector_of(folder, Path(datasets.__file__).with_name("images") / name) @ expected > 0.999
