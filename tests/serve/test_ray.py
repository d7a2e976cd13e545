import select
import subprocess
import sys
import time

import pytest

import relayvm
from relayvm import vm
from relayvm.serve.ray import deployment
from tests.end_to_end.models import assert_encoded, encoder_inputs
from tests.serve.harness import ROOT, Endpoint, json_request, triton_inputs


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.serve", None)
    with pytest.raises(relayvm.UnsupportedError, match=r"pip install 'relayvm\[ray\]'"):
        deployment(["model.rvm"])


@pytest.mark.full
def test_mistakes_show_before_anything_is_deployed(executables):
    with pytest.raises(relayvm.InputError, match="pass its Executable"):
        deployment({"m": vm.VirtualMachine(executables["counter"])})
    with pytest.raises(relayvm.InputError, match="max_body_size"):
        deployment({"m": executables["counter"]}, max_body_size=0)


@pytest.mark.full
def test_service_continues_when_a_replica_is_killed(executables, tmp_path):
    executables["encoder"].save(tmp_path / "encoder.rvm")
    line = [sys.executable, "-m", "tests.serve.local_ray", tmp_path / "encoder.rvm"]
    pipe = subprocess.PIPE
    with subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as cluster:
        server = Endpoint(int(cluster.stdout.readline()))

        def check_answers():
            with server.triton() as client:
                assert client.is_model_ready("encoder")
                for tokens in range(1, 9):
                    inputs = encoder_inputs(2, tokens)
                    result = client.infer("encoder", triton_inputs(inputs))
                    assert_encoded(result.as_numpy("pooled"), inputs)

        check_answers()
        assert 'lacks "inputs"' in server.infer("encoder", {}).error()

        print("kill", file=cluster.stdin, flush=True)
        statuses = []
        while not select.select([cluster.stdout], [], [], 0)[0]:
            statuses.append(server.infer("encoder", json_request(encoder_inputs())).status)
            time.sleep(0.02)
        assert cluster.stdout.readline() == "1\n"
        # One request at a time is sent, so only one can have been inside the replica as it died.
        assert statuses.count(200) >= max(len(statuses) - 1, 1), statuses
        check_answers()
    assert cluster.returncode == 0
