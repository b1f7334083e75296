"""Plays a replica behind the proxy. It prints each POST's path, and then does as the body says."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.reply(b"ready")

    def do_POST(self):
        script = json.loads(self.rfile.read(int(self.headers["content-length"])))
        print(self.path, flush=True)
        time.sleep(script.get("seconds", 0))
        if script.get("hang_up"):
            self.close_connection = True
        else:
            self.reply(json.dumps({"path": self.path, "headers": dict(self.headers)}).encode())

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
