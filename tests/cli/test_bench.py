import re

import pytest


def report(shell, arguments):
    lines = shell.output(f"bench {arguments} --duration 0.01").splitlines()
    return {name: cells for name, *cells in (re.split(r"\s{2,}", line) for line in lines)}


@pytest.mark.parametrize(
    ("arguments", "ids", "mask"),
    [
        ("", ["int64[1, 1]", "made up"], "float32[1, 1]"),
        ("--size batch=8 --size tokens=0", ["int64[8, 0]", "made up"], "float32[8, 0]"),
        ("--shape ids=5,6", ["int64[5, 6]", "made up"], "float32[5, 6]"),
        ("ids=[[1,2,3]]", ["int64[1, 3]", "given"], "float32[1, 3]"),
    ],
)
def test_made_up_inputs_agree_on_named_sizes(shell, arguments, ids, mask):
    shown = report(shell, f"encoder.rvm {arguments}")
    assert (shown["ids"], shown["mask"]) == (ids, [mask, "made up"])


def test_the_figures(shell):
    shown = report(shell, "counter.rvm trips=10 --threads 3")
    assert shown["threads"] == ["3"]
    assert int(shown["calls"][0]) >= 1
    for name in ("median", "fastest", "95th percentile", "first call"):
        assert re.fullmatch(r"\d+\.\d\d [mu]?s", shown[name][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--size bacth=2", 'the named sizes are "batch", "tokens"'),
        ("--size tokens=2 ids=[[1,2,3]]", 'tokens is 2, but input "ids" makes it 3'),
        ("--shape idz=1,2", '--shape names "idz"'),
        ("--shape ids=n,2", 'a number for each size of "ids"'),
        ("--shape bias=5", '"bias"'),
        (f"--size batch={10**30}", "too large"),
        ("ids=[[100]]", 'made up: "mask", "bias"'),
    ],
)
def test_mistakes(shell, arguments, message):
    assert message in shell.error(f"bench encoder.rvm {arguments}")
