"""The HTTP side of the client: a served model's URLs, its description, retries and errors."""

import re
import time
import weakref
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from polylogit.errors import PolylogitError, quoted
from polylogit.schema.descriptions import described_schema
from polylogit.schema.schema import Schema

T = TypeVar("T")

MAX_RETRY_WAIT_SECONDS = 60
_ROUTE = re.compile(r"(.*?)(/models/[^/]+(?:/versions/[^/]+)?)?(?:/predict)?/*")


class ServiceError(PolylogitError):
    """The server refused a request, or did not answer.

    `status` is the HTTP status, or None if no reply came. The message, `code`, `row` and `column` are the
    server's own, with rows counted from the first one that the caller gave.
    """

    code = "service_error"

    def __init__(
        self,
        message: str,
        status: int | None = None,
        *,
        code: str | None = None,
        row: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(message, code=code, row=row, column=column)
        self.status = status


class Endpoint:
    """The connection to one served model.

    `url` is that of the server, of a model, or of either one's /predict. Its query is sent with predictions.
    """

    def __init__(
        self,
        url: str,
        *,
        model: str | None,
        api_key: str | None,
        timeout: float,
        retries: int,
        routing_key: str | None = None,
    ) -> None:
        self._url = _parse_url(url)
        for name, key in (("API key", api_key), ("routing key", routing_key)):
            if key and not (key.isascii() and key.isprintable()):
                raise PolylogitError(f"the {name} must be printable ASCII, on one line")
        path, _, query = self._url.raw_path.decode().partition("?")
        route = _ROUTE.fullmatch(path)
        assert route  # every part is optional
        self._root, model_path = route.groups("")
        self._model = model_path if model is None else _model_path(model)
        predict_path = f"{self._model}/predict"
        if query:
            predict_path += f"?{query}"
        self.predict_url = self._at(predict_path)
        self.headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        if routing_key:
            self.headers["X-Routing-Key"] = routing_key.strip()
        self._retries = retries
        self._http = httpx.Client(headers=self.headers, timeout=timeout)
        # Callers treat a client as they do a model, and few close it. httpx would leave its sockets open.
        weakref.finalize(self, self._http.close)

    def describe(self) -> dict[str, Any]:
        """Fetch the model's description from GET /models/NAME."""
        path = self._model
        if not path:  # an empty batch is the way to ask which model is the default
            reply = self.send("POST", self._at("/predict"), b'{"instances":[]}')
            path = _model_path(_document(reply, "model")["model"])
        return _document(self.send("GET", self._at(path)), "features")

    def typical(self, description: dict[str, Any]) -> dict[str, Any]:
        """Fetch typical values of the described model's columns."""
        path = f"{_model_path(description['name'])}/versions/{description['version']}/typical"
        return _document(self.send("GET", self._at(path)), "values")

    def send(
        self, method: str, url: httpx.URL, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> httpx.Response:
        """Send a request and return the reply, whatever its status.

        A 503 or a broken connection is retried with a growing pause. That is safe, since a prediction changes
        nothing.
        """
        attempt = 0
        while True:
            pause = 0.05 * 2**attempt
            try:
                response = self._http.request(method, url, content=body, headers=headers)
            except httpx.RequestError as error:
                timed_out = isinstance(error, httpx.TimeoutException)
                if attempt >= self._retries or timed_out:
                    message = f"no answer from {without_password(url)}: {error or repr(error)}"
                    raise ServiceError(message, code="timeout" if timed_out else "unreachable") from error
            else:
                if attempt >= self._retries or response.status_code != 503:
                    return response
                retry_after = response.headers.get("retry-after", "")
                if retry_after.isdecimal():
                    pause = float(retry_after)
            time.sleep(min(pause, MAX_RETRY_WAIT_SECONDS))
            attempt += 1

    def close(self) -> None:
        self._http.close()

    def _at(self, path: str) -> httpx.URL:
        return self._url.copy_with(raw_path=f"{self._root}{path}".encode(), fragment=None)


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise PolylogitError(f"{quoted(text)} is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise PolylogitError(f"expected a URL such as http://127.0.0.1:8080, not {quoted(text)}")
    return url


def schema_of(description: dict[str, Any]) -> Schema:
    """Return the schema of a model, from what `Endpoint.describe` says of it."""
    return described_schema(description["features"], description["reading"], description["classes"])


def without_password(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b""))


def error_from(response: httpx.Response) -> ServiceError:
    """Return the error in a failed reply. One from a proxy is described by its status and its text."""
    with suppress(ValueError, LookupError, TypeError):
        body = response.json()
        return ServiceError(
            str(body["error"]),
            response.status_code,
            code=_typed(body.get("code"), str),
            row=_typed(body.get("row"), int),
            column=_typed(body.get("column"), str),
        )
    status = f"{response.status_code} {response.reason_phrase}"
    return ServiceError(
        f"{without_password(response.url)} answered {status}: {quoted(response.text)}", response.status_code
    )


def _typed(value: object, kind: type[T]) -> T | None:
    """Return the value if it has that type.

    A proxy's JSON may use the same keys otherwise, such as a status in `code`.
    """
    return value if isinstance(value, kind) else None


def _model_path(name: str) -> str:
    return f"/models/{quote(str(name), safe='')}"


def _document(response: httpx.Response, key: str) -> dict[str, Any]:
    """Return the JSON object of a successful reply, which must have that key."""
    if not response.is_success:
        raise error_from(response)
    with suppress(ValueError):
        document = response.json()
        if isinstance(document, dict) and key in document:
            return document
    raise ServiceError(
        f"{without_password(response.url)} does not answer as polylogit does",
        response.status_code,
        code="invalid_reply",
    )
