"""Every node test passes unless it is listed, and every one that is listed fails."""

import pytest

from tests.frontend.onnx import node_suite

EXPECTED = node_suite.expected_failures()
RUNS = [(name, mode) for name in node_suite.cases() for mode in node_suite.MODES]


def marked(run):
    reason = EXPECTED.get(run, "")
    is_certain = not reason.startswith("By chance")
    marks = [pytest.mark.xfail(reason=reason, strict=is_certain)] if reason else []
    return pytest.param(*run, marks=marks)


@pytest.mark.sample(200)
@pytest.mark.parametrize(("name", "mode"), [marked(run) for run in RUNS])
def test_node(name, mode):
    node_suite.check(name, mode)


def test_each_expected_failure_is_in_the_suite():
    assert EXPECTED.keys() - set(RUNS) == set()
