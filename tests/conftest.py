import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data files that is kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data files in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def command():
    """Run `polylogit ARGS...` as a real process."""

    def run(*args, **options):
        line = [sys.executable, "-m", "polylogit_service", *map(str, args)]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False, **options)

    return run
