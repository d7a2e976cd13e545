"""Winograd convolution keeps each output within a plain sum's bound, on any data."""

from functools import cache
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import relayvm
from relayvm import vm
from relayvm.compiler.layout import winograd
from relayvm.ops.vm.winograd import channel_scales, inexact_tiles, pixel_magnitudes
from tests.compiler.test_windows import agree_on_images
from tests.compiler.witnesses import Witnesses, call, module_of, tensor

BOUND = 1e-5
CHANNELS, SIDE = 32, 22


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def convolved(images, filters):
    padded = np.pad(images.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, filters, optimize=True)


def convolution(filters):
    x = tensor("x", "n", filters.shape[1], "h", "w")
    return module_of([x], call("nn.conv2d", x, relayvm.const(filters), padding=1))


def assert_within_bound(machine, images, filters, bound=BOUND):
    got = machine.run(images).numpy()
    with np.errstate(invalid="ignore"):
        want, terms = convolved(images, filters), convolved(abs(images), abs(filters))
        is_finite = np.isfinite(want)
        assert (abs(got - want) <= bound * terms)[is_finite].all()
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])


@cache
def compiled(tile):
    filters = normal(40, CHANNELS, 3, 3, seed=1) / 20
    with mock.patch.object(winograd, "_MIN_LARGE_TILES", 0 if tile == 4 else np.inf):
        exe = vm.compile(convolution(filters))
    assert "winograd_input" in exe.bytecode
    return vm.VirtualMachine(exe), filters


def with_values(place, value):
    images = normal(2, CHANNELS, SIDE, SIDE)
    images[place] = value
    return images


IMAGES = {
    "normal": normal(2, CHANNELS, SIDE, SIDE),
    **{f"no-data {x}": with_values(np.s_[1, :, :, :9], x) for x in (-9999, 1e20, np.nan, 0)},
    "no-data in one channel": with_values(np.s_[:, 3, 11:], 1e9),
    "spikes": with_values(np.s_[:, 5, ::5, ::7], 1e7),
    "infinities": with_values(np.s_[0, 5, ::9, 2], [np.inf, -np.inf, np.inf]),
    "sparse": np.maximum(normal(2, CHANNELS, SIDE, SIDE) - 2, 0),
    "pixels of any scale": normal(1, CHANNELS, SIDE, SIDE) * 10 ** normal(SIDE, SIDE, seed=2),
    "near overflow": normal(1, CHANNELS, SIDE, SIDE) * 3e37,
    "tiny": with_values(np.s_[..., :9], 1e9) * 1e-30,
}


@pytest.mark.parametrize("tile", [4, 2])
@pytest.mark.parametrize("name", IMAGES)
def test_data_of_any_range(name, tile):
    machine, filters = compiled(tile)
    assert_within_bound(machine, IMAGES[name], filters)


def test_only_the_tiles_at_the_edge_of_no_data_are_direct():
    scales = channel_scales(compiled(4)[1].transpose(2, 3, 1, 0))
    x = tensor("x", 2, SIDE, SIDE, CHANNELS)
    magnitudes = pixel_magnitudes(x, scales.for_mass, scales.for_peak)
    mass, peak = (relayvm.TupleGetItem(magnitudes, n) for n in (0, 1))
    module = module_of([x], inexact_tiles(mass, peak, scales.taps, 4, (1, 1), (SIDE, SIDE)))
    expected = np.zeros((2, 6, 6), bool)
    expected[1, :, 2] = True
    found = Witnesses(module, [3]).agree(IMAGES["no-data -9999"].transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(found, expected)


def test_features_in_any_units():
    units = 10 ** (2 * normal(CHANNELS, 1, 1, seed=3))
    filters = normal(32, CHANNELS, 3, 3, seed=1) / units
    images = with_values(np.s_[:, units.argmin(), :, :9], 1e3) * units
    assert_within_bound(vm.VirtualMachine(vm.compile(convolution(filters))), images, filters)


@pytest.mark.parametrize("ignored", [np.s_[0, 0], np.s_[::2, :16], np.s_[0, :, :, 0]])
def test_large_values_that_a_filter_ignores(ignored):
    filters = normal(32, CHANNELS, 3, 3, seed=1)
    filters[ignored] = 0
    machine = vm.VirtualMachine(vm.compile(convolution(filters)))
    images = with_values(np.s_[..., :11], 1e3)
    assert_within_bound(machine, images, filters)
    images[:, 0] = 1e6
    assert_within_bound(machine, images, filters)


@pytest.mark.parametrize("light", [np.s_[:, :, 0], np.s_[..., 2], np.s_[0, :, 0], np.s_[..., 0, 0]])
def test_windows_whose_data_meets_only_light_taps(light):
    filters = normal(32, CHANNELS, 3, 3, seed=1)
    filters[light] *= 0.08
    exe = vm.compile(convolution(filters))
    is_lit = np.random.default_rng(0).random((60, 1, 12, 12)) < 0.6
    images = normal(60, CHANNELS, 12, 12)
    for mask in (is_lit, is_lit[..., :1], is_lit[:, :, :1]):
        assert_within_bound(vm.VirtualMachine(exe), images * mask, filters)


@pytest.mark.parametrize("pruned", [0.1, 0.5])
def test_pruned_filters(pruned):
    is_kept = np.random.default_rng(0).random((32, CHANNELS, 3, 3)) > pruned
    filters = normal(32, CHANNELS, 3, 3, seed=1) * is_kept
    machine = vm.VirtualMachine(vm.compile(convolution(filters)))
    for images in (with_values(np.s_[:, 3], 65535), np.maximum(IMAGES["normal"] - 1.6, 0)):
        assert_within_bound(machine, images, filters)


def test_one_pruned_filter():
    filters = normal(32, CHANNELS, 3, 3, seed=1)
    filters[0] = np.where(normal(CHANNELS, 3, 3) > 1.3, 0.06, 0)
    filters[0, :, 1, 1] = 0.06
    machine = vm.VirtualMachine(vm.compile(convolution(filters)))
    assert_within_bound(machine, (IMAGES["normal"] > 1.55) * np.float32(1.1), filters)


def test_small_integers_stay_exact():
    filters, images = np.rint(3 * normal(32, CHANNELS, 3, 3)), np.rint(9 * IMAGES["normal"])
    assert_within_bound(vm.VirtualMachine(vm.compile(convolution(filters))), images, filters, 0)


def near_the_largest(got, want):
    for field, expected in zip(got, want, strict=True):
        assert field.shape == expected.shape
        error = 2e-5 * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(field.numpy(), expected, rtol=0, atol=error)


@pytest.mark.parametrize(
    ("channels", "padding", "image"),
    [
        (33, 1, "hw"),
        pytest.param(32, (0, 2, 1, 0), "hw", marks=pytest.mark.full),
        pytest.param(264, 0, "hw", marks=pytest.mark.full),
        (264, 0, (3, 9)),
        pytest.param(32, 1, (3, 6), marks=pytest.mark.full),
    ],
)
def test_images_of_every_size_with_an_epilogue(channels, padding, image):
    x, filters = tensor("x", "n", channels, *image), relayvm.const(normal(channels, channels, 3, 3))
    spiked = call("where", call("abs", call("sum", x, [1], True)) < 1, x * 100, x)  # Some tiles.
    result = call("nn.conv2d", spiked, filters, padding=padding)
    residual = result + (x if padding == 1 else relayvm.const(normal(channels, 1, 1)))
    witnesses = Witnesses(module_of([x], residual, call("nn.relu", residual)), levels=[3])
    assert "winograd_input" in witnesses.optimised.bytecode
    agree_on_images(witnesses, compare=near_the_largest)
