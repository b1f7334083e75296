"""One served model, as a caller reaches it: its URLs, its description, and the server's refusals."""

import re
import time
import weakref
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from polylogit.errors import PolylogitError, quoted

T = TypeVar("T")

MAX_RETRY_WAIT_SECONDS = 60
_ROUTE = re.compile(r"(.*?)(/models/[^/]+(?:/versions/[^/]+)?)?(?:/predict)?/*")


class ServiceError(PolylogitError):
    """The server refused a request, with `status` and its own message and code, or gave no answer (None)."""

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
    """`url` is the server's, a model's, or that of either one's /predict. Its query goes with predictions."""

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
        try:
            self._url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise PolylogitError(f"{quoted(url)} is not a URL: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._url.host or (self._url.port or 0) > 65535:
            raise PolylogitError(f"expected a URL such as http://127.0.0.1:8080, not {quoted(url)}")
        for name, key in (("API key", api_key), ("routing key", routing_key)):
            if key and not (key.isascii() and key.isprintable()):
                raise PolylogitError(f"the {name} must be printable ASCII, on one line")
        path, _, query = self._url.raw_path.decode().partition("?")
        route = _ROUTE.fullmatch(path)
        assert route  # every part is optional
        self._root = route[1]
        self._model = (route[2] or "") if model is None else _model_path(model)
        self.predict_url = self._at(f"{self._model}/predict{query and '?'}{query}")
        self.headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        if routing_key:
            self.headers["X-Routing-Key"] = routing_key.strip()
        self._retries = retries
        self._http = httpx.Client(headers=self.headers, timeout=timeout)
        # Callers treat a client as they do a model, and few close it. httpx would leave its sockets open.
        weakref.finalize(self, self._http.close)

    def describe(self) -> dict[str, Any]:
        """What GET /models/NAME says of the model now."""
        path = self._model
        if not path:  # an empty batch is the way to ask which model is the default
            reply = self.send("POST", self._at("/predict"), b'{"instances":[]}')
            path = _model_path(_document(reply, "model")["model"])
        return _document(self.send("GET", self._at(path)), "features")

    def typical(self, description: dict[str, Any]) -> dict[str, Any]:
        """Typical values of the described model's columns."""
        path = f"{_model_path(description['name'])}/versions/{description['version']}/typical"
        return _document(self.send("GET", self._at(path)), "values")

    def send(
        self, method: str, url: httpx.URL, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> httpx.Response:
        """The reply, whatever its status. A prediction changes nothing, so it is safe to send it again."""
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
                if (told := response.headers.get("retry-after", "")).isdecimal():
                    pause = float(told)
            time.sleep(min(pause, MAX_RETRY_WAIT_SECONDS))
            attempt += 1

    def close(self) -> None:
        self._http.close()

    def _at(self, path: str) -> httpx.URL:
        return self._url.copy_with(raw_path=f"{self._root}{path}".encode(), fragment=None)


def without_password(url: httpx.URL) -> str:
    """Without a password."""
    return str(url.copy_with(userinfo=b""))


def error_from(response: httpx.Response) -> ServiceError:
    """The server's own message or, from a proxy, what there is."""
    with suppress(ValueError, LookupError, TypeError):
        body = response.json()
        return ServiceError(
            str(body["error"]),
            response.status_code,
            code=_typed(body.get("code"), str),
            row=_typed(body.get("row"), int),
            column=_typed(body.get("column"), str),
        )
    said = f"{response.status_code} {response.reason_phrase}"
    return ServiceError(
        f"{without_password(response.url)} answered {said}: {quoted(response.text)}", response.status_code
    )


def _typed(value: object, kind: type[T]) -> T | None:
    """A proxy's own JSON may have the same keys for other things, such as its status in `code`."""
    return value if isinstance(value, kind) else None


def _model_path(name: str) -> str:
    return f"/models/{quote(str(name), safe='')}"


def _document(response: httpx.Response, key: str) -> dict[str, Any]:
    if not response.is_success:
        raise error_from(response)
    with suppress(ValueError):
        if isinstance(document := response.json(), dict) and key in document:
            return document
    raise ServiceError(
        f"{without_password(response.url)} does not answer as polylogit does",
        response.status_code,
        code="invalid_reply",
    )
