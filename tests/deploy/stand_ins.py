"""What the tests use in place of an image registry and a package index. Both are kept between runs."""

import hashlib
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from deploy import requirements
from tests.deploy.engine import docker, run
from tests.support.paths import ROOT

# Debian 12 has the Python of the default image. One stand-in plays the Python, nginx and Prometheus images.
SUITE = "bookworm"
PACKAGES = "python3,python3-venv,nginx,libnginx-mod-stream,curl,prometheus"


def _digest(*texts):
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


def _mirror():
    """Where apt gets Debian's packages on this machine."""
    found = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    assert found, "apt knows no Debian mirror: run `apt-get update`"
    return found[0]


def _name():
    return f"polylogit-stand-in:{_digest(SUITE, PACKAGES)}"


def is_made():
    return bool(docker("images", "--quiet", _name()))


def base_image():
    name = _name()
    if is_made():
        return name
    with tempfile.TemporaryDirectory(prefix="polylogit-stand-in-", dir="/var/tmp") as folder:
        root = Path(folder, "root")
        run("debootstrap", "--variant=minbase", f"--include={PACKAGES}", SUITE, root, _mirror())
        for unneeded in ("var/cache/apt", "var/lib/apt", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unneeded)
        run("install", "-d", "-o", "65534", root / "prometheus")  # as in Prometheus' own image
        run("tar", "--create", "--file", f"{root}.tar", "--directory", root, ".")
        docker("import", "--change", "ENV PATH=/usr/sbin:/usr/bin", f"{root}.tar", name)
    return name


def wheels(*more):
    """A folder of every wheel that a build of the image needs, and of the requirements in `more`."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*requirements.full(ROOT / "pyproject.toml"), *settings["build-system"]["requires"], *more]
    pins = [ROOT / "constraints.txt", ROOT / "deploy/constraints-cuda.txt"]
    folder = ROOT / "build" / f"wheels-{_digest(*wanted, *(file.read_text() for file in pins))}"
    if not folder.exists():
        draft = folder.with_suffix(".part")
        options = ["--python-version=3.11", "--only-binary=:all:", *(f"--constraint={file}" for file in pins)]
        run(sys.executable, "-m", "pip", "download", "--dest", draft, *options, *wanted)
        draft.rename(folder)
    return folder


def checkout(folder, wheel_folder):
    """Copy the project to `folder`, with wheels in deploy/wheels, so that the real one gets none."""
    for name in ("model", "service", "deploy"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.whl"))
    for name in (".dockerignore", "README.md", "constraints.txt", "docker-compose.yml", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(wheel_folder, folder / "deploy/wheels", dirs_exist_ok=True)
    return folder


def build(folder, target, name, *options):
    arguments = ["--target", target, "--build-arg", f"PYTHON_IMAGE={base_image()}", "--network", "none"]
    docker("build", "--file", folder / "deploy/Dockerfile", *arguments, *options, "--tag", name, folder)
    return name
