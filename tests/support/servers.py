"""Real server processes, on free ports of 127.0.0.1."""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

FAST_PATH = "serve"  # `polylogit serve`
APP = "app"  # the FastAPI app under a stock uvicorn, which has no fast path
SERVER_KINDS = (FAST_PATH, APP)
POLL_SECONDS = 0.02


def wait_until(condition, seconds=20):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(POLL_SECONDS)
    return value


def free_port():
    """A port that any process may take next. Where tests run side by side, use `reserved_port`."""
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def reserved_port():
    """A port that refuses connections until a server is told to listen on it, and again once that has gone.

    A socket stays bound to it without listening, so the kernel gives it to nobody who asks for any port.
    A server can still bind it by its number with SO_REUSEADDR, as ours, uvicorn and MinIO do.
    """
    if sys.platform != "linux":  # elsewhere that socket would keep the server out too
        return free_port()
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_ended(process):
    """A zombie counts, since in a container nothing may reap an orphan."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def frozen(*processes):
    """Suspend them for the block. One that a failure left suspended would outlive the tests."""
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def proc_number(pid, file, name):
    """A figure from one of the `name: value` files under /proc/PID."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def peak_mebibytes(server):
    """The most memory that a lone worker has held."""
    return proc_number(server.process.pid, "status", "VmHWM") / 1024


class Server:
    """`Server(path, max_rows=10)` serves `path` with those settings. `http` is an httpx client for it.

    `stderr` is a file descriptor to take the log in place of `log`. With `own_group` the server leads a
    process group, as it does under a shell.
    """

    def __init__(self, path, kind=FAST_PATH, env=(), verify=True, stderr=None, own_group=False, **settings):
        port = 0 if stderr is None else reserved_port()  # only the log tells which port 0 stood for
        settings = {"path": path, "workers": 1, "port": port} | settings
        variables = {f"POLYLOGIT_{name.upper()}": str(value) for name, value in settings.items()}
        if kind == FAST_PATH:
            line = ["polylogit_service", "serve"]
        else:
            port = reserved_port()
            line = [
                "uvicorn",
                "--factory",
                "polylogit_service:create_app",
                "--no-access-log",
                f"--port={port}",
            ]
        self.http = httpx.Client(timeout=30, trust_env=False, verify=verify)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self.process = subprocess.Popen(
            [sys.executable, "-m", *line],
            env=os.environ | variables | dict(env),
            stdout=self._log,
            stderr=self._log if stderr is None else stderr,
            start_new_session=own_group,
        )
        try:
            if stderr is not None:
                self.url = f"http://127.0.0.1:{port}"
                self._await(lambda: is_listening(port))
            elif kind == FAST_PATH:
                ready = self._await(lambda: self.events("ready"))[0]
                self.url = ready["url"]
                self.grpc_address = ready.get("grpc")
            else:
                self.url = f"http://127.0.0.1:{port}"
                self._await(lambda: "Uvicorn running" in self.log)
        except BaseException:
            self.close()
            raise
        self.http.base_url = self.url
        self.address = ("127.0.0.1", httpx.URL(self.url).port)

    @property
    def log(self):
        """All that the server has printed."""
        return os.pread(self._log.fileno(), 1 << 26, 0).decode()

    def events(self, message):
        """The log's JSON lines with this message."""
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["message"] == message]

    def predict(self, instances, path="/predict", **options):
        return self.http.post(path, json={"instances": instances}, params=options)

    def metric(self, name, /, **labels):
        """The sum of the samples of `name` that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def processes(self):
        """The server's process, then its workers and their subprocesses."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def close(self):
        self.http.close()
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            self.process.terminate()
            self.process.wait(10)
        self.process.kill()
        self.process.wait()
        self._log.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _await(self, condition):
        found = wait_until(lambda: condition() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, f"the server exited:\n{self.log}"
        return found
