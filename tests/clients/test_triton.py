import numpy as np
import pytest
from numpy.testing import assert_array_equal

http = pytest.importorskip("tritonclient.http", reason="run by `make test-clients`")


@pytest.fixture
def client(served):
    with http.InferenceServerClient(served.address) as connected:
        yield connected


def tensor(name, array, datatype, binary=True):
    return http.InferInput(name, array.shape, datatype).set_data_from_numpy(array, binary_data=binary)


def test_health_metadata_and_index(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("numbers", "1")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "polylogit"
    assert client.get_model_metadata("numbers")["inputs"] == [
        {"name": "features", "datatype": "FP32", "shape": [-1, 4]}
    ]
    assert client.get_model_config("table", "1")["max_batch_size"] > 0
    assert client.get_model_repository_index() == [
        {"name": name, "version": "1", "state": "READY"} for name in ("numbers", "table")
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False], ids=["binary", "JSON"])
def test_a_matrix_gets_the_answer_of_predict(served, client, binary, compression):
    probabilities, labels = served.native("numbers")
    named = [http.InferRequestedOutput(name, binary_data=binary) for name in ("label", "probabilities")]
    for outputs in None, named:
        result = client.infer(
            "numbers",
            [tensor("features", served.matrix, "FP32", binary)],
            outputs=outputs,
            request_id="7",
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        assert_array_equal(result.as_numpy("probabilities"), probabilities, strict=True)
        assert result.as_numpy("label").tolist() == labels
        assert result.get_response()["id"] == "7"


def test_columns_as_the_metadata_describes_them_get_the_answer_of_predict(served, client):
    probabilities, labels = served.native("table")
    inputs = []
    for each in client.get_model_metadata("table")["inputs"]:
        array = served.table[[each["name"]]].to_numpy(http.triton_to_np_dtype(each["datatype"]))
        inputs.append(tensor(each["name"], array, each["datatype"], binary=each["name"] != "colour"))
    result = client.async_infer("table", inputs, model_version="1").get_result()
    assert_array_equal(result.as_numpy("probabilities"), probabilities)
    assert [label.decode() for label in result.as_numpy("label")] == labels


def test_a_refusal_raises_the_servers_message(client):
    with pytest.raises(http.InferenceServerException, match="expected 4 values"):
        client.infer("numbers", [tensor("features", np.zeros((2, 3), np.float32), "FP32")])
    top = [http.InferRequestedOutput("probabilities", class_count=2)]
    with pytest.raises(http.InferenceServerException, match="classification"):
        client.infer("numbers", [tensor("features", np.zeros((2, 4), np.float32), "FP32")], outputs=top)
