"""Triton's gRPC client, which has its own definitions of the messages, and grpcurl, which asks the server."""

import base64
import json
import shutil
import subprocess

import numpy as np
import pytest

triton = pytest.importorskip("tritonclient.grpc", reason="run by `make test-clients`")

SERVICE = "inference.GRPCInferenceService"
MODELS = ["numbers", "table"]
CONTENTS = {"FP32": "fp32_contents", "FP64": "fp64_contents", "BYTES": "bytes_contents"}


@pytest.fixture
def client(served):
    with triton.InferenceServerClient(served.grpc_address) as connected:
        yield connected


def test_triton_health_metadata_and_index(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("numbers", "1") and not client.is_model_ready("other")
    assert client.get_server_metadata().name == "polylogit"
    assert client.get_model_metadata("numbers", as_json=True)["inputs"] == [
        {"name": "features", "datatype": "FP32", "shape": ["-1", "4"]}
    ]
    config = client.get_model_config("table", as_json=True)["config"]
    assert [each["data_type"] for each in config["input"]] == ["TYPE_FP32", "TYPE_STRING", "TYPE_STRING"]
    assert config["output"][0] == {"name": "probabilities", "data_type": "TYPE_FP32", "dims": ["3"]}
    assert [(each.name, each.state) for each in client.get_model_repository_index().models] == [
        (name, "READY") for name in MODELS
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("model", MODELS)
def test_triton_gets_the_answer_of_predict(served, client, model, compression):
    inputs = [
        triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
        for name, array, datatype in served.tensors(model)
    ]
    for outputs in None, list(map(triton.InferRequestedOutput, ("label", "probabilities"))):
        result = client.infer(
            model,
            inputs,
            outputs=outputs,
            request_id="7",
            compression_algorithm=compression,
            client_timeout=30,
            parameters={"top_k": 2},
        )
        served.assert_native(model, result.as_numpy("probabilities"), result.as_numpy("label").tolist())
        assert result.get_response().id == "7"
        assert len(json.loads(result.get_response().parameters["top"].string_param)[0]) == 2


@pytest.mark.parametrize("model", MODELS)
def test_tritons_stub_with_typed_contents_gets_the_answer_of_predict(served, client, model):
    request = triton.service_pb2.ModelInferRequest(model_name=model)
    for name, array, datatype in served.tensors(model):
        values = [each.encode() if datatype == "BYTES" else each for each in array.ravel()]
        request.inputs.add(
            name=name, datatype=datatype, shape=array.shape, contents={CONTENTS[datatype]: values}
        )
    probabilities, labels = (output.contents for output in client._client_stub.ModelInfer(request).outputs)
    served.assert_native(model, probabilities.fp32_contents, [*labels.int64_contents, *labels.bytes_contents])


def test_triton_raises_the_servers_status_and_message(client):
    narrow = triton.InferInput("features", [2, 3], "FP32").set_data_from_numpy(np.zeros((2, 3), np.float32))
    with pytest.raises(triton.InferenceServerException, match=r"INVALID_ARGUMENT.*expected 4 values"):
        client.infer("numbers", [narrow])
    with pytest.raises(triton.InferenceServerException, match=r"NOT_FOUND.*no model 'other'"):
        client.infer("other", [narrow])
    with pytest.raises(triton.InferenceServerException, match="classification"):
        client.infer("numbers", [narrow], outputs=[triton.InferRequestedOutput("label", class_count=2)])


def grpcurl(served, *arguments, request=None):
    if not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl")
    line = ["grpcurl", "-plaintext", "-d", json.dumps(request or {}), served.grpc_address, *arguments]
    return subprocess.run(line, check=True, capture_output=True, text=True, timeout=30).stdout


def b64(content):
    return base64.b64encode(content).decode()


def test_grpcurl_finds_the_services_by_reflection(served):
    assert {SERVICE, "grpc.health.v1.Health"} < set(grpcurl(served, "list").split())
    assert "rpc ModelInfer" in grpcurl(served, "describe", f"{SERVICE}.ModelInfer")
    assert "map<string, .inference.InferParameter>" in grpcurl(
        served, "describe", "inference.ModelInferRequest"
    )
    assert json.loads(grpcurl(served, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("model", MODELS)
def test_grpcurl_gets_the_answer_of_predict(served, model, raw):
    request = {"model_name": model, "inputs": [], "raw_input_contents": []}
    for name, array, datatype in served.tensors(model):
        request["inputs"].append({"name": name, "datatype": datatype, "shape": array.shape})
        if raw:
            content = triton.serialize_byte_tensor(array).item() if datatype == "BYTES" else array.tobytes()
            request["raw_input_contents"].append(b64(content))
        else:
            cells = array.ravel().tolist()
            values = [b64(each.encode()) if datatype == "BYTES" else str(each) for each in cells]
            values = ["NaN" if each == "nan" else each for each in values]
            request["inputs"][-1]["contents"] = {CONTENTS[datatype]: values}
    reply = json.loads(grpcurl(served, f"{SERVICE}/ModelInfer", request=request))
    if raw:
        probabilities, labels = map(base64.b64decode, reply["rawOutputContents"])
        probabilities = np.frombuffer(probabilities, "<f4")
        labels = triton.deserialize_bytes_tensor(labels) if model == "table" else np.frombuffer(labels, "<i8")
    else:
        probabilities = reply["outputs"][0]["contents"]["fp32Contents"]
        [labels] = reply["outputs"][1]["contents"].values()
        labels = map(base64.b64decode if model == "table" else int, labels)
    served.assert_native(model, probabilities, list(labels))
