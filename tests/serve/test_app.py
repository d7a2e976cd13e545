"""Making an app, mounting it, and its metrics."""

import subprocess
import sys

import numpy as np
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import relayvm
from relayvm import vm
from relayvm.serve import create_app
from tests.end_to_end.models import assert_encoded, encoder_inputs
from tests.serve.harness import ROOT, count_request, serving, triton_inputs


def test_apps_mount_in_another_and_count_apart(executables, tmp_path):
    executables["counter"].save(tmp_path / "my counter.v2.rvm")
    first = create_app([tmp_path / "my counter.v2.rvm"])
    second = create_app({"编码": vm.VirtualMachine(executables["encoder"])})
    outer = Starlette(routes=[Mount("/a", first), Mount("/api/{version}", second)])
    with serving(outer, "/api/7") as server:
        with server.triton() as client:
            result = client.infer("编码", triton_inputs(encoder_inputs()))
        assert_encoded(result.as_numpy("pooled"), encoder_inputs())
        assert "no route" in server.request("GET", "/absent").error(404)
        assert server.metric("relayvm_requests_total", model="编码", status="200") == 1

        server.prefix = "/a"
        assert server.metric("relayvm_requests_total", model="编码", status="200") == 0
        assert server.infer("my%20counter.v2", count_request(4)).data() == {"total": [16, 26]}


def test_metrics(executables):
    name = 'a"b\\c'
    with serving(create_app({name: executables["counter"]}, workers=2, max_queue=3)) as server:
        for body in (count_request(1), count_request(2), {}):
            server.infer("a%22b%5Cc", body)
        for number in range(5):
            server.infer(f"unknown{number}", {})
        samples = server.samples()
    counts = {
        (s.labels["model"], s.labels["status"]): s.value
        for s in samples
        if s.name == "relayvm_requests_total"
    }
    assert counts == {(name, "200"): 2, (name, "400"): 1, ("", "404"): 5}
    assert {s.labels.get("model") for s in samples} == {name, "", None}
    found = {s.name.removeprefix("relayvm_"): s.value for s in samples}
    assert (found["requests_held"], found["requests_limit"]) == (0, 5)
    assert [found[f"{stage}_seconds_count"] for stage in ("request", "queue", "run")] == [2, 2, 2]
    assert found["request_seconds_sum"] > found["queue_seconds_sum"] + found["run_seconds_sum"] > 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda exe: create_app([]), "no model to serve"),
        (lambda exe: create_app(exe), "pass a mapping"),
        (lambda exe: create_app([exe]), "pass a mapping"),
        (lambda exe: create_app(["a/m.rvm", "b/m.rvm"]), 'would both be "m"'),
        (lambda exe: create_app({"m": 3}), "not int"),
        (lambda exe: create_app({"a/b": exe}), "cannot name a model"),
        (lambda exe: create_app({"..": exe}), "cannot name a model"),
        (lambda exe: create_app({"": exe}), "cannot name a model"),
        (lambda exe: create_app({"m": exe}, workers=0), "workers must be"),
        (lambda exe: create_app({"m": exe}, threads=1.5), "threads must be"),
        (lambda exe: create_app({"m": vm.VirtualMachine(exe)}, threads="2"), "threads must be"),
        (lambda exe: create_app({"m": exe}, max_queue=-1), "max_queue must be"),
        (lambda exe: create_app({"m": exe}, max_body_size="1MB"), "max_body_size must be"),
        (lambda exe: create_app({"m": exe}, timeout=0), "timeout must be"),
        (lambda exe: create_app({"m": exe}, transfer_timeout=np.nan), "transfer_timeout must be"),
    ],
)
def test_mistakes_in_making_an_app(executables, make, message):
    with pytest.raises(relayvm.InputError, match=message):
        make(executables["counter"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @main(%x: (int8, int8)) { %x.0 }", 'input "x" of model "m" is'),
        ("def @main(%x: int8) { (%x, (%x, %x)) }", 'output ".*" of model "m" is'),
        ("def @main(%x: Tensor[(2), int4]) { %x }", "is int4, but"),
    ],
)
def test_a_model_that_the_protocol_cannot_carry(text, message):
    with pytest.raises(relayvm.UnsupportedError, match=message):
        create_app({"m": vm.compile(relayvm.parse(text))})


def test_serving_imports_no_compiler(executables, tmp_path):
    executables["counter"].save(tmp_path / "m.rvm")
    script = """if True:
        import sys, relayvm.serve.server, relayvm.serve.ray
        relayvm.serve.create_app(sys.argv[1])
        print(*sys.modules)"""
    line = [sys.executable, "-c", script, tmp_path / "m.rvm"]
    loaded = set(subprocess.check_output(line, cwd=ROOT, text=True).split())
    assert "starlette" in loaded
    assert not loaded & {"llvmlite", "onnx", "ray", "relayvm.ir", "relayvm.compiler"}
