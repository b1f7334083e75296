"""locust -f deploy/load/locustfile.py --host http://127.0.0.1:8080 --headless --users 32

BODY names a file with the JSON to send; by default, a digit for the demo. POLYLOGIT_API_KEY is the key.
"""

import os
from pathlib import Path

from locust import FastHttpUser, constant_throughput, task

BODY = Path(os.environ.get("BODY") or Path(__file__).with_name("digit.json")).read_bytes()
HEADERS = {"Content-Type": "application/json"}
if key := os.environ.get("POLYLOGIT_API_KEY"):
    HEADERS["Authorization"] = f"Bearer {key.partition(',')[0]}"


class Caller(FastHttpUser):
    wait_time = constant_throughput(10)  # requests a second, for each user

    @task
    def predict(self):
        with self.client.post("/predict", data=BODY, headers=HEADERS, catch_response=True) as reply:
            if reply.status_code != 200:
                reply.failure(f"{reply.status_code}: {reply.text or reply.error}")
            elif any(abs(sum(row) - 1) > 1e-3 for row in reply.json()["probabilities"]):
                reply.failure("the probabilities do not sum to 1")
