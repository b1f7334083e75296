"""`make test-deploy`. Everything is built from stand-ins, and removed afterwards but for those."""

import os
import secrets
import shutil
from contextlib import contextmanager

import pytest

from tests.deploy import stand_ins
from tests.deploy.engine import Stack, attempt, docker
from tests.support.servers import free_port


@pytest.fixture(scope="session")
def base_image():
    if not shutil.which("docker") or attempt("docker", "info").returncode:
        pytest.skip("needs a Docker Engine")
    if not stand_ins.is_made() and not (shutil.which("debootstrap") and os.geteuid() == 0):
        pytest.skip("needs debootstrap, as root, to make the stand-in image")
    return stand_ins.base_image()


@pytest.fixture(scope="session")
def checkout(base_image, tmp_path_factory):
    return stand_ins.checkout(tmp_path_factory.mktemp("checkout"), stand_ins.wheels())


@pytest.fixture(scope="session")
def image(checkout):
    name = stand_ins.build(checkout, "cpu", f"polylogit-test:{secrets.token_hex(4)}")
    yield name
    docker("rmi", "--no-prune", name)  # its layers are the next run's cache


@pytest.fixture(scope="session")
def serve_image(checkout):
    name = stand_ins.build(checkout, "serve", f"polylogit-test:serve-{secrets.token_hex(4)}")
    yield name
    docker("rmi", "--no-prune", name)


@pytest.fixture
def folder(tmp_path):
    """A folder that the container's user can read."""
    tmp_path.chmod(0o755)
    return tmp_path


@pytest.fixture(scope="session")
def new_stack(base_image, checkout, image):
    @contextmanager
    def new(**variables):
        defaults = {
            "COMPOSE_PROJECT_NAME": f"polylogit-test-{secrets.token_hex(4)}",
            "POLYLOGIT_IMAGE": image,
            "PORT": free_port(),
        } | dict.fromkeys(("PYTHON_IMAGE", "PROXY_IMAGE", "PROMETHEUS_IMAGE"), base_image)
        with Stack(checkout, **(defaults | variables)) as stack:
            yield stack

    return new
