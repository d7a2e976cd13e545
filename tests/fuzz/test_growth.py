"""Short texts that once took minutes, all memory or all of the stack."""

import base64
import json

import numpy as np
import pytest

import relayvm
from relayvm.ir.params import save_tensor
from relayvm.ir.text.metadata import read_metadata
from tests.ir.text.test_dumps import with_metadata

HUGE, LONG = 2**40, 200_000
SQUARE = "%0 = reshape(expand_dims(%0, axis=1) * %0, newshape=[-1]);"


def on(shape, body, dtype="int64"):
    return f"fn (%x: Tensor[({shape}), {dtype}]) {{ {body} }}"


REFUSED = {
    "open strings": ('"' + '\\"' * LONG + "\n1 #[metadata]", "metadata cannot be read"),
    "open strings in a map": ("fn (a={" + '\\"' * LONG, "not closed on its line"),
    "dots in a name": ("fn (%t) { %t" + ".a" * LONG + " }", "the number of a field"),
    "a long name": ("%" + "a" * LONG, "is not defined here"),
    "doubled tuples": ("%0 = 1;" + "%0 = (%0, %0);" * 40 + "abs(%0)", "at most 50000 parts"),
    "deep references": ("let %a = 1;" + "let %a = ref(%a);" * 1000 + "%a", "at most 128 deep"),
    "deep calls": ("fn (%f) { %f" + "()" * 2000 + " }", "at most 128 deep"),
    "squared lengths": (on("2", f"%0 = %x; {SQUARE * 40} %0"), "must fit int64"),
    "squared symbols": (on("n", f"%0 = %x; {SQUARE * 40} %0"), "too large a product"),
    "a high power": (on("n" + "*n" * LONG, "%x"), "too large a product"),
    "a long product": (on("9" + "*9" * LONG, "%x"), "must fit 64 bits"),
    "a number past floats": (on(f"max(n, {10**400})", "%x"), "must fit 64 bits"),
    "many sums multiplied": (
        on(", ".join(f"a{i} + 1" for i in range(40)), "reshape(%x, newshape=[-1])"),
        "too large a product",
    ),
    "many axes": (on("1, " * 65, "%x"), "may have 64 axes, not 65"),
    "many new axes": (on("n", f"expand_dims(%x, axis=0, num_newaxis={HUGE})"), "cannot add"),
    "many new axes, dyn": (on("1", f"dyn.expand_dims(%x, %x, num_newaxis={HUGE})"), "cannot add"),
    "many parts": (on("n", f"split(%x, indices_or_sections={HUGE})"), "as many as"),
    "a long shape": (on(HUGE, 'dyn.ones(%x, dtype="int8")'), "at most 1024 sizes"),
    "a long shape to unravel": (on(HUGE, "unravel_index(%x, %x)"), "cannot take a shape"),
    "half a pixel": (on("1, 2, m", "image.resize1d(%x, size=0.5)", "float32"), "whole number"),
    "an attribute that inference meets": (
        'def @f() { 1f } def @main() { expand_dims(@f(), axis=0, num_newaxis="1") }',
        "of the wrong kind",
    ),
    "an infinite index": (
        with_metadata("1", change=lambda graph: graph.update(root=float("inf"))),
        "do not form a table",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_quick_and_short_refusal(case):
    text, message = REFUSED[case]
    with pytest.raises(relayvm.Error, match=message) as caught:
        relayvm.parse(text)
    assert len(str(caught.value)) < 3000


def test_a_comment_full_of_spans():
    assert relayvm.parse_expr("abs(1) /*" + " span=" * LONG + "*/").span.line == 1


def test_metadata_that_names_one_tensor_many_times_holds_it_once():
    constant = {"type_key": "relay.Constant", "attrs": {"data": "0"}}
    nodes = [{"keys": ["a", "b"], "data": [1, 1]}, {"data": [2, 3, 2]}, constant, constant]
    record = base64.b64encode(save_tensor(np.arange(100.0))).decode()
    table = read_metadata(json.dumps({"root": 0, "nodes": nodes, "b64ndarrays": [record]}))
    first, second, again = table["a"]
    assert table["a"] is table["b"] and first is again
    assert np.shares_memory(first.data, second.data)
