"""TensorFlow models with seeded weights, and inputs of three shapes for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from benchmarks.corpus.data import matrix, noise

Feed = Sequence[np.ndarray[Any, Any]]
layers, v1 = keras.layers, tf.compat.v1


class Model(NamedTuple):
    source: Any  # For `import_model`.
    function: Callable[..., Any]  # For `tf.function`.
    specs: Sequence[Any]
    feeds: Sequence[Feed]  # The first is the one to time.


def _of_keras(model: Any, feeds: Sequence[Feed]) -> Model:
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
    return Model(model, lambda x: model(x, training=False), specs, feeds)


def _classifier(name: str) -> Model:
    keras.utils.set_random_seed(0)
    build = getattr(keras.applications, name)
    # Keras adds its own top only for a fixed image size.
    base = build(weights=None, input_shape=(None, None, 3), include_top=False, pooling="avg")
    model = keras.Model(base.input, layers.Dense(1000)(base.output))
    # Random weights and default statistics let the activations die out, so measure real ones.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, layers.Dropout):
            layer.rate = 0.0
    images = [
        [noise(1, (*shape, 3), 50) + 128] for shape in [(1, 224, 224), (3, 97, 64), (2, 65, 130)]
    ]
    model(noise(0, (8, 96, 96, 3), 50) + 128, training=True)
    return _of_keras(model, images)


def _tokens(*shapes: tuple[int, int]) -> list[Feed]:
    """Each row after the first ends in more padding."""
    feeds: list[Feed] = []
    for rows, length in shapes:
        ids = np.random.default_rng(length).integers(1, 1000, (rows, length), np.int32)
        ids[np.arange(length) >= length - 2 * np.arange(rows)[:, None]] = 0
        feeds.append([ids])
    return feeds


def _recurrent(layer: Callable[[], Any]) -> Model:
    keras.utils.set_random_seed(0)
    ids = keras.Input([None], dtype="int32", name="ids")
    embedding = layers.Embedding(1000, 64, "he_normal", mask_zero=True)
    model = keras.Model(ids, layers.Dense(10)(layer()(embedding(ids))))
    return _of_keras(model, _tokens((1, 100), (4, 9), (2, 33)))


def _transformer() -> Model:
    keras.utils.set_random_seed(0)
    ids = keras.Input([None], dtype="int32", name="ids")
    x = layers.Embedding(1000, 256, "he_normal")(ids)
    is_token = keras.ops.expand_dims(keras.ops.not_equal(ids, 0), 1)
    for _ in range(4):
        attended = layers.MultiHeadAttention(4, 64)(x, x, attention_mask=is_token)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    return _of_keras(keras.Model(ids, x), _tokens((1, 128), (4, 9), (2, 33)))


def _decoder() -> Model:
    table, gates, output = map(
        tf.Variable, (noise(1, (500, 64)), matrix(2, 192, 256), matrix(3, 128, 500))
    )

    def decode(state: Any, limit: Any) -> Any:
        def step(count: Any, token: Any, h: Any, tokens: Any, scores: Any) -> Any:
            update, new = tf.split(tf.concat([tf.gather(table, token), h], 1) @ gates, 2, axis=1)
            h += tf.sigmoid(update) * (tf.tanh(new) - h)
            logits = h @ output
            token = tf.argmax(logits, 1, tf.int32)
            best = tf.reduce_max(tf.nn.log_softmax(logits), 1)
            return count + 1, token, h, tokens.write(count, token), scores.write(count, best)

        def goes_on(count: Any, token: Any, *_: Any) -> Any:
            return tf.logical_and(count < limit, tf.reduce_all(token >= 4))

        lists = [
            tf.TensorArray(dtype, limit, element_shape=[None]) for dtype in (tf.int32, tf.float32)
        ]
        start = tf.fill(tf.shape(state)[:1], 7)
        count, _, _, *lists = tf.while_loop(goes_on, step, (0, start, state, *lists))
        return [items.stack()[:count] for items in lists]

    specs = [tf.TensorSpec([None, 128], name="state"), tf.TensorSpec([], tf.int32, "limit")]
    feeds = [
        [noise(rows, (rows, 128)), np.array(n, np.int32)] for rows, n in [(1, 64), (9, 200), (3, 5)]
    ]
    return Model(tf.function(decode).get_concrete_function(*specs), decode, specs, feeds)


def _old_loop() -> Model:
    weights = matrix(1, 64, 64), matrix(2, 64, 64)

    def run(rows: Any) -> Any:
        def step(i: Any, h: Any) -> Any:
            mixed = tf.tanh(h @ weights[0] + rows[i])
            is_high = tf.reduce_mean(rows[i]) > 0
            return i + 1, tf.cond(is_high, lambda: mixed @ weights[1], lambda: mixed * 0.5)

        start = (0, tf.zeros_like(rows[0]))
        return tf.while_loop(lambda i, _: i < tf.shape(rows)[0], step, start)[1]

    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            tf.identity(run(v1.placeholder(tf.float32, [None, None, 64], "rows")), "state")
    finally:
        v1.enable_control_flow_v2()
    feeds = [[noise(3, (*shape, 64))] for shape in [(100, 1), (7, 4), (1, 2)]]
    return Model(graph.as_graph_def(), run, [tf.TensorSpec([None, None, 64])], feeds)


MODELS: dict[str, Callable[[], Model]] = {
    "resnet50": partial(_classifier, "ResNet50"),
    "mobilenet_v3": partial(_classifier, "MobileNetV3Large"),
    "efficientnet_b0": partial(_classifier, "EfficientNetB0"),
    "bidirectional_lstm": partial(
        _recurrent, lambda: layers.Bidirectional(layers.LSTM(128, return_sequences=True))
    ),
    "gru": partial(_recurrent, lambda: layers.GRU(128)),
    "transformer": _transformer,
    "decoder": _decoder,
    "tensorflow_1_loop": _old_loop,
}
