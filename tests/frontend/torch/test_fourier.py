import numpy as np
import pytest

import relayvm
from tests.frontend.torch.oracle import (
    Wrapped,
    case,
    check,
    complex_case,
    each,
    normal,
    runners,
    torch,
)

fft = torch.fft
X = normal(3, 10)
Z = torch.view_as_complex(normal(3, 10, 2))


def of_real(x):
    return [fft.rfft(x), fft.fft(x, 8, norm="ortho"), fft.ihfft(x, dim=0), fft.rfft2(x, (4, 7))]


def of_complex(z):
    return [fft.fft(z, dim=0), fft.ifft(z, 16), fft.ifftn(z, norm="forward"), fft.fftshift(z)]


def to_real(z):
    return [fft.irfft(z), fft.irfft(z, 7, norm="ortho"), fft.irfft2(z, (3, 23)), fft.hfft(z)]


def spectrogram(x):
    spectra = torch.stft(x, 12, 5, 8, torch.hann_window(8), return_complex=True)
    return spectra.abs() ** 2, torch.stft(
        x[0], 8, None, 8, torch.ones(8), False, return_complex=False
    )


def resynthesis(z):
    window = torch.hamming_window(12)
    return [
        torch.istft(z, 16, 4, 12, window),
        torch.istft(z[0], 16, 3, center=False, normalized=True, length=20),
        torch.istft(z, 9, 2, onesided=False, return_complex=True, length=30),
    ]


def windows(x):
    n, aten = x.shape[0], torch.ops.aten
    kinds = torch.bartlett_window, torch.blackman_window, torch.hamming_window
    shaped = aten.hamming_window(6, True, 0.6), aten.hamming_window(6, False, 0.6, 0.3)
    steps = fft.fftfreq(6), fft.fftfreq(5, 0.1), fft.rfftfreq(7, 2.0)
    return [x * n, [[kind(7), kind(6, False), kind(1)] for kind in kinds], shaped, steps]


CASES = [
    complex_case("_fft_r2c", spectrogram, normal(2, 40)),
    complex_case("_fft_r2c", of_real, X),
    complex_case("_fft_c2c", of_complex, Z),
    complex_case("_fft_c2c", of_complex, Z.cdouble()),
    complex_case("_fft_c2r", to_real, Z),
    complex_case("istft", resynthesis, torch.view_as_complex(normal(2, 9, 6, 2))),
    case(
        "bartlett_window bartlett_window.periodic blackman_window blackman_window.periodic "
        "hamming_window hamming_window.periodic hamming_window.periodic_alpha "
        "hamming_window.periodic_alpha_beta fft_fftfreq fft_rfftfreq",
        *(windows, X),
    ),
]


@pytest.mark.sample(1)
@each(CASES)
def test_transforms(case):
    case.check()


@pytest.mark.full
def test_one_import_serves_every_length():
    def filtered(x):
        return fft.irfft(fft.rfft(x) * 2j, x.shape[-1]), fft.fft2(x).real

    check(filtered, *([normal(*shape)] for shape in [(3, 10), (2, 7), (5, 16), (1, 3), (4, 4)]))
    check(spectrogram, [normal(2, 40)], [normal(1, 17)], [normal(3, 101)])


@pytest.mark.sample(2)
@pytest.mark.parametrize("length", [1, 6, 49, 400, 512, 1215, 2500])
def test_rows_side_by_side_keep_their_digits_and_their_nans(length):
    module = relayvm.frontend.from_pytorch(
        Wrapped(fft.fft), [normal(3, length).double()], {"inputs": ({0: torch.export.Dim.AUTO},)}
    )
    _, run = runners(module)
    for rows in (1, 7, 8, 16, 37):
        x = normal(rows, length, dtype="float64")
        x[5::9, 0] = torch.nan
        (pairs,) = run(x)
        np.testing.assert_allclose(pairs @ [1, 1j], np.fft.fft(x.numpy()), 0, 1e-12 * length)
