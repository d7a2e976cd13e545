"""Keras's layers, each imported once and run at two sets of sizes.

In a shape, "n" is a size that the model leaves unknown, as it does the batch.
"""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.compiler.witnesses import launches
from tests.frontend.tensorflow.oracle import assert_same, normal, outputs, tf

keras = pytest.importorskip("keras")
L = keras.layers

ROWS, SEQUENCES, IMAGES, VOLUMES = (4,), ("n", 4), ("n", "n", 4), ("n", 5, "n", 2)
COLOURS = ("n", "n", 3)
BY_RANK = {1: SEQUENCES, 2: IMAGES, 3: VOLUMES}
LAYERS = []


def layer(name, *shapes, label="", use=None, dtype="float32", **settings):
    """`use(layer, *inputs)` calls the layer, if that takes more than passing it the inputs."""

    def build(*inputs):
        made = getattr(L, name)(**settings)
        if use:
            return use(made, *inputs)
        return made(inputs[0] if len(inputs) == 1 else list(inputs))

    LAYERS.append(pytest.param(build, shapes, dtype, id=f"{name}-{label}" if label else name))


def model(label, build, *shapes, dtype="float32"):
    LAYERS.append(pytest.param(build, shapes, dtype, id=label))


layer("Dense", SEQUENCES, units=5, activation="relu")
layer("EinsumDense", SEQUENCES, equation="abc,cde->abde", output_shape=(None, 2, 3), bias_axes="de")
layer("TernaryDense", ROWS, units=5)
layer("Embedding", ("n",), dtype="int32", input_dim=5, output_dim=3)
layer(
    "ReversibleEmbedding", SEQUENCES, use=lambda f, x: f(x, reverse=True), input_dim=5, output_dim=4
)
layer("Lambda", ROWS, function=lambda x: x * x)
layer("Masking", SEQUENCES)
for name in ["ELU", "LeakyReLU", "Softmax", "Identity", "ActivityRegularization"]:
    layer(name, SEQUENCES)
layer("ReLU", SEQUENCES, max_value=1.5, negative_slope=0.1, threshold=0.2)
layer("PReLU", IMAGES, shared_axes=[1, 2])
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh
    leaky_relu log_sigmoid log_softmax mish relu6 selu sigmoid silu soft_shrink softmax softplus
    softsign sparse_plus sparse_sigmoid sparsemax squareplus tanh tanh_shrink"""
model("Activation", lambda x: [L.Activation(name)(x) for name in ACTIVATIONS.split()], ROWS)

for rank, shape in BY_RANK.items():
    layer(f"Conv{rank}D", shape, filters=3, kernel_size=3, strides=2, padding="same")
    layer(f"Conv{rank}D", shape, label="dilated", filters=3, kernel_size=2, dilation_rate=2)
    layer(f"Conv{rank}D", shape, label="grouped", filters=4, kernel_size=2, groups=2)
    layer(f"Conv{rank}DTranspose", shape, filters=3, kernel_size=3, strides=2, padding="same")
    layer(f"Conv{rank}DTranspose", shape, label="valid", filters=3, kernel_size=2, strides=3)
    layer(f"ConvLSTM{rank}D", ("n", *[4] * rank, 2), filters=2, kernel_size=2, padding="same")
    for kind in ("Max", "Average"):
        layer(f"{kind}Pooling{rank}D", shape, pool_size=3, strides=2, padding="same")
        layer(f"Global{kind}Pooling{rank}D", shape)
        layer(f"Adaptive{kind}Pooling{rank}D", (*[5] * rank, 2), output_size=3)
    layer(f"Cropping{rank}D", shape, cropping=1)
    layer(f"ZeroPadding{rank}D", shape, padding=2)
    layer(f"UpSampling{rank}D", shape)
    layer(f"SpatialDropout{rank}D", shape, rate=0.5)
for rank in (1, 2):
    shape = BY_RANK[rank]
    layer(
        f"DepthwiseConv{rank}D", shape, kernel_size=3, strides=2, padding="same", depth_multiplier=2
    )
    layer(f"DepthwiseConv{rank}D", shape, label="dilated", kernel_size=2, dilation_rate=3)
    layer(f"SeparableConv{rank}D", shape, filters=3, kernel_size=3, padding="same")
layer(
    "Conv1D", SEQUENCES, label="causal", filters=3, kernel_size=3, dilation_rate=4, padding="causal"
)
layer("MaxPooling2D", (3, "n", "n"), label="channels-first", data_format="channels_first")
for method in ("bilinear", "bicubic", "lanczos3"):
    layer("UpSampling2D", IMAGES, label=method, interpolation=method)

for name in ["Batch", "Layer", "RMS", "Unit"]:
    layer(f"{name}Normalization", IMAGES)
layer("LayerNormalization", ("n", 3, 4), label="two-axes", axis=[2, 3])
layer("GroupNormalization", IMAGES, groups=2)
model("SpectralNormalization", lambda x: L.SpectralNormalization(L.Dense(3))(x), ROWS)
for name in ["Dropout", "AlphaDropout", "GaussianDropout"]:
    layer(name, ROWS, rate=0.5)
layer("GaussianNoise", ROWS, stddev=1.0)

for name in ["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"]:
    layer(name, SEQUENCES, SEQUENCES)
layer("Dot", SEQUENCES, SEQUENCES, axes=2, normalize=True)
layer("Flatten", IMAGES)
layer("Reshape", SEQUENCES, target_shape=(-1, 2))
layer("Permute", IMAGES, dims=(3, 1, 2))
layer("RepeatVector", ROWS, n=3)


def causally(attend, x, y):
    return attend(x, y, use_causal_mask=True)


layer("Attention", SEQUENCES, SEQUENCES, use_scale=True)
layer("AdditiveAttention", SEQUENCES, SEQUENCES)
layer("MultiHeadAttention", SEQUENCES, SEQUENCES, use=causally, num_heads=2, key_dim=3)
GROUPS = {"head_dim": 3, "num_query_heads": 4, "num_key_value_heads": 2}
layer("GroupQueryAttention", SEQUENCES, SEQUENCES, use=causally, **GROUPS)

for name in ["SimpleRNN", "GRU", "LSTM"]:
    layer(name, SEQUENCES, units=3, return_sequences=True, return_state=True)
    layer(name, SEQUENCES, label="backwards", units=3, go_backwards=True)
layer("GRU", SEQUENCES, label="reset-before", units=3, reset_after=False)
layer("LSTM", (3, 4), label="unrolled", units=3, unroll=True)
model("RNN", lambda x: L.RNN([L.LSTMCell(3), L.GRUCell(2), L.SimpleRNNCell(2)])(x), SEQUENCES)
# With an unknown length, Keras traces a loop over the batch size instead.
model("TimeDistributed", lambda x: L.TimeDistributed(L.Dense(3))(x), (3, "n", 4))


def masked(make):
    return lambda tokens: make()(L.Embedding(5, 4, mask_zero=True)(tokens))


for name, make in {
    "Bidirectional": lambda: L.Bidirectional(L.LSTM(3, return_sequences=True)),
    "GRU": lambda: L.GRU(3),
    "GlobalAveragePooling1D": L.GlobalAveragePooling1D,
    "MultiHeadAttention": lambda: lambda x: L.MultiHeadAttention(2, 3)(x, x),
}.items():
    model(f"{name}-masked", masked(make), ("n",), dtype="int32")

layer("Rescaling", IMAGES, scale=0.5, offset=1.0)
layer("Normalization", IMAGES, mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])
layer("Resizing", IMAGES, height=5, width=9)
layer("Resizing", (6, 7, 2), label="cropped", height=5, width=9, crop_to_aspect_ratio=True)
layer("CenterCrop", (6, 7, 2), height=3, width=4)
layer("Discretization", ROWS, bin_boundaries=[-1.0, 0.0, 0.5])
for mode in ("one_hot", "multi_hot", "count"):
    layer("CategoryEncoding", (6,), label=mode, dtype="int32", num_tokens=5, output_mode=mode)
layer("AutoContrast", COLOURS)
layer("STFTSpectrogram", ("n", 1), frame_length=4, frame_step=2, fft_length=4)
layer("MelSpectrogram", (200,), fft_length=64, sequence_stride=16, num_mel_bins=8)


def augmented(x):
    """At inference each of these passes its images on."""
    steps = [L.RandomFlip(), L.RandomRotation(0.1), L.RandomZoom(0.1), L.RandomContrast(0.1)]
    return L.Pipeline([*steps, L.RandomBrightness(0.1), L.RandomTranslation(0.1, 0.1)])(x)


model("Pipeline", augmented, COLOURS)


def feed(shapes, dtype, batch, length):
    def one(shape, seed):
        sizes = [length + axis if size == "n" else size for axis, size in enumerate(shape)]
        values = normal(2, batch, *sizes)[seed]
        return values if dtype == "float32" else (np.abs(values * 3) % 5).astype(dtype)

    return [one(shape, seed) for seed, shape in enumerate(shapes)]


def shaken(weights):
    """Keras starts biases and statistics at values that would hide a mistake."""
    for weight in weights:
        if weight.trainable or weight.name.startswith("moving"):
            noise = np.abs(normal(*weight.shape)) * 0.2
            weight.assign(weight + noise)


@pytest.mark.sample(6)
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize(("build", "shapes", "dtype"), LAYERS)
def test_a_layer_agrees_with_keras(build, shapes, dtype):
    keras.utils.set_random_seed(0)
    inputs = [keras.Input([None if n == "n" else n for n in s], dtype=dtype) for s in shapes]
    whole = keras.Model(inputs if len(inputs) > 1 else inputs[0], build(*inputs))
    shaken(whole.weights)
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(whole)), threads=1)
    for batch, length in [(2, 7), (1, 4)]:
        given = feed(shapes, dtype, batch, length)
        want = tf.nest.flatten(whole(given if len(given) > 1 else given[0], training=False))
        assert_same(outputs(machine.run(*given)), [np.asarray(x) for x in want])


@pytest.mark.parametrize(
    "make",
    [
        lambda: [L.LayerNormalization()],
        lambda: [L.ZeroPadding2D(), L.DepthwiseConv2D(3, 2), L.BatchNormalization(), L.ReLU()],
        lambda: [L.DepthwiseConv2D(3, padding="same", dilation_rate=2)],
    ],
    ids=["layer-norm", "padded", "dilated"],
)
def test_what_keras_spells_out_is_one_kernel(make):
    whole = keras.Sequential([keras.Input((None, None, 16)), *make()])
    assert launches(vm.compile(relayvm.import_model(whole))) == 1
