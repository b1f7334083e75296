"""The manifests against Kubernetes' schemas and a real API server, and their containers under Docker."""

import json
import math
import shutil
import subprocess
from contextlib import ExitStack

import kubernetes_validate
import pytest
import yaml

from polylogit_service.settings import Settings
from tests.deploy.engine import PATIENCE, attempt, run, serving
from tests.support import models
from tests.support.paths import ROOT
from tests.support.servers import free_port, wait_until

MANIFESTS = ROOT / "deploy/kubernetes"
VERSIONS = ("1.31", "1.34")
DEPLOYMENTS = ("base", "volume", "bucket", "gpu")
# What the pods of a one-node cluster ask for, in thousandths of a CPU: the API server, the controller
# manager, the scheduler, etcd, two of CoreDNS and a network plugin.
SYSTEM_MILLICPUS = 250 + 200 + 100 + 100 + 2 * 100 + 100
DEFAULT_GRACE_SECONDS = 30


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
@pytest.mark.parametrize("overlay", DEPLOYMENTS)
def test_every_object_fits_the_schema(overlay, version):
    objects = render(overlay)
    assert set(objects) == {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
    for each in objects.values():
        kubernetes_validate.validate(each, version, strict=True)


@pytest.mark.parametrize("overlay", DEPLOYMENTS)
def test_each_deployment_can_have_grpc_and_any_other_setting(overlay, tmp_path):
    shutil.copytree(MANIFESTS, tmp_path / "polylogit")
    own = {"resources": [f"polylogit/{overlay}"], "components": ["polylogit/grpc"]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(own))
    objects = render(tmp_path)
    for each in objects.values():
        kubernetes_validate.validate(each, VERSIONS[-1], strict=True)
    [container] = pod(tmp_path)["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"http": 8080, "grpc": int(variables(container)["POLYLOGIT_GRPC_PORT"])}
    assert {port["targetPort"] for port in objects["Service"]["spec"]["ports"]} == set(ports)
    assert {"configMapRef": {"name": "polylogit", "optional": True}} in container["envFrom"]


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
    for overlay in DEPLOYMENTS:
        run(*kubectl, "apply", "--kustomize", MANIFESTS / overlay)
    for overlay in (*DEPLOYMENTS, "kserve"):
        done = admit(pod(overlay))
        assert done.returncode == 0, done.stderr


def test_the_gpu_overlay_asks_for_a_gpu_and_insists_on_it():
    [container] = pod("gpu")["containers"]
    assert (container["image"], container["resources"]["limits"]["nvidia.com/gpu"]) == ("polylogit:cuda", 1)
    assert {"name": "POLYLOGIT_DEVICE", "value": "cuda"} in container["env"]


def millicpus(quantity):
    if quantity.endswith("m"):
        return int(quantity.removesuffix("m"))
    return int(quantity) * 1000


def variables(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def test_a_rollout_can_go_on_with_any_number_of_pods_that_fits_a_node_of_two_cpus():
    objects = render("base")
    strategy = objects["Deployment"]["spec"]["strategy"]["rollingUpdate"]
    share_unavailable = int(strategy["maxUnavailable"].removesuffix("%")) / 100
    [container] = pod("base")["containers"]
    room = (2000 - SYSTEM_MILLICPUS) // millicpus(container["resources"]["requests"]["cpu"])
    least = objects["HorizontalPodAutoscaler"]["spec"]["minReplicas"]
    assert room >= least + strategy["maxSurge"]
    for pods in range(least, room + 1):
        may_stop_first = math.floor(pods * share_unavailable)
        assert pods < room or may_stop_first
        assert pods - may_stop_first >= least


def test_the_autoscaler_aims_at_70_percent_of_the_cpu_limit():
    [metric] = render("base")["HorizontalPodAutoscaler"]["spec"]["metrics"]
    [container] = pod("base")["containers"]
    limit = millicpus(container["resources"]["limits"]["cpu"])
    assert millicpus(metric["resource"]["target"]["averageValue"]) == 0.7 * limit


@pytest.mark.parametrize("overlay", [*DEPLOYMENTS, "kserve"])
def test_a_pod_has_drained_before_it_is_killed(overlay, monkeypatch):
    spec = pod(overlay)
    for name, value in variables(spec["containers"][0]).items():
        monkeypatch.setenv(name, value)
    settings = Settings.load(path="/models")
    assert settings.drain_delay >= 10
    grace = spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE_SECONDS)
    assert settings.drain_delay + settings.drain_timeout + 5 <= grace


def test_the_kserve_predictor_sets_no_field_of_a_pod_that_knative_may_refuse():
    assert set(pod("kserve")) == {"containers"}


def test_the_bucket_overlay_needs_no_models_volume_and_can_write_its_copy():
    spec = pod("bucket")
    [container] = spec["containers"]
    assert spec["volumes"] == [{"name": "scratch", "emptyDir": {}}]
    assert container["volumeMounts"] == [{"name": "scratch", "mountPath": "/tmp"}]
    assert {"secretRef": {"name": "polylogit-bucket", "optional": True}} in container["envFrom"]


@pytest.mark.parametrize(
    ("overlay", "kind", "mount"),
    [("base", "Service", "/models"), ("kserve", "InferenceService", "/mnt/models")],
)
def test_the_container_passes_its_probes_and_answers_to_the_services_name(
    serve_image, folder, overlay, kind, mount
):
    name = render(overlay)[kind]["metadata"]["name"]
    models.numeric().save(folder / ("model.onnx" if overlay == "kserve" else f"{name}.onnx"))
    [container] = pod(overlay)["containers"]
    assert container["image"] == "polylogit:serve"
    options = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    options += [f"--cpus={container['resources']['limits']['cpu']}", f"--volume={folder}:{mount}:ro"]
    options += [f"--env={variable}={value}" for variable, value in variables(container).items()]
    port = container["ports"][0]["containerPort"]
    with serving(*options, serve_image, *container["args"], port=port) as (_, http):
        paths = [probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")]
        assert {http.get(path).status_code for path in paths} == {200}
        rows = [[1, 2, 3, 4]]
        assert "predictions" in http.post(f"/v1/models/{name}:predict", json={"instances": rows}).json()
        tensor = {"name": "features", "datatype": "FP32", "shape": [1, 4], "data": rows}
        assert "outputs" in http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()
