"""Where the checkout's files are, and the public data sets that CONTRIBUTING.md lists."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
SAVED = ROOT / "tests/saved"  # what releases stored. Never remake one of these files
PUBLIC_DATA = Path(os.environ.get("PUBLIC_DATA") or ROOT.parent / "shared" / "data").resolve()
