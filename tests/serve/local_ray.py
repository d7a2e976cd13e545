"""Serves a file on a private Ray, on loopback, until standard input closes.

Its first line of output is the port. For each line of input it kills a replica, waits for the
replacement, and prints how many of the replicas that then run are new.
"""

import os
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.serve.harness import wait_until


def keep_ray_on_loopback(home):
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def serve_file(path, home):
    import ray
    from ray import serve

    from relayvm.serve.ray import deployment

    def replicas():
        actors = ray.util.list_named_actors(all_namespaces=True)
        return {actor["name"] for actor in actors if actor["name"].startswith("SERVE_REPLICA")}

    def running():
        [status] = serve.status().applications["default"].deployments.values()
        return status.replica_states.get("RUNNING")

    try:
        ray.init(
            address="local",
            num_cpus=2,
            resources={"TPU": 0},  # Where Ray finds one, it asks a metadata service about it.
            object_store_memory=100 << 20,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=home,
        )
        port = free_port()
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        options = {"health_check_period_s": 1}
        application = deployment([path], num_replicas=2, ray_options=options)
        os.remove(path)  # Replicas must not need it.
        serve.run(application)
        print(port, flush=True)
        for _ in sys.stdin:
            before = replicas()
            ray.kill(ray.get_actor(min(before), namespace="serve"))
            wait_until(lambda old=before: replicas() - old and running() == 2, seconds=180)
            print(len(replicas() - before), flush=True)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    # A socket's path must be short, which one under pytest's folder is not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        keep_ray_on_loopback(folder)
        serve_file(sys.argv[1], folder)
