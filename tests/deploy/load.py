"""Steady load from clients that never retry, so that every lost request shows."""

import json
import threading
import time
from http.client import HTTPConnection

from tests.deploy.engine import PATIENCE
from tests.support.servers import wait_until

CLIENTS = 8
PAUSE_SECONDS = 0.005


class Load:
    """Within `with`, clients send these `rows` over and over. Every answer must have the same labels."""

    def __init__(self, http, path, rows):
        self._port, self._path, self._body = http.base_url.port, path, json.dumps({"instances": rows})
        self._labels = http.post(path, content=self._body).raise_for_status().json()["labels"]
        self._stop = threading.Event()
        self._answers = [0] * CLIENTS
        self._threads = [threading.Thread(target=self._client, args=(place,)) for place in range(CLIENTS)]
        self._slowest = [0.0] * CLIENTS
        self.lost = []

    @property
    def slowest_seconds(self):
        return max(self._slowest)

    def go_on(self, requests=25):
        """Wait until every client has had this many more answers."""
        goals = [count + requests for count in self._answers]
        wait_until(lambda: self.lost or all(map(int.__ge__, self._answers, goals)), PATIENCE)

    def _client(self, place):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
        while not self._stop.wait(PAUSE_SECONDS):
            start = time.monotonic()
            try:
                connection.request("POST", self._path, self._body, {"Content-Type": "application/json"})
                reply = connection.getresponse()
                body = reply.read()
                assert reply.status == 200 and json.loads(body)["labels"] == self._labels, body[:200]
                self._answers[place] += 1
            except Exception as error:
                self.lost.append(error)
                connection.close()
            self._slowest[place] = max(self._slowest[place], time.monotonic() - start)
        connection.close()

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.go_on()
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.go_on()
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()
        print(f"{sum(self._answers)} requests answered, {len(self.lost)} lost")
        print(f"the slowest took {self.slowest_seconds:.2f} s")
        assert not self.lost, self.lost[:5]
