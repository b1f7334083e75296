"""The Python client of the service."""

import io
import secrets
from dataclasses import asdict
from typing import Any, Self

import httpx
import numpy as np
import orjson

from polylogit.errors import RowError
from polylogit.runtime.classifier import Classifier, OutputName
from polylogit.runtime.predict_options import PredictOptions
from polylogit.runtime.row_warnings import WarningCount, WarningCounts, count_warnings, warning_key
from polylogit.schema.batches import needs_reader
from polylogit.schema.descriptions import described_schema
from polylogit.schema.labels import Classes
from polylogit.values.merging import merge
from polylogit_service.client.endpoint import Endpoint, ServiceError, error_from
from polylogit_service.client.rows import Rows, SentRows, as_rows, read_rows, write_body
from polylogit_service.reply_size import BINARY_PROBABILITY, ReplySize, json_probability_bytes

__all__ = ["Client", "ServiceError"]

_NPY = "application/x-npy"
_SAMPLE_ROWS = 100  # from which the size of a row is estimated
_SAMPLE_PICTURES = 4
_REPLY_SHARE = 0.8  # of the server's limit that a reply is planned to take, since its size is an estimate
_EMBEDDED_BYTES = 16 << 10  # in one request, which takes a pretrained encoder about a second
_EMBEDDED_PICTURES = 8

Replies = list[tuple[int, httpx.Response]]  # the reply to each piece of the rows, with its first row


class Client(Classifier):
    """A served model, used as a `polylogit.Model` is.

    `url` is the server's, for its default model or `model`, or one version's: .../models/NAME/versions/2.
    A 503 or a broken connection is tried again `retries` times. `timeout` is in seconds, for each request.
    Its `routing_key`, by default a random one, keeps all its requests on one side of a canary.
    """

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
        routing_key: str | None = None,
    ) -> None:
        self._endpoint = Endpoint(
            url,
            model=model,
            api_key=api_key,
            timeout=timeout,
            retries=retries,
            routing_key=routing_key or secrets.token_hex(8),
        )
        self._retries = retries
        self._description: dict[str, Any] | None = None
        self._sized: tuple[str, ReplySize] | None = None  # with the digest of the model that it is for

    @property
    def classes(self) -> Classes:
        """The labels, in the order of `predict_proba`'s columns."""
        classes: Classes = self._describe()["classes"]
        return classes

    def close(self) -> None:
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self) -> dict[str, Any]:
        description = self._description = self._description or self._endpoint.describe()
        return description

    def _predict_chunks(
        self, rows: Any, question: PredictOptions, part: OutputName
    ) -> tuple[list[Any], WarningCounts]:
        pieces: list[Any] = []
        warned: WarningCounts = {}
        sent, replies = self._exchange(rows, question, part)
        for start, response in replies:
            if response.headers.get("content-type") == _NPY:
                pieces.append(np.load(io.BytesIO(response.content)))
                merge(warned, _summarised(response, start, sent))
            else:
                reply = orjson.loads(response.content)
                pieces.append(_pick(part, reply))
                found = [_warning(each, start) for each in reply.get("warnings", ())]
                merge(warned, count_warnings(found, sent.describe))
        return pieces, warned

    def _exchange(self, given: Any, question: PredictOptions, part: OutputName) -> tuple[SentRows, Replies]:
        """What was sent, and the replies. All are from one model file."""
        url = self._endpoint.predict_url.copy_merge_params(_query(question))
        # Only a list of strings needs the description, to tell texts from the paths of pictures.
        is_read = needs_reader(given) or (
            needs_reader(given, takes_pictures=True) and "image_shape" in self._describe()["reading"]
        )
        sent = SentRows([] if is_read else as_rows(given))
        by_name = False  # whether the server has refused to rely on the order of columns or classes
        for attempt in range(self._retries + 2):
            model = self._describe()
            if is_read:
                schema = described_schema(model["features"], model["reading"], model["classes"])
                # A matrix suits only the file whose columns it is in the order of. Records suit any.
                sent = read_rows(given, schema, as_matrix=attempt == 0)
            is_npy = part == "probabilities" and not by_name  # which is all that an npy reply holds
            replies = self._send(url, sent.rows, model, question, is_npy)
            digests = {each.headers.get("x-model-digest", model["digest"]) for _, each in replies}
            if digests != {model["digest"]}:
                self._description = None
            start, last = replies[-1]
            if is_read:  # by the described file's columns, decimal marks and date forms
                digests.add(model["digest"])
            if len(digests) > 1:
                continue
            if last.is_success:
                return sent, replies
            if last.status_code == 409 and not by_name:
                by_name = True
                continue
            raise sent.locate(error_from(last), start)
        raise ServiceError(
            "the model was replaced during every attempt; name a version in the URL", code="model_replaced"
        )

    def _send(
        self, url: httpx.URL, rows: Rows, model: dict[str, Any], question: PredictOptions, is_npy: bool
    ) -> Replies:
        """The rows in pieces within the server's limits, as far as the first that is refused."""
        names = [feature["name"] for feature in model["features"]]
        limits = model["limits"]
        takes_pictures = "image_shape" in model["reading"]
        sample = rows[: _SAMPLE_PICTURES if takes_pictures else _SAMPLE_ROWS]
        row_bytes = len(write_body(sample, names)[0]) / max(len(sample), 1)
        step = max(1, min(limits["max_rows"], int(limits["max_body"] / row_bytes)))
        if len(rows) > 1:
            step = min(step, self._rows_in_a_reply(model, question, is_npy=is_npy))
        if model["encoder"]:
            step = min(step, _EMBEDDED_PICTURES if takes_pictures else 1 + int(_EMBEDDED_BYTES / row_bytes))
        start = 0
        replies: Replies = []
        while start < len(rows) or not replies:
            piece = rows[start : start + step]
            try:
                body, media_type = write_body(piece, names)
            except RowError as error:
                raise error.at(start + error.row) from None
            if len(body) > limits["max_body"] and len(piece) > 1:
                step = len(piece) // 2
                continue
            headers = {"Content-Type": media_type, "Accept": _NPY if is_npy else "application/json"}
            response = self._endpoint.send("POST", url, body, headers)
            if response.status_code == 413 and len(piece) > 1:  # a proxy's limit may be lower
                step = len(piece) // 2
                continue
            replies.append((start, response))
            if not response.is_success:
                break
            start += len(piece)
        return replies

    def _rows_in_a_reply(self, model: dict[str, Any], question: PredictOptions, *, is_npy: bool) -> int:
        """How many fit, by the server's own estimate. A wide schema takes longer to make than a request."""
        sized = self._sized
        if sized is None or sized[0] != model["digest"]:
            schema = described_schema(model["features"], model["reading"], model["classes"])
            sized = self._sized = (
                model["digest"],
                ReplySize(model["classes"], schema, model["pairs"]),
            )
        probability_bytes = BINARY_PROBABILITY if is_npy else json_probability_bytes(question)
        max_reply: int = model["limits"]["max_reply"]
        return max(1, int(_REPLY_SHARE * max_reply / sized[1].row_bytes(question, probability_bytes)))


def _query(question: PredictOptions) -> dict[str, Any]:
    """The options that were given. They override those in the client's URL."""
    query = {name: value for name, value in asdict(question).items() if value is not None}
    if not question.strict:
        del query["strict"]
    return query


def _pick(part: OutputName, reply: dict[str, Any]) -> Any:
    if part == "probabilities":
        return np.array(reply["probabilities"], np.float32).reshape(-1, len(reply["classes"]))
    return np.array(reply["labels"]) if part == "labels" else reply[part]


def _summarised(response: httpx.Response, start: int, sent: SentRows) -> WarningCounts:
    """The warnings of an npy reply, which are in a header."""
    warned = {}
    for each in orjson.loads(response.headers.get("x-warnings", "[]")):
        first = _warning(each, start)
        warned[warning_key(first)] = WarningCount(each["rows"], first.row, sent.describe(first))
    return warned


def _warning(record: dict[str, Any], start: int) -> RowError:
    return RowError(start + record["row"], record["column"], record["message"], record["code"])
