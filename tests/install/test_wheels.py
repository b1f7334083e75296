"""An install needs no compiler wherever the README says that polylogit installs.

uv does the resolving, since pip evaluates markers for the Python that runs it and not for the target.
"""

import ast
import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
# The oldest glibc and macOS that onnxruntime has wheels for.
PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
]
MACOS = "14.0"
# uv does not read pip's settings. These are the variables through which it takes them.
UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def attempt(*line, env):
    line = [sys.executable, "-m", *line]
    return subprocess.run(line, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600, check=False)


def pip_settings():
    """What `pip install` would use, from pip's files and variables."""
    lines = attempt("pip", "config", "list", env=os.environ).stdout.splitlines()
    listed = dict(line.split("=", 1) for line in lines)
    return {
        key.removeprefix(section): " ".join(ast.literal_eval(value).split())
        for section in ("global.", "install.", ":env:.")  # a later one overrides an earlier one
        for key, value in listed.items()
        if key.startswith(section)
    }


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    """The names of the packages that a wheels-only install takes from pip's index."""
    # pip does the asking, so that a fault of uv's is a failure and not a skip.
    only_the_index = os.environ | {"PIP_FIND_LINKS": str(tmp_path_factory.mktemp("empty"))}
    if attempt(
        "pip", "index", "versions", "pip", "--retries=1", "--timeout=15", env=only_the_index
    ).returncode:
        pytest.skip("needs a package index, and pip's does not answer")
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    env |= {UV_VARIABLES[key]: value for key, value in pip_settings().items() if key in UV_VARIABLES}
    env |= {"MACOSX_DEPLOYMENT_TARGET": MACOS, "UV_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}

    def run(python, platform, *options):
        line = ["uv", "pip", "compile", "pyproject.toml", "--only-binary=:all:", *options]
        line += [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={platform}"]
        line += ["--no-config", "--index-strategy=unsafe-best-match"]  # as pip chooses among indexes
        done = attempt(*line, "--no-header", "--no-annotate", env=env)
        assert done.returncode == 0, done.stderr
        return {pin.partition("==")[0] for pin in done.stdout.split()}

    return run


@pytest.mark.parametrize("options", [[], ["--constraint=constraints.txt"]], ids=["newest", "pinned"])
@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("python", PYTHONS)
def test_every_dependency_has_a_wheel(resolve, python, platform, options):
    packages = resolve(python, platform, *options)
    assert "onnxruntime" in packages
    assert ("pysimdjson" in packages) == (python != "3.14")


@pytest.mark.parametrize("platform", [each for each in PLATFORMS if "windows" not in each])
@pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[-1]])
def test_so_do_the_extras_of_a_server(resolve, python, platform):
    extras = [f"--extra={name}" for name in ("grpc", "images", "storage", "tracing")]
    assert {"h2corn", "obstore", "opentelemetry-sdk", "pillow"} <= resolve(python, platform, *extras)
