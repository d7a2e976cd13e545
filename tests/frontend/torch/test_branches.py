"""A module whose Python branches on a size gives eager's answer at every size, or refuses it."""

import pytest

import relayvm
from relayvm import vm
from relayvm.frontend.torch.exporting import export_arms
from tests.frontend.torch.oracle import Wrapped, assert_same, check, normal, outputs, torch

DYNAMIC = {"inputs": ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)}


def rows(*counts):
    return [(normal(count, 3),) for count in counts]


def inside_a_branch(x):
    return torch.cond(x.sum() < 99, lambda x: x + 1 if x.shape[0] > 1 else x - 1, torch.neg, (x,))


def only_for_one(x):
    return x.view(3).flip(0)[None] if x.shape[0] == 1 else x * 2


ON_EMPTINESS = {
    "> 1": lambda x: x.sum(0) + (1 if x.shape[0] > 1 else 2),
    "== 0": lambda x: x.sum(0) + (7 if x.shape[0] == 0 else 0),
    "truth": lambda x: x.sum(0) + (1 if x.numel() else 2),
    "max": lambda x: (x.sum(0) + 1) / max(x.shape[0], 1),
    "cond's test": lambda x: torch.cond(x.shape[0] == 0, lambda x: x.sum() + 1, torch.sum, (x,)),
}
HIDDEN = {
    "> 1": lambda x: x - x.mean(0) if x.shape[0] > 1 else x * 1,
    ">= 2": lambda x: x + int(bool(x.size(0) >= 2)),
    "== 1": only_for_one,
    "in": lambda x: x.sum(0) + (1 if x.shape[0] in (0, 1) else 2),
    "derived": lambda x: x.sum(0) + (1 if x.shape[0] * 2 - 1 > 2 else 2),
    "a divisor": lambda x: x.sum(0) + (1 if 12 // x.shape[0] < 9 else 2),
    "a literal": lambda x: x * torch.tensor(3.0 if x.shape[0] > 1 else 4.0),
    "a slice's length": lambda x: x[:2].sum(0) + x[:2].shape[0],
    "cond's body": inside_a_branch,
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_branch_that_leaves_no_guard(name):
    check(HIDDEN[name], *rows(4, 1, 2, 5))


@pytest.mark.parametrize("name", ON_EMPTINESS)
def test_a_branch_on_emptiness(name):
    check(ON_EMPTINESS[name], *rows(4, 1, 0))


def test_a_body_that_pytorch_has_already_traced():
    torch.export.export(Wrapped(inside_a_branch), rows(4)[0], dynamic_shapes=DYNAMIC)
    check(inside_a_branch, *rows(4, 1))


def test_branches_on_two_sizes_and_on_tied_ones():
    def function(x, y):
        return (x + y) * (2 if y.shape[0] > 1 else 3) + (4 if x.shape[1] == 1 else 5)

    shapes = [(2, 3), (1, 3), (4, 1), (1, 1)]
    check(function, *((normal(*shape), normal(*shape)) for shape in shapes))


def test_arms_that_agree_are_one_program():
    def function(x):
        shift = torch.arange(x.shape[1])[None]
        if shift.shape[0] != x.shape[0]:
            shift = shift.expand(x.shape[0], -1)
        heads = (x + shift)[None, None]
        return attention(heads, heads, heads, is_causal=x.shape[0] > 1 and x.dim() > 2)

    attention = torch.nn.functional.scaled_dot_product_attention
    assert len(export_arms(Wrapped(function), rows(2)[0], None)) == 1
    check(function, *rows(2, 1, 5))


def raising(x):
    if x.shape[0] < 2:
        raise ValueError("needs two rows")
    return x + 1


REFUSED = {
    "% 2 == 1": (lambda x: x + 100 if x.shape[0] % 2 == 1 else x + 0, (4, 6, 1), (5,)),
    "- 2 != 1": (lambda x: x[2:] + (1 if x.shape[0] - 2 != 1 else 2), (4, 6), (3,)),
    "len": (lambda x: x + (1 if len(x) > 1 else 2), (4,), (1,)),
    "an error": (raising, (4, 2), (1, 0)),
    "another rank": (lambda x: x[0] + 1 if x.shape[0] == 1 else x + 1, (4, 2), (1,)),
    "an empty slice": (lambda x: x[:1].sum(0) + x[:1].shape[0], (4, 1), (0,)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_size_with_no_program_is_refused(name):
    function, right, refused = REFUSED[name]
    check(function, *rows(*right), refused=rows(*refused))


def test_every_guard_of_a_users_program_is_checked():
    function = REFUSED["% 2 == 1"][0]
    program = torch.export.export(Wrapped(function), rows(4)[0], dynamic_shapes=DYNAMIC)
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(program)))
    assert_same(outputs(machine.run(x := normal(6, 3))), [function(x).numpy()])
    with pytest.raises(relayvm.Error, match="exported for other sizes"):
        machine.run(normal(5, 3))


def test_sizes_that_the_user_tied_together():
    def function(a, b):
        return a.sum(0) + b.sum(0) + (1 if b.shape[0] > 2 else 2) + (1 if a.shape[0] > 1 else 5)

    length = torch.export.Dim("length")
    shapes = {"inputs": ({0: length}, {0: length + 1})}
    fast = relayvm.torch.compile(Wrapped(function), (normal(3, 3), normal(4, 3)), shapes)
    for count in (5, 2, 1):
        feed = normal(count, 3), normal(count + 1, 3)
        torch.testing.assert_close(fast(*feed), function(*feed))
