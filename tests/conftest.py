"""Keeps the everyday run short.

    @pytest.mark.sample(50)   runs 50 of a parametrised test's cases, chosen by --sample-seed
    @pytest.mark.full         is left out, as it is slow or needs the network
    @pytest.mark.gpu          needs a real GPU, and is left out without --gpu

With --full, everything runs.
"""

import gc
import hashlib
import os
import signal
from collections import defaultdict

import pytest

# Libraries read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Each core has a worker already, and the idle threads of NumPy and PyTorch would spin on them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

from tests.cuda.fixtures import emulated, gpu, stand_in  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test uses the developer's own cache of compiled models."""
    os.environ["RELAYVM_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("RELAYVM_CACHE_MB", None)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The collector would spend a fifth of a run on what the frameworks and earlier tests keep."""
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every test, not a sample")
    parser.addoption("--gpu", action="store_true", help="use the real GPU, not the stand-in")
    parser.addoption("--sample-seed", type=int, default=0, help="choose another sample")


def pytest_configure(config):
    # A shell's background jobs ignore Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(100_000)  # The default of 700 suits programs that build no graphs.
    config.addinivalue_line("markers", "sample(count): without --full, run only so many cases")
    config.addinivalue_line("markers", "full: run only with --full")
    config.addinivalue_line("markers", "gpu: run only with --gpu, on real hardware")


# Last, so that a sample is drawn from what -k has left.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("gpu"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    if config.getoption("full"):
        return
    left_out = {item for item in items if item.get_closest_marker("full")}
    suites = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sample"):
            suites[item.parent, item.originalname, marker.args[0]].append(item)

    # Ranking by a hash gives every worker the same sample, which a new case barely changes.
    def rank(item):
        return hashlib.sha256(f"{config.getoption('sample_seed')} {item.name}".encode()).digest()

    for (_, _, count), cases in suites.items():
        left_out.update(sorted(cases, key=rank)[count:])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
