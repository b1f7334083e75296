"""The Docker Engine, its containers and a Compose stack, through their command lines."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from datetime import datetime
from functools import cache

import httpx

from tests.support.servers import wait_until

PATIENCE = 120  # seconds for whatever has no stated limit, enough on a busy machine


def attempt(*line, env=()):
    line, env = list(map(str, line)), os.environ | dict(env)
    return subprocess.run(line, env=env, capture_output=True, text=True, timeout=1800, check=False)


def run(*line, env=()):
    """The output of a command that must succeed."""
    done = attempt(*line, env=env)
    assert done.returncode == 0, f"{line} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout.strip()


def docker(*arguments):
    return run("docker", *arguments)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def events(container, message):
    """The JSON lines of a container's log that have this message."""
    lines = attempt("docker", "logs", container).stderr.splitlines()
    return [
        line for text in lines if text.startswith("{") and (line := json.loads(text))["message"] == message
    ]


def await_health(container):
    def healthy():
        state = inspect(container)["State"]
        assert state["Status"] != "exited", attempt("docker", "logs", container)
        return state["Health"]["Status"] == "healthy"

    wait_until(healthy, PATIENCE)


def client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)


@contextmanager
def serving(*arguments, port=8080):
    """`docker run ARGUMENTS...`, once healthy: the container, and a client for its published port."""
    container = docker("run", "--detach", "--publish", f"127.0.0.1::{port}", *arguments)
    try:
        await_health(container)
        with client(docker("port", container, port).rpartition(":")[2]) as http:
            yield container, http
    finally:
        docker("rm", "--force", "--volumes", container)


@contextmanager
def private_network():
    name = f"polylogit-test-{secrets.token_hex(4)}"
    docker("network", "create", name)
    try:
        yield name
    finally:
        docker("network", "rm", name)


def refusal(*arguments):
    """The error output of a `docker run ARGUMENTS...` that must fail, and the seconds for which it ran."""
    container = docker("create", *arguments)
    try:
        done = attempt("docker", "start", "--attach", container)
        state = inspect(container)["State"]
    finally:
        docker("rm", "--force", "--volumes", container)
    assert state["ExitCode"] == 1, done
    start, end = (datetime.fromisoformat(state[key]) for key in ("StartedAt", "FinishedAt"))
    print(f"refused after {end - start}: {done.stderr}")
    return done.stderr, (end - start).total_seconds()


@cache
def compose_command():
    return ["docker-compose"] if attempt("docker", "compose", "version").returncode else ["docker", "compose"]


class Stack:
    """The docker-compose.yml in `folder`, under these variables."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.env = {name: str(value) for name, value in variables.items()}
        self.env["COMPOSE_FILE"] = str(folder / "docker-compose.yml")
        self.http = client(self.env["PORT"])

    def compose(self, *arguments):
        return run(*compose_command(), *arguments, env=self.env)

    def containers(self, service=None):
        """The ids of the stack's containers, stopped ones too."""
        labels = [f"project={self.env['COMPOSE_PROJECT_NAME']}", *([f"service={service}"] if service else [])]
        return docker("ps", "-aq", *(f"--filter=label=com.docker.compose.{x}" for x in labels)).split()

    def up(self):
        self.compose("up", "--detach")
        self.await_health()

    def await_health(self):
        for container in self.containers("replica") + self.containers("proxy"):
            await_health(container)

    def rolling_update(self, **variables):
        return attempt(self.folder / "deploy/rolling-update", env=self.env | variables)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        print(self.compose("logs", "--no-color", "--tail=30"))  # pytest shows it after a failure
        if containers := self.containers():
            docker("rm", "--force", "--volumes", *containers)
        self.compose("--profile", "monitoring", "down", "--volumes")  # the profile has volumes of its own
