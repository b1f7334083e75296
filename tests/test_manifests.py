"""What the manifests must not expose. tests/deploy runs them."""

import subprocess

import pytest
import yaml

from tests.support.paths import ROOT


def test_the_inference_service_is_not_published():
    manifest = yaml.safe_load((ROOT / "deploy/kubernetes/kserve/inference-service.yaml").read_text())
    assert manifest["metadata"]["labels"]["networking.kserve.io/visibility"] == "cluster-local"


def test_no_container_sees_the_folder_that_holds_the_env_file():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    sources = {mount.rpartition(":-")[2].partition(":")[0].removesuffix("}") for mount in mounts}
    assert "./data" in sources
    assert ROOT not in {ROOT / source for source in sources}


def test_git_ignores_the_env_file():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    subprocess.run(["git", "check-ignore", "--quiet", ".env"], cwd=ROOT, check=True)
