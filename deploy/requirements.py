"""Prints what an image installs, from pyproject.toml: `python requirements.py serve`, or `full`."""

import re
import sys
import tomllib
from pathlib import Path

EXTRAS = ("dask", "grpc", "images", "storage", "text", "tracing")
# What `polylogit serve` never imports: these read data files, fit, draw reports, or write and fetch models.
TRAINER = {
    "backports-zstd",
    "dask",
    "filetype",
    "huggingface-hub",
    "matplotlib",
    "ml-dtypes",
    "onnx",
    "pyarrow",
    "python-calamine",
    "scikit-learn",
    "scipy",
    "threadpoolctl",
}


def full(pyproject: Path) -> list[str]:
    project = tomllib.loads(pyproject.read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in EXTRAS:
        requirements += project["optional-dependencies"][extra]
    return requirements


def serve(pyproject: Path) -> list[str]:
    return [requirement for requirement in full(pyproject) if package_name(requirement) not in TRAINER]


def package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


if __name__ == "__main__":
    listing = {"full": full, "serve": serve}[sys.argv[1]]
    print(*listing(Path("pyproject.toml")), sep="\n")
