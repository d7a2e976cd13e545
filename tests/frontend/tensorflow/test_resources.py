"""Lookup tables, and the seeds that Keras updates, from each kind of source."""

import numpy as np
import pytest

import relayvm
from tests.frontend.tensorflow.oracle import assert_same, case, each, normal, runners, tf

keras = pytest.importorskip("keras")
layers, lookup = keras.layers, tf.lookup
IDS = np.int64([[10, 7, 30], [-(2**62), 20, 2**62]])
KEYS = np.int64([30, 10, 2**62, 20])


def static_table(values=(0.5, 1.5, 2.5, 3.5), keys=KEYS, default=-1.0):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)


class Tables(tf.Module):
    def __init__(self):
        self.static = static_table()
        self.rows = lookup.experimental.MutableHashTable(tf.int64, tf.int32, [7, 8])
        self.rows.insert(KEYS[:2], [[1, 2], [3, 4]])
        self.empty = lookup.experimental.MutableHashTable(tf.int64, tf.int64, 5)

    def find(self, ids):
        inside = tf.cond(ids[0, 0] > 0, lambda: self.static[ids], lambda: self.static[ids + 10])
        return inside, self.rows.lookup(ids), self.empty.lookup(ids), self.static.size()


CASES = [case("LookupTableFindV2 LookupTableSizeV2", Tables().find, IDS)]


@each(CASES)
def test_tables(case):
    case.check()


def agrees(source, x, want, **options):
    for run in runners(source, **options):
        assert_same(run(x), [np.asarray(y) for y in tf.nest.flatten(want)])


@pytest.mark.full
def test_tables_in_a_saved_model(tmp_path):
    tables = Tables()
    find = tf.function(tables.find, input_signature=[tf.TensorSpec([None, 3], tf.int64)])
    tf.saved_model.save(tables, tmp_path, find)
    agrees(tmp_path, IDS, find(IDS))
    agrees(tf.saved_model.load(tmp_path).signatures["serving_default"], IDS, find(IDS))


def test_a_table_in_a_frozen_graph():
    with tf.Graph().as_default() as graph:
        static_table().lookup(tf.compat.v1.placeholder(tf.int64, [None, 3]))
    agrees(graph.as_graph_def(), IDS, static_table()[tf.constant(IDS)])


def test_tables_that_cannot_be_constants_are_refused(tmp_path):
    (tmp_path / "ids.txt").write_text("4\n9\n")
    model = Tables()
    names = static_table(["a", "b", "c", "d"], default="")
    lines = lookup.TextFileInitializer(str(tmp_path / "ids.txt"), tf.int64, -2, tf.int64, -1)
    model.from_file = lookup.StaticHashTable(lines, -1)

    def traced(function):
        return tf.function(function).get_concrete_function(tf.TensorSpec([2], tf.int64))

    tf.saved_model.save(model, tmp_path / "saved", traced(lambda x: model.from_file[x]))
    for source, reason in [
        (tmp_path / "saved", "HashTableV2.*not in the model as constants"),
        (traced(lambda x: [model.empty.insert(x, x), x][1]), "LookupTableInsertV2"),
        (traced(lambda x: tf.raw_ops.Size(input=names[x])), "tables of strings"),
    ]:
        with pytest.raises(relayvm.UnsupportedError, match=reason):
            relayvm.import_model(source)


def from_every_source(model, x, folder):
    model.save(folder / "m.keras")
    model.export(folder / "exported", verbose=False)
    for source in (model, folder / "m.keras", folder / "exported"):
        agrees(source, x, model(x))


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_oov_indices": 3, "mask_token": 7},
        {"invert": True},
        {"output_mode": "multi_hot"},
        {"output_mode": "count"},
    ],
)
def test_keras_integer_lookup(settings, tmp_path):
    layer = layers.IntegerLookup(vocabulary=[10, 20, 30], **settings)
    model = keras.Sequential([keras.Input([3], dtype="int64"), layer])
    from_every_source(model, np.concatenate([IDS, [[0, 1, 3]]]), tmp_path)


RATES = {"dropout": 0.3, "recurrent_dropout": 0.2}


def test_a_keras_lstm_with_dropout():
    model = keras.Sequential([keras.Input([None, 3]), layers.LSTM(2, **RATES)])
    agrees(model, normal(2, 4, 3), model(normal(2, 4, 3)))


@pytest.mark.full
@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.LSTM(2, **RATES),
        lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True, **RATES)),
        lambda: layers.SimpleRNN(2, **RATES),
        lambda: layers.RNN([layers.LSTMCell(3, **RATES), layers.GRUCell(2, **RATES)]),
    ],
)
def test_keras_recurrent_layers_with_dropout(layer, tmp_path):
    from_every_source(
        keras.Sequential([keras.Input([None, 3]), layer()]), normal(2, 4, 3), tmp_path
    )


def test_a_changing_pair_that_a_result_reads_is_refused():
    pair = tf.Variable([1, 2])

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int32)])
    def count(x):
        pair.assign(pair + x)
        return pair * 2

    with pytest.raises(relayvm.UnsupportedError, match="changes its variables"):
        relayvm.import_model(count)
