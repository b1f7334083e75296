"""A real object store: MinIO, on 127.0.0.1. `micromamba install -c conda-forge minio-server` gives it."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.support.servers import is_listening, reserved_port, wait_until

KEY, SECRET = "made-up-key", "made-up-secret"


class Bucket:
    """The bucket `models`, kept in `folder`. `env` leads a server to it, and to nothing else."""

    def __init__(self, folder):
        from obstore.store import S3Store

        if not shutil.which("minio"):
            pytest.skip("needs minio")
        self._folder = folder
        self.port = reserved_port()  # which stays ours through an outage
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
        config = {"endpoint": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET}
        objects = S3Store("models", config=config, client_options={"allow_http": True})
        self.put, self.head, self.delete = objects.put, objects.head, objects.delete
        self.objects = objects
        (folder / "data/models").mkdir(parents=True)
        self.start()

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", f"--address=127.0.0.1:{self.port}", self._folder / "data"],
            env=os.environ | {f"MINIO_{k}": v for k, v in settings.items()} | {"HOME": str(self._folder)},
            stdout=subprocess.DEVNULL,
        )
        try:
            wait_until(self._is_ready, 60)
        except BaseException:
            self.stop()
            raise

    def _is_ready(self):
        assert self.process.poll() is None, "MinIO exited"
        if not is_listening(self.port):
            return False
        return httpx.get(f"{self.endpoint}/minio/health/cluster", timeout=60, trust_env=False).is_success

    def upload(self, path, key):
        """A file, or a folder with all that is in it. Gives the URL."""
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            self.put(str(key / file.relative_to(path)), file.read_bytes())
        return f"s3://models/{key}"

    def get(self, key):
        return bytes(self.objects.get(key).bytes())

    def put_any_key(self, key):
        """An empty object, under a key that obstore refuses."""
        self._request("--request", "PUT", "--data", "", f"{self.endpoint}/models/{quote(key)}")

    def unfinished_uploads(self):
        return self._request(f"{self.endpoint}/models?uploads=").count(b"<UploadId>")

    def _request(self, *request):
        if not shutil.which("curl"):
            pytest.skip("needs curl")
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
        signed += ["--header", f"x-amz-content-sha256: {hashlib.sha256().hexdigest()}"]
        line = ["curl", "--silent", "--fail", "--noproxy", "*", *signed, *request]
        return subprocess.run(line, check=True, capture_output=True).stdout

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
