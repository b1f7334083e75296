"""The Python client of the service."""

import io
import re
from typing import Any, Self

import httpx
import numpy as np
import orjson

from polylogit.errors import RowError
from polylogit.scoring.unseen import count_unseen, warn_of_unseen
from polylogit.table import Array
from polylogit_service.client.endpoint import Endpoint, ServiceError, refusal
from polylogit_service.client.rows import Rows, as_rows, write_body

__all__ = ["Client", "ServiceError"]

_NPY = "application/x-npy"
_SAMPLE_ROWS = 100  # from which the size of a row is estimated


class Client:
    """A served model, used as a `polylogit.Model` is.

    `url` is the server's, for its default model or `model`, or one version's: .../models/NAME/versions/2.
    A 503 or a broken connection is tried again `retries` times. `timeout` is in seconds, for each request.
    """

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
        retries: int = 5,
    ) -> None:
        self._endpoint = Endpoint(url, model=model, api_key=api_key, timeout=timeout, retries=retries)
        self._retries = retries
        self._description: dict[str, Any] | None = None

    @property
    def classes(self) -> list[int] | list[str]:
        """The labels, in the order of `predict_proba`'s columns."""
        classes: list[int] | list[str] = self._describe()["classes"]
        return classes

    def predict_proba(self, rows: Any) -> Array:
        """Probabilities [N, classes] for an array, a data frame, or a list of records or of lists."""
        found, unseen = [], []
        for start, response in self._replies(rows, with_labels=False):
            if response.headers.get("content-type") == _NPY:
                found.append(np.load(io.BytesIO(response.content)))
            else:
                reply = orjson.loads(response.content)
                found.append(np.array(reply["probabilities"], np.float32).reshape(-1, len(reply["classes"])))
                unseen += _warnings(reply, start)
        warn_of_unseen(count_unseen(unseen))
        return np.concatenate(found)

    def predict(self, rows: Any) -> Array:
        """Each row's label."""
        replies = [
            (start, orjson.loads(each.content)) for start, each in self._replies(rows, with_labels=True)
        ]
        warn_of_unseen(count_unseen(each for start, reply in replies for each in _warnings(reply, start)))
        return np.array([label for _, reply in replies for label in reply["labels"]])

    def close(self) -> None:
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self) -> dict[str, Any]:
        description = self._description = self._description or self._endpoint.describe()
        return description

    def _replies(self, given: Any, *, with_labels: bool) -> list[tuple[int, httpx.Response]]:
        """The reply to each piece of the rows, by its first row. All are from one model file."""
        is_frame = hasattr(given, "columns")
        rows = [] if is_frame else as_rows(given)
        for attempt in range(self._retries + 2):
            model = self._describe()
            if is_frame:
                from polylogit_service.client.frames import frame_rows  # with Arrow, which arrays do not need

                # A matrix suits only the file whose columns it is in the order of. Records suit any.
                rows = frame_rows(given, model["features"], as_array=attempt == 0)
            replies = self._send(rows, model, with_labels)
            digests = {each.headers.get("x-model-digest", model["digest"]) for _, each in replies}
            if digests != {model["digest"]}:
                self._description = None
            start, last = replies[-1]
            if is_frame and (isinstance(rows, np.ndarray) or not last.is_success):
                digests.add(model["digest"])
            if len(digests) > 1:
                continue
            if last.is_success:
                return replies
            raise _refusal(last, start)
        raise ServiceError("the model was replaced during every attempt; name a version in the URL")

    def _send(self, rows: Rows, model: dict[str, Any], with_labels: bool) -> list[tuple[int, httpx.Response]]:
        """The rows in pieces within the server's limits, as far as the first that is refused."""
        names, limits = [feature["name"] for feature in model["features"]], model["limits"]
        # An npy reply has no labels or warnings, and only categories give warnings.
        is_plain = not with_labels and all(feature["kind"] != "categorical" for feature in model["features"])
        sample = rows[:_SAMPLE_ROWS]
        row_bytes = len(write_body(sample, names)[0]) / max(len(sample), 1)
        step = max(1, min(limits["max_rows"], int(limits["max_body"] / row_bytes)))
        start, replies = 0, list[tuple[int, httpx.Response]]()
        while start < len(rows) or not replies:
            piece = rows[start : start + step]
            try:
                body, media_type = write_body(piece, names)
            except RowError as error:
                raise RowError(start + error.row, error.column, error.problem) from None
            if len(body) > limits["max_body"] and len(piece) > 1:
                step = len(piece) // 2
                continue
            headers = {"Content-Type": media_type, "Accept": _NPY if is_plain else "application/json"}
            response = self._endpoint.send("POST", self._endpoint.predict_url, body, headers)
            if response.status_code == 413 and len(piece) > 1:  # a proxy's limit may be lower
                step = len(piece) // 2
                continue
            replies.append((start, response))
            if not response.is_success:
                break
            start += len(piece)
        return replies


def _warnings(reply: dict[str, Any], start: int) -> list[RowError]:
    return [
        RowError(start + each["row"], each["column"], each["message"]) for each in reply.get("warnings", ())
    ]


def _refusal(response: httpx.Response, start: int) -> ServiceError:
    """The server counts rows from the piece's `start`, and the caller from the first of all."""
    message = re.sub(r"(?<=^row )\d+", lambda row: str(start + int(row[0])), str(refusal(response)))
    return ServiceError(message, response.status_code)
