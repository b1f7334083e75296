import os

import pytest

from tests.model.buckets.mock_store import MockStore
from tests.support.buckets import Bucket


def lead_to(monkeypatch, variables):
    """No client of these tests may find another endpoint or other keys."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")):
            monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Bucket(tmp_path_factory.mktemp("minio")) as bucket:
        yield bucket


@pytest.fixture
def bucket(minio, monkeypatch):
    """MinIO's bucket `models`, empty."""
    lead_to(monkeypatch, minio.env)
    yield minio
    minio.delete([each["path"] for each in minio.objects.list().collect()])


@pytest.fixture
def mock(monkeypatch):
    with MockStore() as store:
        lead_to(monkeypatch, store.env)
        yield store
