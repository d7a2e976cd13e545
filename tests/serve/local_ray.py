"""Serves the encoder on a Ray of its own, kills a replica, and checks that service continues.

It must run in a new network namespace, where there is only loopback: each of Ray's replicas listens
on every interface, and no setting stops that.
"""

import fcntl
import os
import socket
import struct
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.end_to_end.models import assert_encoded, encoder_inputs
from tests.serve.harness import Endpoint, json_request, triton_inputs, wait_until

PORT = 8000
# From linux/sockios.h and linux/if.h.
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
IFREQ = struct.Struct("16sH22x")


def start_loopback():
    with socket.socket() as handle:
        name, flags = IFREQ.unpack(fcntl.ioctl(handle, SIOCGIFFLAGS, IFREQ.pack(b"lo", 0)))
        assert not flags & IFF_UP, "this network namespace is not a new one"
        fcntl.ioctl(handle, SIOCSIFFLAGS, IFREQ.pack(name, flags | IFF_UP))


def stop_rays_probes(home):
    """Ray reads these as it is imported, and its processes inherit them."""
    os.environ |= {
        "HOME": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        # On every system, this makes the node's address 127.0.0.1. Ray would otherwise find one
        # by opening a socket towards a public name server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # Even with its dashboard and statistics off, Ray asks the clouds' metadata services where it
    # runs, unless this file describes the cluster.
    description = Path(home, "ray_bootstrap_config.yaml")
    description.write_text("provider: {type: local}\n")

    from ray._common.usage import usage_lib
    from ray._private import ray_constants

    # If another release of Ray ignores these settings, stop before it starts.
    assert not ray_constants.ENABLE_RAY_CLUSTER
    with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests") as probe:
        usage_lib.get_cluster_config_to_report(str(description))
    assert not probe.called


def start_ray(home):
    import ray
    from ray import serve

    ray.init(
        address="local",
        num_cpus=2,
        resources={"TPU": 0},  # Where Ray finds one, it asks a metadata service about it.
        object_store_memory=100 << 20,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=home,
    )
    serve.start(http_options={"host": "127.0.0.1", "port": PORT})


def check_answers(server):
    with server.triton() as client:
        assert client.is_model_ready("encoder")
        for tokens in range(1, 9):
            inputs = encoder_inputs(2, tokens)
            result = client.infer("encoder", triton_inputs(inputs))
            assert_encoded(result.as_numpy("pooled"), inputs)
    assert 'lacks "inputs"' in server.infer("encoder", {}).error()


def check_recovery(path):
    import ray
    from ray import serve

    from relayvm.serve.ray import deployment

    def replicas():
        actors = ray.util.list_named_actors(all_namespaces=True)
        return {actor["name"] for actor in actors if actor["name"].startswith("SERVE_REPLICA")}

    def ask_and_see_if_replaced():
        statuses.append(server.infer("encoder", json_request(encoder_inputs())).status)
        [status] = serve.status().applications["default"].deployments.values()
        return replicas() - before and status.replica_states.get("RUNNING") == 2

    application = deployment([path], num_replicas=2, ray_options={"health_check_period_s": 1})
    os.remove(path)  # Replicas must not need it.
    serve.run(application)
    server, before, statuses = Endpoint(PORT), replicas(), []
    check_answers(server)

    ray.kill(ray.get_actor(min(before), namespace="serve"))
    wait_until(ask_and_see_if_replaced, seconds=180, pause=0.1)
    # One request is sent at a time, so only one can have been inside the replica as it died.
    assert statuses.count(200) >= max(len(statuses) - 1, 1), statuses
    assert (len(before), len(replicas() - before)) == (2, 1)
    check_answers(server)
    print(f"{statuses.count(200)} of {len(statuses)} answered while a replica was replaced")


def main(path):
    start_loopback()
    # A socket's path must be short, which one under pytest's folder is not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        stop_rays_probes(home)
        import ray

        try:
            start_ray(home)
            check_recovery(path)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
