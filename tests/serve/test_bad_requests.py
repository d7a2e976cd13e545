"""Each gets a 4xx that names the cause."""

import gzip
import json
import random
import tracemalloc
import zlib
from collections import Counter

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient

from relayvm.serve import create_app
from relayvm.serve.tensors import DATATYPES
from tests.end_to_end.models import assert_encoded, encoder_inputs
from tests.fuzz.damage import damage_bytes, damage_json
from tests.serve.harness import (
    JSON_SIZE,
    count_request,
    json_request,
    serving,
    tensor,
    triton_inputs,
)

LIMIT = 1 << 20
GOOD = json.dumps(count_request(4)).encode()


def matrix(datatype="INT8", shape=(1, 2), data=(1, 2), **members):
    return {"inputs": [tensor("x", datatype, shape, data) | members]}


def short_id(value):
    return str(value)[:40]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "body is empty"),
        (b'{"inputs": [}', "not valid JSON: Expecting value: line 1 column 13"),
        (b'{"id": "\xff"}', "can't decode byte 0xff"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"inputs": ' + b"9" * 5000 + b"}", "5000 digits"),
        (b"[]", "must be a JSON object, but is an array"),
        (b'{"inputs": [], "inputs": []}', 'has "inputs" twice'),
        ({"input": []}, 'the request lacks "inputs"'),
        ({"inputs": {"x": [1]}}, '"inputs" of the request must be an array, but is an object'),
        ({"inputs": [7]}, "inputs[0] must be an object, but is 7"),
        ({"inputs": [{}]}, 'inputs[0] lacks "name"'),
        ({"inputs": []}, 'lacks the input "x"'),
        ({"inputs": matrix()["inputs"] * 2}, 'names the input "x" twice'),
        (matrix(name="y"), 'no input "y"; it has "x"'),
        (matrix(name="\ud800"), 'no input "\ud800"'),
        (matrix(name="y" * 100_000), "yyy...; it has"),
        (matrix("int8"), 'must have the datatype "INT8", but has "int8"'),
        (matrix("BYTES"), 'but has "BYTES"'),
        (matrix(shape=None), 'input "x" lacks "shape"'),
        (matrix(shape=[2]), "must have rank 2, but its shape has rank 1"),
        (matrix(shape=[9] * 100_000), "has rank 100000"),
        (matrix(shape=[-1, 2]), "but is -1"),
        (matrix(shape=[True, 2]), "but is true"),
        (matrix(shape=[0.5, 4]), "but is 0.5"),
        (matrix(shape=[10**400, 1]), "from 0 to 2**63 - 1"),
        (matrix(shape=[2**62, 2**62]), f"has 2 values, but its shape [{2**62}, {2**62}] takes"),
        (matrix(shape=[2**62, 0], data=[]), "more than the limit of 2147483648"),
        (matrix(data=None), 'needs either "data" or'),
        (matrix(parameters={"binary_data_size": 2}), 'needs either "data" or'),
        (matrix(data="AQI="), 'must be an array, but is "AQI="'),
        (matrix(data=[[1], [2]]), "has 2 items along axis 0, where its shape [1, 2] needs"),
        (matrix(shape=[2, 2], data=[[1, 2, 3], [4]]), "has 3 items along axis 1"),
        (matrix(shape=[2, 1], data=[[1], 2]), "has 2 along axis 1"),
        (matrix(data=[1, [2]]), "neither flat nor nested"),
        (matrix(data=[[[1], [2]]]), "neither flat nor nested"),
        (matrix(data=[1, None]), "holds null, which is not a value of INT8"),
        (matrix(parameters={"shared_memory_region": "a"}), '"shared_memory_region"'),
        (matrix() | {"id": 7}, '"id" of the request must be a string'),
        (matrix() | {"parameters": []}, '"parameters" of the request must be an object'),
        (matrix() | {"parameters": {"binary_data_output": "no"}}, "must be true or false"),
        (matrix() | {"outputs": ["y"]}, "outputs[0] must be an object"),
        (matrix() | {"outputs": [{"name": "y"}]}, 'no output "y"'),
    ],
    ids=short_id,
)
def test_a_malformed_request(server, body, message):
    error = server.infer("int8", body).error()
    assert message in error
    assert len(error) < 300


@pytest.mark.parametrize(
    ("model", "datatype", "number", "message"),
    [
        ("int8", "INT8", "128", "128, which does not fit"),
        ("uint8", "UINT8", "-1", "-1, which does not fit"),
        ("int64", "INT64", str(2**63), "does not fit"),
        ("uint64", "UINT64", str(2**64), "does not fit"),
        ("int64", "INT64", "9007199254740993.0", "may have been rounded"),
        ("int32", "INT32", "1.5", "1.5, which is not a value of INT32"),
        ("int32", "INT32", "NaN", '"NaN", which is not a value of INT32'),
        ("int32", "INT32", "true", "true, which is not a value of INT32"),
        ("bool", "BOOL", "2", "2, which does not fit"),
        ("float16", "FP16", "70000", "70000, which does not fit"),
        ("bfloat16", "BF16", "1e39", "does not fit"),
        ("float32", "FP32", "-1e39", "does not fit"),
        ("float32", "FP32", '"1.5"', '"1.5", which is not a value of FP32'),
        ("float64", "FP64", "1e999", "too large for any datatype"),
        ("float64", "FP64", "9" * 400, "does not fit"),
    ],
    ids=short_id,
)
def test_a_number_that_does_not_fit(server, model, datatype, number, message):
    body = json.dumps(matrix(datatype, data=[0, "?"])).replace('"?"', number)
    error = server.infer(model, body.encode()).error()
    assert error.startswith('input "x" holds') and message in error


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([{"name": "total"}] * 2, 'names the output "total" twice'),
        ([{"name": "total", "parameters": {"classification": 3}}], '"classification"'),
        ([{"name": "total", "parameters": {"binary_data": 1}}], "must be true or false"),
    ],
)
def test_bad_requested_outputs(server, outputs, message):
    assert message in server.infer("counter", count_request(1) | {"outputs": outputs}).error()


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"bias": np.ones(5, np.float32)}, 400, ['"bias"', "4", "5"]),
        ({"mask": np.ones((2, 4), np.float32)}, 400, ['"mask"', "tokens"]),
        ({"ids": np.full((2, 3), 2**62)}, 422, ["word_embeddings", str(2**62)]),
    ],
)
def test_what_the_model_refuses(server, change, status, words):
    error = server.infer("encoder", json_request(encoder_inputs() | change)).error(status)
    assert all(word in error for word in words), error


@pytest.mark.parametrize(
    ("size", "data", "header", "message"),
    [
        (2, b"\1", "right", "claims 2 bytes, but only 1 are left"),
        (2, b"\1\0\0", "right", "ends with 1 bytes that no input claims"),
        (3, b"\1\0\0", "right", "has 3 bytes, but BOOL of shape [1, 2] takes 2"),
        (-2, b"\1\0", "right", "but is -2"),
        (2, b"\1\7", "right", "holds the byte 7"),
        (2, b"\1\0", None, f"{JSON_SIZE} must give the JSON's length"),
        (2, b"\1\0", "9999", f"{JSON_SIZE} is 9999"),
        (2, b"\1\0", "-5", "must be a number of bytes"),
        (2, b"\1\0", "9" * 5000, "must be a number of bytes"),
    ],
    ids=short_id,
)
def test_bad_binary_data(server, size, data, header, message):
    text = json.dumps(matrix("BOOL", data=None, parameters={"binary_data_size": size})).encode()
    headers = {JSON_SIZE: len(text) if header == "right" else header} if header else {}
    assert message in server.infer("bool", text + data, headers).error()


@pytest.mark.parametrize(
    ("encoding", "body", "status", "message"),
    [
        ("br", GOOD, 415, "use gzip, deflate or none"),
        ("gzip", GOOD, 400, "not valid gzip data"),
        ("gzip", gzip.compress(GOOD, mtime=0)[:-4], 400, "cut short"),
        ("deflate", zlib.compress(GOOD) + b"ab", 400, "2 bytes after its deflate data"),
    ],
    ids=short_id,
)
def test_bad_compression(server, encoding, body, status, message):
    assert message in server.infer("counter", body, {"Content-Encoding": encoding}).error(status)


@pytest.mark.parametrize(
    "send",
    [
        lambda body: (body, {}),
        lambda body: (iter([body]), {}),
        lambda body: (gzip.compress(body), {"Content-Encoding": "gzip"}),
    ],
    ids=["declared", "chunked", "compressed"],
)
def test_the_limit_on_a_body_is_exact(server, send):
    assert server.infer("counter", *send(GOOD.ljust(LIMIT))).data() == {"total": [16, 26]}
    assert f"{LIMIT} bytes" in server.infer("counter", *send(GOOD.ljust(LIMIT + 1))).error(413)


def test_a_large_body_is_refused_before_it_is_sent(server):
    assert "limit" in server.infer("counter", None, {"Content-Length": 10**15}).error(413)


def test_inflating_stops_at_the_limit(server):
    body = zlib.compress(bytes(30 * LIMIT))
    tracemalloc.start()
    try:
        reply = server.infer("counter", body, {"Content-Encoding": "deflate"})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "the inflated body" in reply.error(413)
    assert peak < 5 * LIMIT


@pytest.mark.parametrize("item", [b"[],", b"{},", b'"":1,'])
def test_json_of_too_many_parts_is_refused_before_it_is_parsed(executables, item):
    with serving(create_app(executables)) as server:
        assert "limit of 1048576 arrays" in server.infer("int8", b"[" + item * 2**20).error()


def test_a_huge_result_must_go_in_binary(server):
    request = {"inputs": [tensor("n", "INT64", [1], [2**24 + 1])]}
    assert "binary_data_output" in server.infer("zeros", request).error()
    reply = server.infer("zeros", request | {"parameters": {"binary_data_output": True}})
    assert reply.body[int(reply.headers[JSON_SIZE]) :] == bytes(2**24 + 1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("POST /v2/models/absent/infer", 404, 'no model "absent"; the server has "encoder"'),
        ("GET /v2/models/%ff%0a", 404, "no model"),
        ("POST /v2/models/encoder/versions/2/infer", 404, 'no version "2"'),
        ("GET /v2/models/encoder/infer", 405, "no route for GET"),
        ("GET /v2/health/live/", 404, 'no route for GET "/v2/health/live/"'),
    ],
)
def test_wrong_paths(server, line, status, message):
    assert message in server.request(*line.split()).error(status)


PROTOCOL_WORDS = [
    *("ids", "x", "pooled", "FP32", "BOOL", 255, 65520.0),
    *({"name": "pooled"}, {"binary_data_size": 16}, {"binary_data": True}),
]


def mutate(rng, text, binary):
    request = json.loads(text)
    for _ in range(rng.randrange(3)):
        request = damage_json(rng, request, PROTOCOL_WORDS)
    text = json.dumps(request).encode()
    body, headers = text + binary, {JSON_SIZE: len(text)}
    if rng.random() < 0.2:
        body, headers["Content-Encoding"] = zlib.compress(body), "deflate"
    return damage_bytes(rng, body) if rng.random() < 0.4 else body, headers


@pytest.mark.parametrize("dtype", DATATYPES)
@pytest.mark.sample(3)
def test_fuzzed_data_of_each_datatype(server, dtype):
    rng, statuses = random.Random(dtype), Counter()
    for _ in range(100):
        data = rng.choice([[1, 0, 0, 1], [[1, 0], [0, 1]]])
        text = json.dumps(matrix(DATATYPES[dtype], [2, 2], data))
        statuses[server.infer(dtype, *mutate(rng, text, b"")).status] += 1
    assert set(statuses) == {200, 400}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sample(2)
def test_fuzzed_bodies_get_an_answer_or_a_cause(server, seed):
    rng, inputs, statuses = random.Random(seed), encoder_inputs(), Counter()
    as_json, as_binary = triton_inputs(inputs, False), triton_inputs(inputs, True)
    for _ in range(300):
        mixed = [rng.choice(pair) for pair in zip(as_json, as_binary, strict=True)]
        body, size = InferenceServerClient.generate_request_body(mixed, request_id="fuzz")
        size = size or len(body)
        reply = server.infer("encoder", *mutate(rng, body[:size], body[size:]))
        statuses[reply.status] += 1
        if reply.status != 200:
            assert 10 < len(reply.error(reply.status)) < 400
    assert {200, 400} <= set(statuses) <= {200, 400, 422}
    pooled = server.infer("encoder", json_request(inputs)).data()["pooled"]
    assert_encoded(np.float32(pooled).reshape(2, 4), inputs)
    server.wait_until_held(0)
