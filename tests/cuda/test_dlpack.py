"""Tensors of other libraries and of C hosts."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

import relayvm
from relayvm import cuda, nd, vm
from relayvm.vm.arrays import on_gpu
from tests.cuda.c_host import CHost, dl_tensor, words_of
from tests.cuda.fixtures import Gpu
from tests.cuda.stand_in import counted
from tests.cuda.test_runtime import EXP, X, close

PINNED, IS_COPIED = 3, 2


class Producer:
    """Another library's tensor. `change` edits the 64-bit words of its DLTensor."""

    def __init__(self, array, change=lambda words: None):
        self.array, self.change = array, change
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream):
        self.stream, capsule = stream, self.array.__dlpack__()
        self.change(words_of(capsule, b"dltensor"))
        return capsule


def test_dlpack(emulated):
    machine, state = emulated.machine(EXP), emulated.driver.state
    producer = Producer(nd.array(X, cuda(0)))
    assert producer.__dlpack_device__() == (2, 0)
    work = counted(state, lambda: machine.run(producer))
    assert (work["uploaded_bytes"], work["downloads"], work["used"]) == (0, 0, 0)
    assert producer.stream > 2  # Ours, not one of the default streams.
    close(np.from_dlpack(machine.run(producer), device="cpu"), np.exp(X), rtol=1e-6)
    assert "dltensor_versioned" in repr(producer.array.__dlpack__(max_version=(1, 0), stream=7))
    # A consumer's own streams may still be using what it gives back.
    assert counted(state, lambda: vars(producer).clear())["context_waits"] == 1


def test_dlpack_tensors_that_are_misaligned_or_strided(emulated):
    def shift(words):
        ctypes.c_int64.from_address(words[3]).value, words[5] = 4, 4

    def spread(words):
        ctypes.c_int64.from_address(words[4]).value = 9

    machine = emulated.machine(EXP)
    got = machine.run(Producer(nd.array(X, cuda(0)), shift)).numpy()
    close(got.ravel(), np.exp(X.ravel()[1:33]), rtol=1e-6)
    with pytest.raises(relayvm.InputError, match="contiguous"):
        machine.run(Producer(nd.array(X, cuda(0)), spread))


@pytest.mark.gpu
def test_the_streams_of_pytorch_are_awaited_both_ways():
    import torch

    machine = Gpu(None).machine(EXP)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(6, 8, device="cuda")
        torch.cuda._sleep(200_000_000)  # Cycles, so that nothing is ready by chance.
        x += 1
        result = torch.from_dlpack(machine.run(x))
        torch.cuda._sleep(200_000_000)
        doubled = result * 2
        del result  # Its memory must not be used again before that product has read it.
        machine.run(np.zeros((6, 8), "float32"))
        close(doubled.cpu(), 2 * np.e, rtol=1e-6)
    misaligned = torch.arange(41.0, device="cuda")[1:].view(5, 8)
    close(machine.run(misaligned).numpy(), misaligned.exp().cpu(), rtol=1e-6)


def test_a_copy_is_flagged(gpu):
    def flags(array, **options):
        capsule = array.__dlpack__(max_version=(1, 0), **options)
        return words_of(capsule, b"dltensor_versioned")[3]

    own = nd.array(X, cuda(0))
    borrowed = on_gpu(Producer(own), "")
    assert flags(own) == flags(own, copy=False) == flags(nd.array(X)) == 0
    assert flags(own, copy=True) == flags(own, dl_device=(1, 0)) == flags(borrowed) == IS_COPIED
    assert flags(nd.array(X), copy=True) == IS_COPIED
    for array, device in [(borrowed, None), (own, (1, 0))]:
        with pytest.raises(BufferError, match="must be copied"):
            flags(array, dl_device=device, copy=False)


@pytest.mark.parametrize("device", [relayvm.cpu(), cuda(0)])
@pytest.mark.parametrize(("dtype", "minor"), [("bfloat16", 0), ("float8_e5m2", 1)])
def test_a_capsule_has_the_version_that_its_dtype_needs(gpu, device, dtype, minor):
    array = nd.array(X.astype(getattr(ml_dtypes, dtype)), device)
    capsule = array.__dlpack__(max_version=(1, 1))
    assert divmod(words_of(capsule, b"dltensor_versioned")[0], 2**32) == (minor, 1)


def test_pinned_memory_is_the_hosts(gpu):
    class Pinned(Producer):
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__(**options)
            words_of(capsule, b"dltensor_versioned")[5] = PINNED
            return capsule

    exe, result = gpu.compile(EXP), np.zeros_like(X)
    with CHost(exe) as host:
        assert host.run_into(dl_tensor(result, PINNED), dl_tensor(X, PINNED)) == ""
        assert "not in the host's memory" in host.run_into(dl_tensor(result), dl_tensor(X, 2))
    close(result, np.exp(X), rtol=1e-6)
    given, buffer = Pinned(X), Pinned(np.zeros_like(X))
    given.__dlpack_device__ = buffer.__dlpack_device__ = lambda: (PINNED, 0)
    vm.VirtualMachine(exe).run_into(buffer, given)
    assert np.array_equal(buffer.array, result)


@pytest.fixture
def two_gpus(emulated, monkeypatch):
    monkeypatch.setattr(emulated.driver.state, "devices", 2)
    return emulated


def test_a_second_gpu(two_gpus):
    exe = two_gpus.compile(EXP)
    first, second = (vm.VirtualMachine(exe, cuda(index)) for index in range(2))
    result = second.run(producer := Producer(nd.array(X, cuda(1))))
    assert result.__dlpack_device__() == (2, 1)
    close(first.run(result.copyto(cuda(0))).numpy(), np.exp(np.exp(X)), rtol=1e-5)
    with pytest.raises(relayvm.InputError, match=r"is on cuda\(1\)"):
        first.run(producer)


def test_pytorch_exports_from_a_gpu_that_is_not_its_current_one(two_gpus, monkeypatch):
    import torch

    from relayvm.integrations.torch import tensors

    current = [0]

    def exchange(index):
        current.append(index)
        return current.pop(0)

    class OnSecondGpu(torch.Tensor):
        device = torch.device("cuda:1")

        def __dlpack__(self, *, stream):
            torch.Tensor.__dlpack__(self)  # For its checks.
            return nd.array(X, cuda(1)).__dlpack__(stream=stream)

    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[0])
    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", exchange)
    monkeypatch.setattr(tensors, "_as_tensors", lambda result: result)
    given = torch.tensor(X).as_subclass(OnSecondGpu)
    result = tensors.Runner(two_gpus.compile(EXP))([given])
    assert (result.device, current) == (cuda(1), [0])
    close(result.numpy(), np.exp(X), rtol=1e-6)
