"""Complex tensors, which cross into and out of a program as pairs, and Fourier transforms."""

import numpy as np
import pytest

import relayvm
from tests.frontend.tensorflow.oracle import case, check, complex_case, each, normal, tf, traced

raw, signal = tf.raw_ops, tf.signal
Z = (normal(2, 4, 6) + 1j * normal(2, 4, 6)[::-1, ::-1]).astype("complex64")
X, WAVE = normal(2, 4, 6), normal(2, 50)
EDGES = np.complex64([0, 1, -4, 2j, -3j, -1 - 1j])
SCALE = tf.Variable(Z[0, 0])


def functions(z):
    parts = tf.math.real(z), tf.math.imag(z), tf.abs(z), tf.math.angle(z), tf.math.conj(z)
    return [parts, tf.sign(z), tf.sqrt(z), tf.square(z), tf.exp(z), -z, tf.ones_like(z)]


def arithmetic(z, x):
    w = tf.complex(x, x[0])
    sums = z + w, raw.Add(x=z, y=w), z - w, tf.add_n([z, w, z]), tf.stop_gradient(z * SCALE * 2j)
    quotients = z / w, raw.Div(x=z, y=w), tf.math.divide_no_nan(z, w - w[0]), tf.math.reciprocal(z)
    totals = tf.reduce_sum(z, 1), tf.reduce_mean(z), tf.cumsum(z, -1), z == z[0], z != z[1]
    casts = tf.cast(x, tf.complex128), tf.cast(z, tf.complex128), tf.cast(z, tf.float32)
    return [sums, quotients, totals, casts, z**w, tf.math.log(z)]


def products(z):
    flipped = tf.transpose(z, [0, 2, 1], conjugate=True)
    square = tf.matmul(z[0], z[1], transpose_b=True), tf.matmul(z, z, adjoint_a=True)
    return [square, tf.einsum("bij,bjk->ik", z, flipped)]


def arrangements(z, x):
    shapes = tf.shape(z), tf.size(z), raw.Rank(input=z), tf.ensure_shape(z, [None, 4, 6])
    same = tf.reshape(z, [-1]), tf.squeeze(tf.expand_dims(z, -1), -1), tf.transpose(z)
    more = tf.broadcast_to(z, [3, 2, 4, 6]), tf.tile(z, [1, 2, 1]), tf.fill([2], z[0, 0, 0])
    joined = tf.concat([z, z], -1), tf.stack([z, z], -1), tf.reverse(z, [-1]), tf.roll(z, 2, -1)
    cut = (
        tf.split(z, 2, -1),
        tf.split(z, [1, 5], -1),
        tf.unstack(z, 2),
        tf.slice(z, [0] * 3, [1] * 3),
    )
    widths = [[0, 0], [1, 0], [2, 1]]
    padded = tf.pad(z, widths), tf.pad(z, widths, "REFLECT"), tf.pad(z, widths, constant_values=2j)
    chosen = tf.where(x > 0, z, 1j), raw.Select(condition=x > 0, x=z, y=tf.zeros_like(z))
    read = tf.gather(z, [2, 0], axis=-1), tf.gather_nd(z, [[1, 2]])
    return [shapes, same, more, joined, cut, padded, chosen, read]


def complex_transforms(z):
    kinds = signal.fft, signal.ifft, signal.fft2d, signal.ifft2d, signal.fft3d, signal.ifft3d
    return [kind(z) for kind in kinds]


def real_transforms(x):
    spectra = signal.rfft(x, [5]), signal.rfft2d(x, [3, 8]), signal.rfft3d(x)
    inverses = signal.irfft(spectra[0], [7]), signal.irfft2d(spectra[1]), signal.irfft3d(spectra[2])
    return spectra, inverses


def spectrogram(x):
    spectra = signal.stft(x, 12, 5, pad_end=True)
    return tf.abs(spectra), signal.inverse_stft(spectra, 12, 5), signal.dct(x, norm="ortho")


def audio(samples, rate):
    power = raw.AudioSpectrogram(input=samples, window_size=48, stride=20, magnitude_squared=True)
    settings = {"filterbank_channel_count": 7, "dct_coefficient_count": 5}
    cepstra = raw.Mfcc(spectrogram=power, sample_rate=rate, **settings)
    return power, cepstra, raw.AudioSpectrogram(input=samples, window_size=8, stride=3)


CASES = [
    complex_case("RFFT IRFFT", spectrogram, WAVE),
    complex_case(
        "Real Imag ComplexAbs Angle Conj Sqrt Square Exp Neg OnesLike Identity", functions, Z
    ),
    complex_case("Sqrt", lambda z: (tf.sign(z), tf.sqrt(z), tf.abs(z)), EDGES),
    complex_case(
        "Complex Add AddV2 Sub AddN Mul Const ReadVariableOp StopGradient RealDiv Div DivNoNan "
        "Reciprocal Sum Mean Cumsum Equal NotEqual Cast Pow Log",
        *(arithmetic, Z, X),
    ),
    complex_case("ConjugateTranspose MatMul BatchMatMulV2 Einsum StridedSlice", products, Z),
    complex_case(
        "Shape Size Rank EnsureShape Reshape Squeeze ExpandDims Transpose BroadcastTo Tile Fill "
        "ConcatV2 Pack ReverseV2 Roll Split SplitV Unpack Slice Pad MirrorPad PadV2 SelectV2 "
        "Select ZerosLike GatherV2 GatherNd",
        *(arrangements, Z, X),
    ),
    complex_case("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", complex_transforms, Z.astype("complex128")),
    complex_case("RFFT2D RFFT3D IRFFT2D IRFFT3D", real_transforms, X),
    case("AudioSpectrogram Mfcc", audio, normal(130, 2), np.int32(16000)),
]


@pytest.mark.sample(1)
@each(CASES)
def test_complex_numbers(case):
    case.check()


@pytest.mark.full
def test_one_import_serves_every_length():
    check(spectrogram, [WAVE], [normal(1, 7)], [normal(3, 32)])
    feeds = [(130, 16000), (48, 8000), (47, 44100), (200, 11025)]
    check(audio, *([normal(length, 1), np.int32(rate)] for length, rate in feeds))


@pytest.mark.full
def test_loops_and_branches_carry_complex_tensors():
    def turned(z, count):
        _, z = tf.while_loop(lambda i, z: i < count, lambda i, z: (i + 1, z * 1j + 1), (0, z))
        return tf.cond(count > 1, lambda: tf.math.conj(z), lambda: z)

    check(turned, [Z, np.int32(3)], [Z, np.int32(0)])


def test_an_operator_with_only_a_real_form_is_named():
    with pytest.raises(relayvm.UnsupportedError, match="Tanh on complex numbers"):
        relayvm.import_model(traced(tf.tanh, [Z], dynamic=False))
