"""Good requests, mostly from Triton's own client."""

import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from relayvm import dtypes
from tests.end_to_end.models import TABLE, assert_encoded, encoder_inputs
from tests.serve.harness import JSON_SIZE, count_request, json_request, tensor, triton_inputs


@pytest.fixture
def client(server):
    with server.triton() as client:
        yield client


def datatype_of(dtype):
    return "BF16" if dtype == "bfloat16" else np_to_triton_dtype(np.dtype(dtype))


def edge_values(dtype):
    if dtype in dtypes.FLOATS:
        info = ml_dtypes.finfo(dtypes.to_numpy(dtype))
        values = [info.min, info.max, info.smallest_subnormal, 0.1, -0.0, np.nan, np.inf, -np.inf]
    else:
        values = [*dtypes.limits(dtype), 0, 1, 1, 0]
    return np.array(values, dtypes.to_numpy(dtype)).reshape(2, -1)


def test_health_and_server_metadata(server, client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("encoder") and client.is_model_ready("encoder", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("encoder", "2")
    metadata = client.get_server_metadata()
    assert (metadata["name"], metadata["extensions"]) == ("relayvm", ["binary_tensor_data"])
    assert server.request("GET", "/v2/").json() == metadata


@pytest.mark.parametrize("version", ["", "1"])
def test_model_metadata(client, version):
    assert client.get_model_metadata("encoder", version) == {
        "name": "encoder",
        "versions": ["1"],
        "platform": "relayvm",
        "inputs": [
            {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
            {"name": "mask", "datatype": "FP32", "shape": [-1, -1]},
            {"name": "bias", "datatype": "FP32", "shape": [4]},
        ],
        "outputs": [
            {"name": "pooled", "datatype": "FP32", "shape": [-1, 4]},
            {"name": "vectors", "datatype": "FP32", "shape": [-1, -1, 4]},
        ],
    }


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shape", [(2, 3), (0, 5), (3, 0), (7, 1500)])
def test_inference(client, shape, binary, compression):
    inputs = encoder_inputs(*shape)
    inputs["mask"][:, 3:] = 0  # Long sums would round differently from NumPy's.
    result = client.infer(
        "encoder",
        triton_inputs(inputs, binary)[::-1],
        model_version="1",
        outputs=[InferRequestedOutput(name, binary) for name in ("pooled", "vectors")],
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    # The client reads an empty binary tensor as float64, so dtypes are checked as they were sent.
    assert [output["datatype"] for output in result.get_response()["outputs"]] == ["FP32", "FP32"]
    pooled, vectors = (result.as_numpy(name).astype("float32") for name in ("pooled", "vectors"))
    assert_encoded(pooled, inputs)
    np.testing.assert_array_equal(vectors, TABLE[inputs["ids"]], strict=True)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["bool", *dtypes.NUMBERS])
def test_each_datatype_keeps_its_extreme_values(client, dtype, binary):
    x = edge_values(dtype)
    [output] = client.get_model_metadata(dtype)["outputs"]
    assert output["datatype"] == datatype_of(dtype)
    if dtype == "bfloat16":  # The client holds this as float32, and sends it only in binary.
        x, binary = x.astype("float32"), True
    sent = InferInput("x", list(x.shape), output["datatype"]).set_data_from_numpy(x, binary)
    result = client.infer(dtype, [sent], outputs=[InferRequestedOutput(output["name"], binary)])
    found = result.as_numpy(output["name"])
    assert (found.dtype, found.shape, found.tobytes()) == (x.dtype, x.T.shape, x.T.tobytes())


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_what_json_lacks_travels_as_strings(server, dtype):
    data = ["NaN", "Infinity", "-Infinity", 1.5]
    reply = server.infer(dtype, {"inputs": [tensor("x", datatype_of(dtype), [1, 4], data)]})
    assert list(reply.data().values()) == [data]


def test_json_and_binary_tensors_mix(client):
    inputs = encoder_inputs()
    as_json, as_binary = triton_inputs(inputs, False), triton_inputs(inputs, True)
    result = client.infer(
        "encoder",
        [as_binary[2], as_json[1], as_binary[0]],
        outputs=[InferRequestedOutput("vectors", False), InferRequestedOutput("pooled", True)],
        request_id='a "quoted" 名前',
        priority=2,
        parameters={"tenant": "blue"},
    )
    response = result.get_response()
    assert [(o["name"], "data" in o) for o in response["outputs"]] == [
        ("vectors", True),
        ("pooled", False),
    ]
    assert (response["model_name"], response["id"]) == ("encoder", 'a "quoted" 名前')
    assert_encoded(result.as_numpy("pooled"), inputs)


def test_an_outputs_own_choice_overrides_the_requests(server):
    request = json_request(encoder_inputs()) | {"parameters": {"binary_data_output": True}}
    request["outputs"] = [{"name": "pooled", "parameters": {"binary_data": False}}]
    assert list(server.infer("encoder", request).data()) == ["pooled"]
    request["outputs"] = [{"name": "pooled"}]
    reply = server.infer("encoder", request)
    pooled = np.frombuffer(reply.body[int(reply.headers[JSON_SIZE]) :], "<f4")
    assert_encoded(pooled.reshape(2, 4), encoder_inputs())


@pytest.mark.parametrize("binary", [True, False])
def test_scalars(client, binary):
    inputs = triton_inputs({"trips": np.array(4), "start": np.array([1])}, binary)
    assert client.infer("counter", inputs).as_numpy("total").tolist() == [7]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f" {text}\r\n".replace(", ", ",\r\n\t").encode(),
        lambda text: text.replace("[4]", "4").encode(),
        lambda text: text.replace("[10, 20]", "[1e1, 20.0]").replace("[2]", "[2.0]").encode(),
        lambda text: text.replace(
            "{", '{"id": null, "parameters": null, "model_name": "",'
        ).encode(),
        lambda text: text.replace("{", '{"parameters": {"classification": null},').encode(),
        lambda text: text.replace("{", '{"outputs": [],', 1).encode(),
        lambda text: iter([text[:9].encode(), text[9:].encode()]),
    ],
)
def test_other_ways_to_write_a_request(server, rewrite):
    reply = server.infer("counter", rewrite(json.dumps(count_request(4))))
    assert reply.json() == {
        "model_name": "counter",
        "model_version": "1",
        "outputs": [{"name": "total", "datatype": "INT64", "shape": [2], "data": [16, 26]}],
    }


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("int32", tensor("x", "INT32", [2, 3], [[1, 2, 3], [4, 5, 6]]), [1, 4, 2, 5, 3, 6]),
        ("int32", tensor("x", "INT32", [2, 0], [[], []]), []),
        ("bool", tensor("x", "BOOL", [1, 3], [1, 0, True]), [True, False, True]),
        ("float32", tensor("x", "FP32", [1, 2], [1, 2**70]), [1, 2**70]),
    ],
)
def test_forms_of_data(server, model, given, expected):
    assert list(server.infer(model, {"inputs": [given]}).data().values()) == [expected]


def test_many_clients_get_their_own_answers(server):
    def total(trips):
        return server.infer("counter", count_request(trips, [0])).data()["total"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(80))) == [[sum(range(n))] for n in range(80)]


def test_the_client_shows_the_cause_of_a_refusal(client):
    inputs = encoder_inputs()
    inputs["ids"][0, 0] = 100
    with pytest.raises(InferenceServerException, match=r"\[422\].*word_embeddings.*100"):
        client.infer("encoder", triton_inputs(inputs))
    with pytest.raises(InferenceServerException, match=r"\[404\] there is no route for POST"):
        client.load_model("encoder")


def test_a_raw_request_is_the_only_inputs_bytes(server):
    raw = {JSON_SIZE: "0"}
    reply = server.infer("int16", np.int16([1, 2, 3]).tobytes(), raw)
    size = int(reply.headers[JSON_SIZE])
    assert json.loads(reply.body[:size])["outputs"][0]["shape"] == [3, 1]
    assert np.frombuffer(reply.body[size:], "int16").tolist() == [1, 2, 3]
    assert "has 3 bytes" in server.infer("int16", b"abc", raw).error()
    assert "holds one input" in server.infer("counter", b"", raw).error()
