import gc
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import relayvm
from relayvm import vm
from relayvm.serve.ray import deployment
from tests.serve.harness import ROOT, count_request, serving

OWN_NETWORK = ["unshare", "--map-root-user", "--net"]


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.serve", None)
    with pytest.raises(relayvm.UnsupportedError, match='its extra "ray"'):
        deployment(["model.rvm"])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mistakes_show_before_anything_is_deployed(executables):
    with pytest.raises(relayvm.InputError, match="pass its Executable"):
        deployment({"m": vm.VirtualMachine(executables["counter"])})
    with pytest.raises(relayvm.InputError, match="max_body_size"):
        deployment({"m": executables["counter"]}, max_body_size=0)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("mapped", [False, True])
def test_a_replica_maps_the_file_only_on_request(executables, tmp_path, monkeypatch, mapped):
    from ray import cloudpickle, serve

    sent, ingress = [], serve.ingress
    monkeypatch.setattr(serve, "ingress", lambda build: sent.append(build) or ingress(build))
    monkeypatch.chdir(tmp_path)
    executables["counter"].save("counter.rvm")
    deployment(["counter.rvm"], mapped=mapped)
    monkeypatch.chdir(ROOT)
    gc.collect()
    with serving(cloudpickle.loads(cloudpickle.dumps(sent[0]))()) as server:
        assert server.infer("counter", count_request(4)).data() == {"total": [16, 26]}
        assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == mapped


@pytest.mark.full
def test_service_continues_when_a_replica_is_killed(executables, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("keeping Ray on loopback needs a network namespace, from unshare")
    executables["encoder"].save(tmp_path / "encoder.rvm")
    line = [*OWN_NETWORK, sys.executable, "-m", "tests.serve.local_ray", tmp_path / "encoder.rvm"]
    output = subprocess.check_output(line, text=True, cwd=ROOT)
    print(output)
    assert "answered while a replica was replaced" in output
