import shutil
import subprocess
import sys

import pytest

import relayvm
from relayvm import vm
from relayvm.serve.ray import deployment
from tests.serve.harness import ROOT

OWN_NETWORK = ["unshare", "--map-root-user", "--net"]


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.serve", None)
    with pytest.raises(relayvm.UnsupportedError, match=r"pip install 'relayvm\[ray\]'"):
        deployment(["model.rvm"])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mistakes_show_before_anything_is_deployed(executables):
    with pytest.raises(relayvm.InputError, match="pass its Executable"):
        deployment({"m": vm.VirtualMachine(executables["counter"])})
    with pytest.raises(relayvm.InputError, match="max_body_size"):
        deployment({"m": executables["counter"]}, max_body_size=0)


@pytest.mark.full
def test_service_continues_when_a_replica_is_killed(executables, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("keeping Ray on loopback needs a network namespace, from unshare")
    executables["encoder"].save(tmp_path / "encoder.rvm")
    line = [*OWN_NETWORK, sys.executable, "-m", "tests.serve.local_ray", tmp_path / "encoder.rvm"]
    output = subprocess.check_output(line, text=True, cwd=ROOT)
    print(output)
    assert "answered while a replica was replaced" in output
