"""Turns `--encoder NAME_OR_FOLDER` into a tested encoder that a model file can bundle."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from polylogit.artifact.bundled_encoder import PIXELS, TOKENS, BundledEncoder
from polylogit.artifact.embedder import (
    PictureEmbedder,
    TextEmbedder,
    Tokenizer,
    missing_text_extra,
    pad_tokens,
)
from polylogit.artifact.sections import PictureEncoder, TextEncoder
from polylogit.artifact.session import Device, Session
from polylogit.errors import MessagePart, Option, PolylogitError
from polylogit.schema.picture_field import PictureField
from polylogit.system.machine import cpu_count
from polylogit.training.pretrained.encoder_files import EncoderFiles, find_files, local_copy
from polylogit.training.pretrained.encoder_graph import embedding_graph, picture_graph
from polylogit.training.pretrained.image_config import PREPROCESSOR, read_preprocessor
from polylogit.training.pretrained.text_config import read_configuration
from polylogit.values.table import Array

_TRIAL_TEXTS = ["Where is my card?", "", "I was charged twice for one order, and I would like my money back."]
_MAX_TRIAL_TOKENS = 520  # tokens, which is just past the usual limit
# As a share of a vector's length. Rounding in float32 is far less, and quantising far more.
_MAX_BATCH_EFFECT = 1e-5


def open_encoder(given: str, device: Device) -> TextEmbedder:
    """Fetch, prepare and test a text encoder."""
    if lack := missing_text_extra("tokenizers", "huggingface_hub"):
        raise PolylogitError(Option("encoder"), f" {lack}", code="missing_extra")
    with _opened(given) as files:
        bundled, encoder = _prepare(files, device)
    return TextEmbedder(bundled, encoder, device, cpu_count())


def open_picture_encoder(given: str, device: Device) -> tuple[PictureEmbedder, PictureField]:
    """Fetch, prepare and test an image encoder. The field that is returned too prepares its pixels."""
    with _opened(given) as files:
        preprocessor = read_preprocessor(files)
        graph, pooling = picture_graph(files.graph, preprocessor)
        size, can_batch = _try_pictures(Session(graph, device, cpu_count()), preprocessor.field.shape)
        encoder = PictureEncoder(
            name=files.name,
            revision=files.revision,
            sha256=files.digest(),
            size=size,
            pooling=pooling,
            unit_length=True,
            batched=can_batch,
        )
    return PictureEmbedder(BundledEncoder(graph), encoder, device, cpu_count()), preprocessor.field


@contextmanager
def _opened(given: str) -> Iterator[EncoderFiles]:
    """Find the encoder's files. Any error in the block is reported as the encoder's fault."""
    try:
        with local_copy(given) as folder:
            yield find_files(folder)
    except PolylogitError as error:
        code = error.code if error.code == "missing_extra" else "invalid_encoder"
        cause = _first_line(error.parts)
        raise PolylogitError(Option("encoder", given), " cannot be used: ", *cause, code=code) from None


def _first_line(parts: Iterable[MessagePart]) -> Iterator[MessagePart]:
    """Cut a message at its first line break, since it may end with another library's long one."""
    for part in parts:
        if isinstance(part, str) and "\n" in part:
            yield part.partition("\n")[0]
            return
        yield part


def _prepare(files: EncoderFiles, device: Device) -> tuple[BundledEncoder, TextEncoder]:
    tokenizer = files.find("tokenizer.json")
    if tokenizer is None and files.find(PREPROCESSOR):
        raise PolylogitError("it is for pictures, and the data is no folder of pictures.")
    if tokenizer is None:
        raise PolylogitError("it holds no tokenizer.json. Save its fast tokenizer beside the ONNX file.")
    configuration = read_configuration(files.folder)
    graph, pooling = embedding_graph(files.graph, configuration)
    bundled = BundledEncoder(graph, tokenizer.read_bytes())
    untried = TextEncoder(
        name=files.name,
        revision=files.revision,
        sha256=files.digest(),
        size=1,
        configured=configuration.is_configured,
        pooling=pooling,
        unit_length=configuration.unit_length,
        most_tokens=configuration.max_tokens,
        prompt=configuration.prompt,
        lower_case=configuration.lower_case,
        batched=False,
    )
    return bundled, _tried(bundled, untried, device)


def _tried(bundled: BundledEncoder, encoder: TextEncoder, device: Device) -> TextEncoder:
    """Add what only running the encoder shows: its size, and whether a vector depends on its batch."""
    tokenizer = Tokenizer(bundled.tokenizer, encoder)
    session = Session(bundled.graph, device, cpu_count())
    tokens, _ = tokenizer.split(_TRIAL_TEXTS)

    def run(texts: list[list[int]], trial: str) -> Array:
        return _run(session, {TOKENS: pad_tokens(texts)}, trial)

    together = run(tokens, "a few short texts")
    alone = np.concatenate([run([each], "a short text") for each in tokens])
    run([[tokenizer.highest_id]], "the last token of its tokenizer.json")
    length = min(encoder.most_tokens, _MAX_TRIAL_TOKENS)
    run(
        [tokens[0][-1:] * length],
        f"a text of {length} tokens. Give a lower max_seq_length in sentence_bert_config.json",
    )
    return encoder.model_copy(update={"size": alone.shape[1], "batched": _are_alike(together, alone)})


def _try_pictures(session: Session, shape: tuple[int, ...]) -> tuple[int, bool]:
    """Return the size of the encoder's vectors, and whether it gives the same ones in a batch."""
    pictures = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    pictures[1] //= 4
    trial = f"a picture of {shape[1]} × {shape[0]} pixels"
    alone = np.concatenate([_run(session, {PIXELS: each[None]}, trial) for each in pictures])
    try:
        together = _run(session, {PIXELS: pictures}, trial)
    except PolylogitError:  # many are exported for one picture at a time
        return alone.shape[1], False
    return alone.shape[1], _are_alike(together, alone)


def _are_alike(together: Array, alone: Array) -> bool:
    if together.shape != alone.shape:
        return False
    return bool(np.abs(together - alone).max() <= _MAX_BATCH_EFFECT * np.linalg.norm(alone[0]))


def _run(session: Session, feed: dict[str, Array], trial: str) -> Array:
    try:
        [vectors] = session.outputs(feed)
        if not np.isfinite(vectors).all():
            raise PolylogitError("numbers that are not finite")
    except PolylogitError as error:
        raise PolylogitError(f"its graph fails on {trial}. onnxruntime gave: ", *error.parts) from None
    return vectors
