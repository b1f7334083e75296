"""The providers' mock with ranges and uploads. It records requests, and fails or holds them on demand."""

from urllib.parse import parse_qs, unquote, urlsplit

from tests.service.models.rollout.providers import DATE, Providers, _Handler, _tag


class MockStore(Providers):
    """`before(method, key, query)` sees each request first, and may give a status and a body to answer."""

    request_queue_size = 64

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Requests
        self.before = lambda method, key, query: None
        self.requests, self.sent, self.uploads = [], [], {}

    def handle_error(self, *_):
        """A client may leave."""


class _Requests(_Handler):
    def _serve(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/models").removeprefix("/")
        query = parse_qs(url.query, keep_blank_values=True)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, key))
        if answer := self.server.before(self.command, key, query):
            self._reply(*answer)
        elif self.command == "GET" and key in self.server.objects:
            self._send_object(self.server.objects[key])
        elif self.command in ("GET", "HEAD"):
            super().do_GET()
        else:
            self._write(key, query, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _send_object(self, content):
        if self.headers.get("If-Match", _tag(content)) != _tag(content):
            self._reply(412, b"")
        elif asked := self.headers.get("Range"):
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            self.server.sent.append(last + 1 - first)
            self._reply(206, content[first : last + 1], f"bytes {first}-{last}/{len(content)}")
        else:
            self.server.sent.append(len(content))
            self._reply(200, content)

    def _write(self, key, query, body):
        uploads, reply = self.server.uploads, ""
        if "uploads" in query:
            uploads[key] = {}
            reply = "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        elif "partNumber" in query:
            uploads[key][int(query["partNumber"][0])] = body
        elif self.command == "DELETE":
            del uploads[key]
        elif self.command == "POST":
            self.server.objects[key] = b"".join(part for _, part in sorted(uploads.pop(key).items()))
            reply = "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"
        else:
            self.server.objects[key] = body
        self._reply(200, reply.encode())

    def _reply(self, status, body, content_range=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": _tag(body), "Last-Modified": DATE}.items():
            self.send_header(name, str(value))
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
