"""Small models that are large enough to be narrowed, each with its meaning in float64."""

import numpy as np

import relayvm
from relayvm import vm

# Each format, with the relative error that a few layers of normal weights stay within.
FORMATS = {
    "16": ({"precision": 16}, 1e-3),
    "8": ({"precision": 8}, 2e-2),
    "8, 4": ({"precision": 8, "weight_bits": 4}, 0.17),
    "32, 8": ({"weight_bits": 8}, 1.2e-2),
    "32, 4": ({"weight_bits": 4}, 0.17),
    "16, 4": ({"precision": 16, "weight_bits": 4}, 0.17),
}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)


def module(text, **constants):
    """`constants` replace the parameters of `main` that have their names."""
    mod = relayvm.parse(text)
    mod["main"] = relayvm.build_module.bind_params_by_name(mod["main"], constants)
    return mod


def program(body, constants, result="", **types):
    types |= {name: f"{x.shape}, {x.dtype.name}" for name, x in constants.items()}
    parameters = ", ".join(f"%{name}: Tensor[{type_}]" for name, type_ in types.items())
    return module(f"def @main({parameters}) {result} {{ {body} }}", **constants)


A, B, X = weights(192, 128), weights(128, 192), normal(40, 128)
TWO_LAYERS = "nn.dense(nn.relu(nn.dense(%x, %a)), %b)"


def two_layers(body=TWO_LAYERS):
    return program(body, {"a": A, "b": B}, x="(n, 128), float32")


def two_layers_of(x):
    return np.maximum(x.astype(float) @ A.T, 0) @ B.T


ATTENTION = """%0 = nn.softmax(nn.batch_matmul(%q, %k, transpose_b=True) * 0.2f + %mask);
    nn.batch_matmul(%0, %v, transpose_b=False)"""


def attention():
    keys = "(2, m, 32), float32"
    return program(ATTENTION, {}, q="(2, n, 32), float32", k=keys, v=keys, mask="(m), float32")


def attention_case(queries, keys):
    q, k, v = (normal(2, n, 32, seed=seed) for seed, n in enumerate([queries, keys, keys]))
    mask = np.where(np.arange(keys) % 7 == 3, -np.inf, 0).astype("float32")
    scores = np.exp(q.astype(float) @ k.swapaxes(1, 2) * 0.2 + mask)
    return (q, k, v, mask), scores / scores.sum(-1, keepdims=True) @ v


def convolution_case(window):
    filters, image = weights(128, 128, window, window), normal(1, 128, 7, 6)
    body = f"nn.conv2d(%x, %w, padding={[window // 2] * 2})"
    mod = program(body, {"w": filters}, x="(1, 128, h, 6), float32")
    padded = np.pad(image.astype(float), [(0, 0)] * 2 + [(window // 2,) * 2] * 2)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (window,) * 2, (2, 3))
    return mod, image, np.einsum("nchwij,ocij->nohw", patches, filters), filters.nbytes


def error(found, wanted):
    return np.linalg.norm(np.asarray(found).astype(float) - wanted) / np.linalg.norm(wanted)


def run(exe, *inputs):
    return vm.VirtualMachine(exe).run(*inputs)


def formats(exe, *inputs):
    return {kernel.format for kernel in vm.VirtualMachine(exe).profile(*inputs).kernels}


def bits(exe):
    return [(layer["precision"], layer["weight_bits"]) for layer in exe.stats["layers"]]
