"""Damaged Relay text and parameter files are read, or get a `relayvm.Error` of a few lines."""

import base64
import json
import random
import re
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm.ir.module import IRModule
from tests.fuzz.damage import SEEDS, damage_bytes, damage_json, damage_text
from tests.ir.text.programs import random_module
from tests.ir.text.test_dumps import DUMP, with_metadata
from tests.ir.text.test_parser import SAMPLE
from tests.ops.samples import sample_calls

pytestmark = pytest.mark.filterwarnings("ignore:.*has no ..metadata")

PRELUDE = (Path(relayvm.__file__).parent / "ir" / "prelude.rly").read_text()
USES_METADATA = """def @main(%x: Tensor[(meta[tir.Var][0]), int8]) {
  (meta[relay.Constant][0], expand_dims(%x, axis=meta[IntImm][0]))
}"""
calls = cache(sample_calls)


@cache
def random_text(seed):
    return random_module(seed).astext(show_meta_data=False)


def program(rng):
    start_of_prelude = "\ndef ".join(PRELUDE.split("\ndef ")[: rng.randint(2, 8)])
    texts = [SAMPLE, DUMP, start_of_prelude, random_text(rng.randrange(20))]
    return damage_text(rng, rng.choice(texts))


def operator_call(rng):
    function = rng.choice(calls()).function({})
    code, mark, metadata = IRModule.from_expr(function).astext().partition("#[metadata]")
    code = code.partition("\n")[2]
    if rng.random() < 0.3:  # Then it is inference that meets the call, and not the parser.
        code = re.sub(r"(?<=[( ])%x0(?=[,)])", "@same(%x0)", code) + "def @same[T](%x: T) { %x }"
    return damage_text(rng, code) + mark + metadata


def metadata(rng):
    code, mark, text = with_metadata(USES_METADATA).partition("#[metadata]")
    graph = json.loads(text)
    if rng.random() < 0.3:
        record = damage_bytes(rng, base64.b64decode(graph["b64ndarrays"][0]))
        graph["b64ndarrays"][0] = base64.b64encode(record).decode()
    else:
        keys = ["relay.Constant", "FloatImm", "runtime.BoxBool", "runtime.String", "tir.Any"]
        for _ in range(rng.randint(1, 2)):
            graph = damage_json(rng, graph, [*keys, {"repr_b64": "/w=="}])
    return code + mark + json.dumps(graph)


def read_text(text):
    """What is accepted also prints as text that is accepted."""
    printed = relayvm.parse(text).astext()
    try:
        relayvm.parse(printed)
    except relayvm.Error as error:
        raise AssertionError(printed) from error


def parameter_file(rng):
    params = {"w": np.ones((2, 3), np.float32), "é": np.array(True), "": np.ones((0, 2), np.int8)}
    return damage_bytes(rng, relayvm.save_param_dict(params))


KINDS = {
    "program": (program, read_text),
    "operator call": (operator_call, read_text),
    "metadata": (metadata, read_text),
    "parameter file": (parameter_file, relayvm.load_param_dict),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_damage_gives_only_our_errors(kind, seed):
    rng, outcomes = random.Random(seed), Counter()
    make, read = KINDS[kind]
    for _ in range(300):
        damaged = make(rng)
        try:
            read(damaged)
            outcomes["read"] += 1
        except relayvm.Error as error:
            assert len(str(error)) < 5000, damaged
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) >= 10
