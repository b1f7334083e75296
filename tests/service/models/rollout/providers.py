"""Just enough of S3, Google Cloud Storage and Azure to list and read the bucket `models`, on 127.0.0.1."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

DATE = "Mon, 05 Jan 2026 00:00:00 GMT"


class Providers(ThreadingHTTPServer):
    """`objects` is by key. Those in `forbidden` are listed but cannot be read. `env` leads only here."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = {}
        self.forbidden = set()
        self.read = []
        self.listings = 0
        url = f"http://127.0.0.1:{self.server_port}"
        account = {"gcs_base_url": url, "disable_oauth": True}
        account |= dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        self.env = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret",
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": "bWFkZS11cA==",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/models").removeprefix("/")
        if not key:
            self.server.listings += 1
            self._reply(200, self._listing(parse_qs(url.query)).encode())
        elif key in self.server.forbidden:
            self._reply(403, b"")
        elif key not in self.server.objects:
            self._reply(404, b"")
        else:
            if self.command == "GET":
                self.server.read.append(key)
            self._reply(200, self.server.objects[key])

    do_HEAD = do_GET

    def _listing(self, query):
        prefix, after = (query.get(name, [""])[0] for name in ("prefix", "start-after"))
        keys = [key for key in sorted(self.server.objects) if key.startswith(prefix) and key > after]
        folders = set()
        if "delimiter" in query:
            deeper = [key for key in keys if "/" in key[len(prefix) :]]
            folders = {key[: key.index("/", len(prefix)) + 1] for key in deeper}
            keys = [key for key in keys if key not in deeper]
        found = [(_xml(key), len(self.server.objects[key]), _tag(self.server.objects[key])) for key in keys]
        if "restype" in query:
            blobs = "".join(
                f"<Blob><Name>{key}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Etag>{tag}</Etag>"
                f"<Content-Length>{size}</Content-Length><Content-Type>a/b</Content-Type></Properties></Blob>"
                for key, size, tag in found
            )
            return f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>"
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{tag}</ETag>"
            "<LastModified>2026-01-05T00:00:00Z</LastModified></Contents>"
            for key, size, tag in found
        )
        for folder in sorted(folders):
            contents += f"<CommonPrefixes><Prefix>{_xml(folder)}</Prefix></CommonPrefixes>"
        return f"<ListBucketResult>{contents}</ListBucketResult>"

    def _reply(self, status, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "ETag": _tag(body), "Last-Modified": DATE}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _xml(text):
    return escape(text, {"\r": "&#13;"})


def _tag(content):
    return hashlib.sha256(content).hexdigest()[:16]
