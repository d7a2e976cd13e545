from functools import partial

import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops
LSTM = dict(zip(("wci", "wcf", "wco"), normal(3, 4), strict=True), w=normal(7, 16), b=normal(16))
GRU = {"w_ru": normal(7, 8), "w_c": normal(7, 4), "b_ru": normal(8), "b_c": normal(4)}
OPTIONS = [{}, {"use_peephole": True, "cell_clip": 0.4}, {"cell_clip": -1.0}]
CELL, HIDDEN = normal(2, 2, 4) * 3


def cell(x, cs, h):
    options = [*OPTIONS, {"forget_bias": 0.25}]
    return [raw.LSTMBlockCell(x=x, cs_prev=cs, h_prev=h, **LSTM, **each) for each in options]


def layer(operator, steps, x, cs, h):
    inputs = {"seq_len_max": steps, "x": x, "cs_prev": cs, "h_prev": h}
    return [operator(**inputs, **LSTM, **each) for each in OPTIONS]


FEED = (np.int64(5), normal(5, 2, 3), CELL, HIDDEN)
CASES = [
    case("LSTMBlockCell", cell, normal(2, 3), CELL, HIDDEN),
    case("BlockLSTM", partial(layer, raw.BlockLSTM), *FEED),
    case("BlockLSTMV2", partial(layer, raw.BlockLSTMV2), *FEED),
    case("GRUBlockCell", lambda x, h: raw.GRUBlockCell(x=x, h_prev=h, **GRU), normal(2, 3), HIDDEN),
]


@each(CASES)
def test_recurrent(case):
    case.check()


def test_states_past_the_longest_sequence_are_zeros():
    def states(*inputs):
        outputs = layer(raw.BlockLSTM, *inputs)[0]
        return outputs.cs, outputs.h

    feeds = [(np.int64(steps), *FEED[1:]) for steps in (3, 0, 6, -1)]
    check(states, *feeds[:2], refused=feeds[2:])
