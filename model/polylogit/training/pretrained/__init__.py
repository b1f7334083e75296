"""From `--encoder NAME_OR_FOLDER` to an encoder that has been tried, and that a model file can carry."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from polylogit.artifact.carrying import TOKENS, Carried
from polylogit.artifact.embedder import Embedder, padded
from polylogit.artifact.sections import Pretrained
from polylogit.artifact.session import Device, Session
from polylogit.artifact.tokenizer import Tokenizer, lacks_text_extra
from polylogit.errors import Option, Part, PolylogitError
from polylogit.machine import cpu_count
from polylogit.table import Array
from polylogit.training.pretrained.configuration import read_configuration
from polylogit.training.pretrained.files import Files, find_files, local_copy
from polylogit.training.pretrained.graph import embedding_graph

_TRIAL_TEXTS = ["Where is my card?", "", "I was charged twice for one order, and I would like my money back."]
_LONGEST_TRIAL = 520  # tokens, which is just past the usual limit
# As a share of a vector's length. Rounding in float32 is far less, and quantising far more.
_MOST_BATCH_EFFECT = 1e-5


def open_encoder(given: str, device: Device) -> Embedder:
    if lack := lacks_text_extra("tokenizers", "huggingface_hub"):
        raise PolylogitError(Option("encoder"), f" {lack}", code="missing_extra")
    try:
        with local_copy(given) as folder:
            carried, encoder = _prepare(find_files(folder), device)
    except PolylogitError as error:
        cause = _first_line(error.parts)
        raise PolylogitError(
            Option("encoder", given), " cannot be used: ", *cause, code="invalid_encoder"
        ) from None
    return Embedder(carried, encoder, device, cpu_count())


def _first_line(parts: Iterable[Part]) -> Iterator[Part]:
    """A message may end with another library's, which goes on for many lines."""
    for part in parts:
        if isinstance(part, str) and "\n" in part:
            yield part.partition("\n")[0]
            return
        yield part


def _prepare(files: Files, device: Device) -> tuple[Carried, Pretrained]:
    configuration = read_configuration(files.folder)
    graph, pooling = embedding_graph(files.graph, configuration)
    carried = Carried(graph, files.tokenizer.read_bytes())
    with files.graph.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    untried = Pretrained(
        name=files.name,
        revision=files.revision,
        sha256=digest,
        size=1,
        configured=configuration.is_stated,
        pooling=pooling,
        unit_length=configuration.unit_length,
        most_tokens=configuration.most_tokens,
        prompt=configuration.prompt,
        lower_case=configuration.lower_case,
        batched=False,
    )
    return carried, _tried(carried, untried, device)


def _tried(carried: Carried, encoder: Pretrained, device: Device) -> Pretrained:
    """With what only running it shows: its size, and whether a text's vector depends on its batch."""
    tokenizer = Tokenizer(carried.tokenizer, encoder)
    session = Session(carried.graph, device, cpu_count())
    tokens, _ = tokenizer.split(_TRIAL_TEXTS)
    together = _run(session, tokens, "a few short texts")
    alone = np.concatenate([_run(session, [each], "a short text") for each in tokens])
    _run(session, [[tokenizer.highest_id]], "the last token of its tokenizer.json")
    length = min(encoder.most_tokens, _LONGEST_TRIAL)
    _run(
        session,
        [tokens[0][-1:] * length],
        f"a text of {length} tokens. Give a lower max_seq_length in sentence_bert_config.json",
    )
    is_steady = np.abs(together - alone).max() <= _MOST_BATCH_EFFECT * np.linalg.norm(alone[0])
    return encoder.model_copy(update={"size": alone.shape[1], "batched": bool(is_steady)})


def _run(session: Session, tokens: list[list[int]], trial: str) -> Array:
    try:
        [vectors] = session.outputs({TOKENS: padded(tokens)})
        if not np.isfinite(vectors).all():
            raise PolylogitError("numbers that are not finite")
    except PolylogitError as error:
        raise PolylogitError(f"its graph fails on {trial}. onnxruntime gave: ", *error.parts) from None
    return vectors
