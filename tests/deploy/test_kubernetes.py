"""The manifests against Kubernetes' schemas and a real API server, and their containers under Docker."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import kubernetes_validate
import pytest
import yaml

from tests.deploy.engine import PATIENCE, ROOT, attempt, run, serving
from tests.integration import models
from tests.integration.servers import free_port, wait_until

MANIFESTS = ROOT / "deploy/kubernetes"
VERSIONS = ("1.31", "1.34")


def render(overlay):
    """The overlay's objects, by kind."""
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl")
    return {x["kind"]: x for x in yaml.safe_load_all(run("kubectl", "kustomize", MANIFESTS / overlay))}


def pod(overlay):
    objects = render(overlay)
    if "Deployment" in objects:
        return objects["Deployment"]["spec"]["template"]["spec"]
    # KServe's predictor is a pod's spec, with a few fields of its own.
    predictor = objects["InferenceService"]["spec"]["predictor"]
    return {key: value for key, value in predictor.items() if key not in ("minReplicas", "maxReplicas")}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("overlay", ["base", "volume", "gpu"])
def test_every_object_fits_the_schema(overlay, version):
    objects = render(overlay)
    assert set(objects) == {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
    for each in objects.values():
        kubernetes_validate.validate(each, version, strict=True)


def as_pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "polylogit"}, "spec": spec}


def test_the_kserve_predictor_fits_the_schema_of_a_pod():
    kubernetes_validate.validate(as_pod(pod("kserve")), VERSIONS[-1], strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(as_pod(pod("kserve") | {"misspelt": True}), VERSIONS[-1], strict=True)


@pytest.fixture
def kubectl(tmp_path):
    """The command line that reaches an API server of this test's own. It has no nodes, so no pod runs."""
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl", "openssl"))):
        pytest.skip("needs etcd, kube-apiserver, kubectl and openssl")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    run("openssl", "genrsa", "-out", tmp_path / "key", 2048)
    (tmp_path / "tokens").write_text("token,test,1,system:masters\n")
    (tmp_path / "config").touch()
    servers = [
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers}",
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=."
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens"
        " --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test"
        " --disable-admission-plugins=ServiceAccount",
    ]
    line = ["kubectl", f"--server=https://127.0.0.1:{port}", "--token=token", "--insecure-skip-tls-verify"]
    line += [f"--kubeconfig={tmp_path / 'config'}", f"--cache-dir={tmp_path}"]
    with ExitStack() as cleanup:
        for server in servers:
            cleanup.callback(cleanup.enter_context(subprocess.Popen(server.split(), cwd=tmp_path)).kill)
        for path in ("/readyz", "/api/v1/namespaces/default"):
            wait_until(lambda: attempt(*line, "get", "--raw", path).returncode == 0, PATIENCE)  # noqa: B023
        yield line


def test_an_api_server_accepts_them_under_the_restricted_pod_security_standard(kubectl, tmp_path):
    def admit(spec):
        (tmp_path / "pod.json").write_text(json.dumps(as_pod(spec)))
        return attempt(*kubectl, "create", "--dry-run=server", "--filename", tmp_path / "pod.json")

    run(*kubectl, "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    wait_until(lambda: "violates PodSecurity" in admit(pod("base") | {"hostPID": True}).stderr)
    for overlay in ("base", "volume", "gpu"):
        run(*kubectl, "apply", "--kustomize", MANIFESTS / overlay)
    for overlay in ("base", "volume", "gpu", "kserve"):
        done = admit(pod(overlay))
        assert done.returncode == 0, done.stderr


def test_the_gpu_overlay_asks_for_a_gpu_and_insists_on_it():
    [container] = pod("gpu")["containers"]
    assert (container["image"], container["resources"]["limits"]["nvidia.com/gpu"]) == ("polylogit:cuda", 1)
    assert {"name": "POLYLOGIT_DEVICE", "value": "cuda"} in container["env"]


@pytest.mark.parametrize(("overlay", "mount"), [("base", "/models"), ("kserve", "/mnt/models")])
def test_the_container_starts_as_specified_and_passes_its_probes(image, folder, overlay, mount):
    [container] = pod(overlay)["containers"]
    models.numeric().save(folder / "m.onnx")
    options = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    options += [f"--cpus={container['resources']['limits']['cpu']}", f"--volume={folder}:{mount}:ro"]
    options += [f"--env={variable['name']}={variable['value']}" for variable in container["env"]]
    with serving(*options, image, *container["args"], port=container["ports"][0]["containerPort"]) as (
        _,
        http,
    ):
        paths = [probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")]
        assert {http.get(path).status_code for path in paths} == {200}
