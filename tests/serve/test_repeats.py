"""Requests whose JSON the server has read before."""

import json

import numpy as np

from tests.serve.harness import JSON_SIZE, tensor


def binary(name, datatype, shape, size):
    parameters = {"binary_data_size": size}
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}


def send(server, model, inputs, data):
    text = json.dumps({"id": "same", "inputs": inputs}).encode()
    return server.infer(model, text + data, {JSON_SIZE: str(len(text))})


def test_each_gets_the_answer_for_its_own_data(server):
    inputs = [binary("start", "INT64", [2], 16), binary("trips", "INT64", [], 8)]
    for numbers, total in [([10, 20, 4], [16, 26]), ([1, 2, 3], [4, 5]), ([0, 7, 0], [0, 7])]:
        reply = send(server, "counter", inputs, np.int64(numbers).tobytes())
        assert (reply.data(), reply.json()["id"]) == ({"total": total}, "same")


def test_data_in_the_json_is_read_again(server):
    inputs = [tensor("trips", "INT64", [], [4]), binary("start", "INT64", [1], 8)]
    for start in (10, 30):
        reply = send(server, "counter", inputs, np.int64(start).tobytes())
        assert reply.data() == {"total": [start + 6]}


def test_the_data_is_still_checked(server):
    inputs = [binary("x", "BOOL", [1, 2], 2)]
    assert send(server, "bool", inputs, b"\0\1").data() == {"output_0": [False, True]}
    assert "holds the byte 2" in send(server, "bool", inputs, b"\0\2").error()
    assert "only 1 are left" in send(server, "bool", inputs, b"\0").error()
    assert "no input claims" in send(server, "bool", inputs, b"\0\1\1").error()
    assert 'datatype "INT8"' in send(server, "int8", inputs, b"\0\1").error()
