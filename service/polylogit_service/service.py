"""The service apart from any transport. The app and the express lane take each request through it alike:

head = service.read_head(...)      find the route
service.check(head)                headers, API key and declared length
request = Request(head)
service.admit(request)             model, options and room in the queue
service.hold(request, size)        as each piece of the body arrives
service.submit(request, respond)   `respond` gets the reply
service.release(request)           free the room
service.finish(request, ...)       count and log
"""

import asyncio
import hmac
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from time import monotonic

from starlette.routing import compile_path

from polylogit_service import protocols
from polylogit_service.batcher import Batcher
from polylogit_service.board import Board
from polylogit_service.bodies import too_large
from polylogit_service.helper import Helper
from polylogit_service.logs import log
from polylogit_service.messages import Head, Refusal, Reply, Request, error_reply
from polylogit_service.options import parse_options
from polylogit_service.prediction_log import PredictionLog
from polylogit_service.registry import Registry
from polylogit_service.routes import Inference, Lookup, Route
from polylogit_service.settings import Settings
from polylogit_service.stats import Stats


class Service:
    """Making one loads the models. `board_folder` is where the workers of one server meet."""

    def __init__(self, settings: Settings, board_folder: Path | None = None) -> None:
        self.settings = settings
        self.draining = False
        self.stats = Stats()
        self.board = Board(self.stats, board_folder)
        self.registry = Registry(settings, self.stats)
        self.routes = protocols.routes(settings)
        self._patterns = [(route, compile_path(route.path)[0]) for route in self.routes]
        self._match = lru_cache(maxsize=256)(self._find_route)
        self._max_body, self._max_queue = int(settings.max_body), int(settings.max_queue)
        self._keys = [sha256(key.encode()).digest() for key in settings.api_key]
        self._helper = Helper(self.stats)
        self.submit = Batcher(self.stats, self._helper, settings.device).submit
        self._log = None
        if settings.prediction_log:
            self._log = PredictionLog(settings.prediction_log, self._max_queue, self.stats, self.submit)
            self.submit = self._log.submit

    @property
    def ready(self) -> bool:
        models = self.registry.models
        return not self.draining and ((None, None) in models if self.settings.default_model else bool(models))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The work that goes on between requests."""
        await self.board.open()
        if self._log:
            self._log.start()
        watcher = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watcher.cancel()
            self.board.close()
            self._helper.close()
            if self._log:
                await self._log.close()

    async def _watch(self) -> None:
        while self.settings.poll_interval:
            await asyncio.sleep(self.settings.poll_interval)
            await asyncio.to_thread(self.registry.refresh)

    def read_head(
        self, method: str, path: str, query: str, fields: Iterable[tuple[str, str]], root: str
    ) -> Head:
        """`path` is percent-decoded, and may start with the prefix `root`. Field names are in lower case."""
        if path.startswith(f"{root}/"):
            path = path.removeprefix(root)
        headers: dict[str, str] = {}
        for name, value in fields:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        route, params = self._match("GET" if method == "HEAD" else method, path)
        model_key = (params.get("name"), params.get("version"))
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        return Head(self.settings, method, path, query, headers, route, params, model_key, media_type)

    def _find_route(self, method: str, path: str) -> tuple[Route | None, dict[str, str]]:
        for route, pattern in self._patterns:
            if route.method == method and (match := pattern.match(path)):
                return route, match.groupdict()
        return None, {}

    def check(self, head: Head) -> None:
        """Refuse what the head alone shows to be wrong. The outcome is the same every time."""
        size = len(head.path + head.query + "".join(head.headers) + "".join(head.headers.values()))
        if size + 4 * len(head.headers) > self.settings.max_headers:
            raise self.headers_too_large()
        if head.route and not head.route.public:
            self.authorize(head)
        if int(head.headers.get("content-length", 0)) > self.settings.max_body:
            raise too_large(self.settings)

    def is_authorized(self, head: Head) -> bool:
        if not self._keys:
            return True
        scheme, _, token = head.headers.get("authorization", "").partition(" ")
        # Digests have one length, and every key is compared, so the time taken tells nothing of any key.
        digest = sha256(token.strip().encode("latin-1")).digest()
        return sum(hmac.compare_digest(digest, key) for key in self._keys) > 0 and scheme.lower() == "bearer"

    def authorize(self, head: Head) -> None:
        if not self.is_authorized(head):
            raise Refusal(401, "the API key is missing or wrong; send it as `Authorization: Bearer KEY`")

    def admit(self, request: Request) -> None:
        """Fix the model that will answer a prediction, whatever is swapped in meanwhile."""
        head = request.head
        request.model = self.registry.find(head.model_key)
        request.options = parse_options(head.query)
        self.stats.queued_requests += 1
        request.admitted = True

    def hold(self, request: Request, size: int, expected: int = 0) -> None:
        """Count `size` more bytes of a body that will have `expected` in all (0: unknown), or refuse it.

        Room is taken only as bytes arrive, so that clients who announce large bodies and send nothing shut
        nobody out. A request that is alone always fits.
        """
        others, held = self.stats.queued_bytes - request.held, request.held + size
        if held > self._max_body:
            raise too_large(self.settings)
        if others and others + (expected or held) > self._max_queue:
            raise Refusal(503, "the server is overloaded; retry in a moment")
        request.held, self.stats.queued_bytes = held, others + held

    def look_up(self, request: Request, route: Lookup) -> Reply:
        try:
            return route.answer(self, request)
        except Exception as error:
            return error_reply(error)

    def release(self, request: Request) -> None:
        """Give back the request's room in the queue."""
        self.stats.queued_bytes -= request.held
        self.stats.queued_requests -= request.admitted

    def finish(self, request: Request, status: int, client: tuple[str, int] | None) -> float:
        """Count and log a request that has been answered, and give the time."""
        now = monotonic()
        head, seconds = request.head, now - request.started
        if isinstance(head.route, Inference):
            model = request.model if request.admitted else self.registry.models.get(head.model_key)
            traffic = self.stats.traffic[model.key if model else ("", "")]
            traffic.statuses[status] += 1
            traffic.latency.observe(seconds)
        if self.settings.access_log:
            log(
                "request",
                method=head.method,
                path=head.path,
                status=status,
                milliseconds=round(seconds * 1000, 3),
                client=client and client[0],
                request_id=head.headers.get("x-request-id"),
            )
        return now

    def headers_too_large(self) -> Refusal:
        return Refusal(431, f"the URL and headers are over the limit of {self.settings.max_headers} bytes")

    def too_slow(self) -> Refusal:
        return Refusal(408, f"the request did not arrive within {self.settings.read_timeout:g} seconds")
