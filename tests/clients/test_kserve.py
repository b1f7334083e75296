import asyncio

import numpy as np
import pytest
from numpy.testing import assert_array_equal

kserve = pytest.importorskip("kserve", reason="run by `make test-clients`")


def call(protocol, method, *arguments, **options):
    async def run():
        async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol=protocol)) as client:
            return await getattr(client, method)(*arguments, **options)

    return asyncio.run(run())


def tensor(name, array, datatype, binary):
    made = kserve.InferInput(name, list(array.shape), datatype)
    made.set_data_from_numpy(array, binary_data=binary)
    return made


def test_health(served):
    assert call("v2", "is_server_live", served.url)
    assert call("v2", "is_server_ready", served.url)
    assert call("v2", "is_model_ready", served.url, "table")
    assert not call("v2", "is_model_ready", served.url, "other")
    assert call("v1", "is_model_ready", served.url, "table")


def test_v1_gets_the_answer_of_predict(served):
    for model, rows in ("numbers", served.matrix.tolist()), ("table", served.table.to_dict("records")):
        reply = call("v1", "infer", served.url, {"instances": rows}, model_name=model)
        assert_array_equal(np.float32(reply["predictions"]), served.native(model)[0])


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "JSON"])
def test_v2_gets_the_answer_of_predict(served, binary):
    columns = [
        tensor(name, cells.to_numpy(), "FP64" if name == "size" else "BYTES", binary)
        for name, cells in served.table.items()
    ]
    for model, inputs in ("numbers", [tensor("features", served.matrix, "FP32", binary)]), ("table", columns):
        request = kserve.InferRequest(
            model, inputs, request_id="7", parameters={"binary_data_output": binary}
        )
        reply = call("v2", "infer", served.url, request, model_name=model)
        probabilities, labels = served.native(model)
        assert reply.id == "7"
        assert_array_equal(reply.get_output_by_name("probabilities").as_numpy(), probabilities)
        found = reply.get_output_by_name("label").as_numpy().tolist()
        assert [label.decode() if isinstance(label, bytes) else label for label in found] == labels


def test_a_refusal_raises_the_servers_message(served):
    with pytest.raises(Exception, match="row 0: expected 4 values"):
        call("v1", "infer", served.url, {"instances": [[1]]}, model_name="numbers")


def by_grpc(served, method, *arguments):
    async def run():
        async with kserve.InferenceGRPCClient(served.grpc_address) as client:
            return await getattr(client, method)(*arguments)

    return asyncio.run(run())


def test_grpc_health(served):
    assert by_grpc(served, "is_server_live") and by_grpc(served, "is_server_ready")
    assert by_grpc(served, "is_model_ready", "table") and not by_grpc(served, "is_model_ready", "other")


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("model", ["numbers", "table"])
def test_grpc_gets_the_answer_of_predict(served, model, raw):
    inputs = []
    for name, array, datatype in served.tensors(model):
        inputs.append(kserve.InferInput(name, list(array.shape), datatype))
        inputs[-1].set_data_from_numpy(array, binary_data=raw)
    request = kserve.InferRequest(model, inputs, request_id="7")
    assert bool(request.to_grpc().raw_input_contents) == raw
    reply = by_grpc(served, "infer", request)
    probabilities, labels = (reply.get_output_by_name(name).as_numpy() for name in ("probabilities", "label"))
    served.assert_native(model, probabilities, labels.tolist())
    assert reply.id == "7"
