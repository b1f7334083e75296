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
from polylogit.schema.labels import Classes
from polylogit.values.merging import merge
from polylogit_service.client.bodies import Rows, SentRows, as_rows, read_rows, write_body
from polylogit_service.client.endpoint import Endpoint, ServiceError, error_from, schema_of
from polylogit_service.reply_size import BINARY_PROBABILITY, ReplySize, json_probability_bytes

__all__ = ["Client", "ServiceError"]

_NPY = "application/x-npy"
# The size of a row is estimated from this many.
_SAMPLE_ROWS = 100
_SAMPLE_PICTURES = 4
# A reply's size is an estimate, so it is planned to take only this share of the server's limit.
_REPLY_SHARE = 0.8
# A request of this size takes a pretrained encoder about a second.
_EMBEDDED_BYTES = 16 << 10
_EMBEDDED_PICTURES = 8

Replies = list[tuple[int, httpx.Response]]  # the reply to each piece of the rows, after its first row's index


class Client(Classifier):
    """A served model, with the prediction methods of `polylogit.Model`.

    It takes the same inputs, and splits them into requests within the server's limits. All the rows of one
    call are answered by the same model file. A refused request raises `ServiceError`.

    Args:
        url: The server's URL, or that of one model or version, such as
            http://127.0.0.1:8080/models/churn/versions/2.
        model: The name of the model. By default it is the one in the URL, or else the server's default.
        api_key: The server's API key, if it has one.
        timeout: The seconds to wait for each request.
        retries: How many times a request is sent again after a 503 or a broken connection.
        routing_key: Requests with the same key go to the same side of a canary. By default each client
            has a random key of its own.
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
        self._reply_size: tuple[str, ReplySize] | None = None  # after the digest of the model that it is for

    @property
    def classes(self) -> Classes:
        """The labels, in the order of `predict_proba`'s columns."""
        classes: Classes = self._describe()["classes"]
        return classes

    def close(self) -> None:
        """Close the connections to the server. A `with` block does this at its end."""
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self) -> dict[str, Any]:
        """Return the model's description, which is fetched once and again after the model is replaced."""
        description = self._description or self._endpoint.describe()
        self._description = description
        return description

    def _predict_chunks(
        self, rows: Any, options: PredictOptions, part: OutputName
    ) -> tuple[list[Any], WarningCounts]:
        pieces: list[Any] = []
        warned: WarningCounts = {}
        sent, replies = self._exchange(rows, options, part)
        for start, response in replies:
            if response.headers.get("content-type") == _NPY:
                pieces.append(np.load(io.BytesIO(response.content)))
                merge(warned, _summarised(response, start, sent))
            else:
                reply = orjson.loads(response.content)
                pieces.append(_pick(part, reply))
                row_warnings = [_warning(each, start) for each in reply.get("warnings", ())]
                merge(warned, count_warnings(row_warnings, sent.describe))
        return pieces, warned

    def _exchange(self, given: Any, options: PredictOptions, part: OutputName) -> tuple[SentRows, Replies]:
        """Send the rows, and return what was sent with the replies.

        If the model is replaced on the way, everything is sent again, so that all replies are from one file.
        """
        url = self._endpoint.predict_url.copy_merge_params(_query(options))
        needs_reading = needs_reader(given)
        # Only a list of strings needs the description, to tell texts from the paths of pictures.
        if not needs_reading and needs_reader(given, takes_pictures=True):
            needs_reading = "image_shape" in self._describe()["reading"]
        sent = SentRows([] if needs_reading else as_rows(given))
        by_name = False  # whether the server has refused to rely on the order of columns or classes
        for attempt in range(self._retries + 2):
            model = self._describe()
            if needs_reading:
                # A matrix fits only the model file whose column order it has. Records fit any.
                sent = read_rows(given, schema_of(model), as_matrix=attempt == 0)
            is_npy = part == "probabilities" and not by_name  # which is all that an npy reply holds
            replies = self._send(url, sent.rows, model, options, is_npy)
            digests = {each.headers.get("x-model-digest", model["digest"]) for _, each in replies}
            if digests != {model["digest"]}:
                self._description = None
            start, last = replies[-1]
            if needs_reading:  # the rows were read by the described file's columns and formats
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
        self, url: httpx.URL, rows: Rows, model: dict[str, Any], options: PredictOptions, is_npy: bool
    ) -> Replies:
        """Send the rows in pieces within the server's limits, and stop at the first that is refused."""
        names = [feature["name"] for feature in model["features"]]
        limits = model["limits"]
        step = self._rows_per_request(rows, names, model, options, is_npy=is_npy)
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

    def _rows_per_request(
        self, rows: Rows, names: list[str], model: dict[str, Any], options: PredictOptions, *, is_npy: bool
    ) -> int:
        """Estimate how many rows fit within the server's limits on rows, bodies and replies."""
        limits = model["limits"]
        takes_pictures = "image_shape" in model["reading"]
        sample = rows[: _SAMPLE_PICTURES if takes_pictures else _SAMPLE_ROWS]
        sample_body, _ = write_body(sample, names)
        row_bytes = len(sample_body) / max(len(sample), 1)
        count: int = max(1, min(limits["max_rows"], int(limits["max_body"] / row_bytes)))
        if len(rows) > 1:
            count = min(count, self._rows_per_reply(model, options, is_npy=is_npy))
        if not model["encoder"]:
            return count
        if takes_pictures:
            return min(count, _EMBEDDED_PICTURES)
        return min(count, 1 + int(_EMBEDDED_BYTES / row_bytes))

    def _rows_per_reply(self, model: dict[str, Any], options: PredictOptions, *, is_npy: bool) -> int:
        """Return how many rows fit in a reply, by the estimate that the server makes too."""
        # The estimate is cached, since a wide schema takes longer to make than a request does.
        cached = self._reply_size
        if cached is None or cached[0] != model["digest"]:
            cached = model["digest"], ReplySize(model["classes"], schema_of(model), model["pairs"])
            self._reply_size = cached
        _, reply_size = cached
        probability_bytes = BINARY_PROBABILITY if is_npy else json_probability_bytes(options)
        max_reply: int = model["limits"]["max_reply"]
        return max(1, int(_REPLY_SHARE * max_reply / reply_size.row_bytes(options, probability_bytes)))


def _query(options: PredictOptions) -> dict[str, Any]:
    """Return the options that were given, as a query. They override those in the client's URL."""
    query = {name: value for name, value in asdict(options).items() if value is not None}
    if not options.strict:
        del query["strict"]
    return query


def _pick(part: OutputName, reply: dict[str, Any]) -> Any:
    """Return one output of a JSON reply."""
    if part == "probabilities":
        return np.array(reply["probabilities"], np.float32).reshape(-1, len(reply["classes"]))
    if part == "labels":
        return np.array(reply["labels"])
    return reply[part]


def _summarised(response: httpx.Response, start: int, sent: SentRows) -> WarningCounts:
    """Return the warnings of an npy reply, which are in a header."""
    warned = {}
    for record in orjson.loads(response.headers.get("x-warnings", "[]")):
        first = _warning(record, start)
        warned[warning_key(first)] = WarningCount(record["rows"], first.row, sent.describe(first))
    return warned


def _warning(record: dict[str, Any], start: int) -> RowError:
    return RowError(start + record["row"], record["column"], record["message"], record["code"])
