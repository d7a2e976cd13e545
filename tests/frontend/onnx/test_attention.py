"""The standard's Attention."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.frontend.onnx.nodes import check_node
from tests.frontend.oracle import model_of, normal


@pytest.mark.parametrize("mask", [(3, 5), (2, 1, 3, 5), (1, 6, 3, 5), (2, 6, 3, 5)])
def test_a_mask_broadcasts_over_grouped_heads(mask):
    check_node("Attention", normal(2, 6, 3, 4), *normal(2, 2, 2, 5, 4), normal(*mask), opset=23)


def test_a_causal_mask_starts_after_the_past():
    inputs = normal(2, 4, 2, 4), *normal(2, 2, 2, 2, 4), np.ones((2, 5), bool)
    check_node("Attention", *inputs, *normal(2, 2, 2, 3, 4), outputs=3, is_causal=1, opset=23)


@pytest.mark.parametrize("shared", [1, 2, 8])
def test_both_products_become_one_kernel(shared):
    cache = f"float[b, {shared}, t, 64]"
    graph = f"""g (float[b, 8, s, 64] q, {cache} k, {cache} v) => (float[] y) {{
        y = Attention <is_causal = 1> (q, k, v)
    }}"""
    bytecode = vm.compile(relayvm.import_model(model_of(graph, 23))).bytecode
    launches = [line for line in bytecode.splitlines() if "invoke_kernel" in line]
    assert {line.count("broadcast_matmul") for line in launches if "matmul" in line} == {2}


def test_a_single_causal_query_after_a_past_sees_all_the_new_keys():
    inputs = normal(2, 2, 1, 4), *normal(2, 2, 2, 3, 4), None, *normal(2, 2, 2, 5, 4)
    check_node("Attention", *inputs, outputs=3, is_causal=1, opset=23)
