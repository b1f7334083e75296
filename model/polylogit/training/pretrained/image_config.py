"""Reads how pictures are prepared for an image encoder, from the files that transformers saves."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from polylogit.errors import PolylogitError, quoted
from polylogit.schema.picture_field import BILINEAR, MAX_MODEL_SIDE, PictureField, Resizing
from polylogit.training.pretrained.encoder_files import EncoderFiles
from polylogit.training.pretrained.text_config import read_config_file
from polylogit.values.table import Array

PREPROCESSOR = "preprocessor_config.json"

Side: TypeAlias = Annotated[int, Field(ge=1, le=MAX_MODEL_SIDE)]
ByChannel: TypeAlias = float | tuple[float, float, float]

# Older files give the size as one number. To these processors it is the shortest edge, and to others both.
_BY_SHORTEST_EDGE = ("Bit", "CLIP", "ConvNext", "MobileNet", "MobileViT", "PoolFormer")
_CONVNEXT_UNCROPPED = 384  # from this size on, ConvNeXt's processor stretches a picture
# These have steps of their own that their files do not show.
_UNKNOWN_STEPS = ("EfficientNet", "Levit", "Perceiver")
_IGNORED_FLAGS = {"do_convert_rgb", "do_reduce_labels"}
# Their first token is a corner of the picture, and not a summary of it.
_WITHOUT_CLASS_TOKEN = ("siglip", "swin", "focalnet", "ijepa", "aimv2")


class Preprocessor(NamedTuple):
    """The graph's input is pixel × `scale` + `offset`, for each channel."""

    field: PictureField
    scale: Array
    offset: Array
    is_bgr: bool
    has_class_token: bool


class _Size(BaseModel):
    model_config = ConfigDict(extra="forbid")

    shortest_edge: Side | None = None
    height: Side | None = None
    width: Side | None = None


class _Steps(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    image_processor_type: str = ""
    feature_extractor_type: str = ""  # the older name
    do_resize: bool = True
    size: Side | _Size | None = None
    resample: int = Field(BILINEAR, ge=0, le=5)
    do_center_crop: bool | None = None
    crop_size: Side | _Size | None = None
    crop_pct: float | None = Field(None, ge=0.1, le=1)
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool | None = None
    image_mean: ByChannel | None = None
    image_std: ByChannel | None = None
    do_flip_channel_order: bool | None = None

    @property
    def processor(self) -> str:
        return self.image_processor_type or self.feature_extractor_type


class _Architecture(BaseModel):
    model_type: str = ""
    use_mean_pooling: bool = False


def read_preprocessor(files: EncoderFiles) -> Preprocessor:
    path = files.find(PREPROCESSOR)
    if path is None and files.find("tokenizer.json"):
        raise PolylogitError("it is for texts, and the data is pictures.")
    if path is None:
        raise PolylogitError(f"it holds no {PREPROCESSOR}, which says how to prepare a picture for it.")
    steps = read_config_file(_Steps, path.parent, PREPROCESSOR)
    _refuse_unknown(steps)
    scale, offset = _normalising(steps)
    architecture = read_config_file(_Architecture, path.parent, "config.json")
    is_pooled = architecture.use_mean_pooling or architecture.model_type.startswith(_WITHOUT_CLASS_TOKEN)
    is_bgr = steps.do_flip_channel_order
    if is_bgr is None:
        is_bgr = steps.processor.startswith("MobileViT")
    return Preprocessor(_field(steps), scale, offset, is_bgr, not is_pooled)


def _refuse_unknown(steps: _Steps) -> None:
    """Refuse steps that are not implemented. Without them a picture would silently get a worse vector."""
    for key, value in (steps.model_extra or {}).items():
        if key.startswith("do_") and value and key not in _IGNORED_FLAGS:
            raise _refusal(f"has the step {quoted(key)}, which polylogit does not take")
    if steps.processor.startswith(_UNKNOWN_STEPS):
        raise _refusal(f"is for {quoted(steps.processor)}, whose steps polylogit does not take")


def _normalising(steps: _Steps) -> tuple[Array, Array]:
    """Return each channel's scale and offset."""
    scale = np.full(3, steps.rescale_factor if steps.do_rescale else 1.0)
    is_normalised = steps.do_normalize
    if is_normalised is None:
        is_normalised = not steps.processor.startswith("MobileViT")
    if not is_normalised:
        return scale, np.zeros(3)
    if steps.image_mean is None or steps.image_std is None or not np.all(steps.image_std):
        raise _refusal("needs an image_mean and an image_std above 0, or do_normalize: false")
    deviation = np.broadcast_to(steps.image_std, 3)
    return scale / deviation, -np.array(steps.image_mean) / deviation


def _field(steps: _Steps) -> PictureField:
    size = steps.size
    if size is None or not steps.do_resize:
        raise _refusal("must resize pictures, and give the size")
    if isinstance(size, int):
        is_edge = steps.processor.startswith(_BY_SHORTEST_EDGE) or steps.crop_pct is not None
        size = _Size(shortest_edge=size) if is_edge else _Size(height=size, width=size)
    edge = size.shortest_edge
    crop = None
    if steps.crop_size is not None and steps.do_center_crop is not False:
        crop = _sides(steps.crop_size)
    if edge and steps.processor.startswith("ConvNext"):
        crop = edge, edge
        if edge >= _CONVNEXT_UNCROPPED:
            return PictureField(shape=(*crop, 3), resizing=Resizing(resample=steps.resample))
        edge = int(edge / (steps.crop_pct or 224 / 256))
    elif edge and steps.crop_pct:
        crop = crop or (edge, edge)
        edge = int(edge / steps.crop_pct)

    if edge and crop is None:
        raise _refusal("keeps a picture's proportions and crops nothing, so its pictures have no one size")
    resized = (edge, edge) if edge else _sides(size)
    crop = crop or resized
    if crop[0] > resized[0] or crop[1] > resized[1] or max(resized) > MAX_MODEL_SIDE:
        raise _refusal(
            f"must resize to at most {MAX_MODEL_SIDE} pixels a side, and crop no more than that leaves"
        )
    resizing = Resizing(edge, None if edge else resized, steps.resample)
    return PictureField(shape=(*crop, 3), resizing=resizing)


def _sides(size: int | _Size) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    if size.height is None or size.width is None:
        raise _refusal("has a size with no height or no width")
    return size.height, size.width


def _refusal(problem: str) -> PolylogitError:
    return PolylogitError(f"its {PREPROCESSOR} {problem}.")
