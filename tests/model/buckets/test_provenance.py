"""A model lists a bounded number of its training files, as docs/reference/model-file.md says."""

from hashlib import sha256

import pytest

from polylogit import train
from polylogit.api import trainer


@pytest.mark.parametrize(
    ("limit", "count"), [(4, 4), (4, 5), pytest.param(None, 1003, marks=pytest.mark.slow)]
)
def test_the_files_past_the_limit_share_one_entry(tmp_path, monkeypatch, limit, count):
    if limit:
        monkeypatch.setattr(trainer, "MAX_LISTED_FILES", limit)
    limit = limit or 1000
    files = []
    for at in range(count):
        content = f"x,y\n{at % 3},a\n{at % 3 + 2},b\n{at + 3},b\n{-at},a\n".encode()
        (tmp_path / f"{at:04}.csv").write_bytes(content)
        files.append({"name": f"{at:04}.csv", "sha256": sha256(content).hexdigest()})
    if count > limit:
        hashes = "".join(f"{file['sha256']}\n" for file in files[limit - 1 :])
        last = {"name": f"{count - limit + 1} more files", "sha256": sha256(hashes.encode()).hexdigest()}
        files[limit - 1 :] = [last]
    model = train(tmp_path, "y", terms="linear", alpha=0.1)
    assert model.predictor.metadata.provenance["data"] == files
