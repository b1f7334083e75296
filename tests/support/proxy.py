"""A proxy in front of a real server, through which a test sees requests and changes their answers."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOT_NOW = b'{"error": "not now"}'


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def proxy(server, intercept):
    """The URL of `server`'s model `numeric`. `intercept(body)` may give a status and a body to answer with.

    It speaks HTTP/1.0, so each reply ends its connection. A status of 0 ends it with no reply.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if answer := intercept(body):
                (status, content), headers = answer, {"Retry-After": "1"}
            else:
                reply = server.http.request(self.command, self.path, content=body, headers=dict(self.headers))
                status, headers, content = reply.status_code, reply.headers, reply.content
            if status:
                self.send_response_only(status)
                for header in headers.items():
                    self.send_header(*header)
                with suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_POST

    with _Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/models/numeric"
        finally:
            listener.shutdown()
