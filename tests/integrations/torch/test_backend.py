"""`torch.compile(model, backend="relayvm")` agrees with eager, whatever happens to the weights."""

import gc
import logging
import os

import pytest
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from relayvm.integrations.torch import segments
from tests.frontend.torch.oracle import normal, torch

nn, close = torch.nn, torch.testing.assert_close
X = normal(4, 3)


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The executables that have been compiled."""
    made, compile_module = [], segments.compile
    monkeypatch.setattr(
        segments, "compile", lambda m, **bits: made.append(compile_module(m, **bits)) or made[-1]
    )
    torch.compiler.reset()
    with torch.no_grad():
        yield made


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)).eval()


def through_numpy(model):
    model[0].weight.detach().numpy()[1] += 1


def in_another_process(model):
    weight = model[3].bias.share_memory_().detach().numpy()
    if (child := os.fork()) == 0:
        weight += 1
        os._exit(0)
    os.waitpid(child, 0)


def by_a_fused_optimizer(model):
    with torch.enable_grad():
        model(X).sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


WRITES = [
    lambda model: model[0].weight.mul_(2),
    lambda model: model[0].weight.data.add_(1),
    lambda model: setattr(model[3], "bias", nn.Parameter(torch.ones(2))),
    lambda model: setattr(model[3].weight, "data", normal(2, 8)),
    lambda model: model[3].bias.untyped_storage().fill_(0),
    lambda model: (model.train()(X * 3 + 2), model.eval()),
    lambda model: model.load_state_dict(network().state_dict()),
    through_numpy,
    in_another_process,
    by_a_fused_optimizer,
]


def test_one_build_serves_every_shape_and_sees_every_write(builds):
    torch.manual_seed(0)
    model = network()
    fast = torch.compile(model, backend="relayvm", dynamic=True)
    for x in (X, normal(9, 3), normal(2, 3)):
        close(fast(x), model(x))
    for write in WRITES:
        before = model(X)
        write(model)
        assert not torch.equal(model(X), before)
        close(fast(X), model(X))
    assert len(builds) == 1


def test_modules_of_one_kind_share_a_build_that_holds_none_of_them(builds):
    models = [network() for _ in range(3)]
    for model in [*models, *models]:
        close(torch.compile(model, backend="relayvm")(X), model(X))
    assert len(builds) == 1
    memory = StorageWeakRef(models[1][0].weight.untyped_storage())
    del models[1]
    gc.collect()
    assert memory.expired()


@pytest.mark.parametrize("how", ["option", "setting"])
def test_freezing_gives_each_module_its_own_copy(how, builds):
    options = {"freezing": True} if how == "option" else None
    models = [network() for _ in range(2)]
    wanted = [model(X) for model in models]
    with torch._inductor.config.patch(freezing=how == "setting"):
        for model, want in 2 * list(zip(models, wanted, strict=True)):
            close(torch.compile(model, backend="relayvm", options=options)(X), want)
            model[0].weight.data.add_(1)
    assert [len(exe.inputs) for exe in builds] == [1, 1]


def test_freezing_leaves_what_the_module_changes(builds):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.last = nn.Buffer(torch.zeros(3)), torch.zeros(3)

        def forward(self, x):
            self.last = self.last + self.calls.add_(1)
            return x + self.last

    fast, model = torch.compile(Counter(), backend="relayvm", options={"freezing": True}), Counter()
    with torch._dynamo.config.patch(recompile_limit=2):
        for _ in range(6):
            close(fast(X), model(X))
    assert len(builds) <= 4


def test_channels_last_weights_are_read_in_place(builds):
    model = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    x = normal(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    close(torch.compile(model, backend="relayvm")(x), model(x), check_stride=True)
    assert {(4, 2, 2, 3), (2, 5, 6, 3)} <= {port.shape for port in builds[0].inputs}


def assigning(x):
    y = x * 2
    y[:, 0] = 1.5
    y[y > 2] = torch.tensor(7.0)
    return y + torch.tensor([1.0, 2.0, 3.0]), torch.tensor([4, 5])


def striding(x):
    image = x.reshape(2, 3, 2, 1).repeat(1, 1, 1, 2).contiguous(memory_format=torch.channels_last)
    return image.roll(1, 0).as_strided((4, 3), (3, 1)) + 1


def drawing(x):
    noise = torch.empty_like(x).normal_() + torch.empty_like(x).exponential_()
    return torch.cond(x.sum() < 99, lambda x: x + torch.rand_like(x), torch.neg, (x + noise,))


def dropping(x):
    heads = x.exp()[None, None]
    return nn.functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5) + 1


def copying(x):
    y = x + 1
    return x.clone(), y, y.clone(), torch.zeros(3)


def overlapping(x):
    rows, columns = x[1:], x[:, :2]
    torch._dynamo.graph_break()
    rows.mul_(2)
    return columns + 1


def filling(x):
    result = torch.empty(0)
    torch._dynamo.graph_break()
    return torch.add(x, 1, out=result)


@pytest.mark.parametrize(
    "function", [assigning, striding, drawing, dropping, copying, overlapping, filling]
)
def test_as_eager_from_the_same_seed(function, caplog):
    results = []
    for run in (function, torch.compile(function, backend="relayvm")):
        torch.manual_seed(0)
        x = X.clone()
        first = pytree.tree_leaves(run(x))
        for result in first:
            result += 1
        results.append((x, first, run(x)))
    close(*results)
    assert "a part of the graph" not in caplog.text and "a call" not in caplog.text


def test_a_part_that_does_not_compile_stays_in_pytorch(monkeypatch, caplog):
    monkeypatch.setattr(segments, "compile", lambda module, **bits: 1 / 0)
    close(torch.compile(lambda x: x.exp(), backend="relayvm")(X), X.exp())
    assert "ZeroDivisionError" in caplog.text


def test_a_callers_mistake_raises_pytorchs_error():
    fast = torch.compile(lambda x, index: x.index_select(0, index) + 1, backend="relayvm")
    with pytest.raises(IndexError):
        fast(X, torch.tensor([9]))


def test_operators_that_we_lack_stay_in_pytorch(builds, caplog):
    def function(x):
        q, r = torch.linalg.qr(x.exp())
        return (q @ r).log()[: x.shape[0] - 1] + x[0].digamma()

    fast = torch.compile(function, backend="relayvm", dynamic=True)
    with caplog.at_level(logging.WARNING, "relayvm.torch"):
        for x in (X, normal(7, 3)):
            close(fast(x), function(x))
    (line,) = [record.getMessage() for record in caplog.records if record.name == "relayvm.torch"]
    assert "linalg_qr" in line and "digamma" in line and "exp" not in line
    assert len(builds) >= 2


def test_a_call_that_needs_gradients_falls_back(builds):
    model = nn.Linear(3, 2)
    fast = torch.compile(model, backend="relayvm")
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        fast(X).sum().backward()
    close(model.bias.grad, torch.full([2], 4.0))
    assert not builds
    close(fast(X), model(X))
    assert len(builds) == 1


def test_aliases_strides_and_changes_in_place_are_as_in_eager():
    def function(x, counter):
        counter.add_(1)
        doubled = x * 2
        return (
            x[1:].t(),
            doubled[0],
            doubled.t(),
            x.t().exp(),
            torch.rand(3),
            x.shape[0] * 2,
            x.shape[0] > 2,
        )

    results = []
    for run in (function, torch.compile(function, backend="relayvm", dynamic=True)):
        torch.manual_seed(0)
        x, counter = X.clone(), torch.zeros(2)
        view, row, whole, *others = run(x, counter)
        view.add_(1), row.zero_()
        results.append((x, counter, whole, others, others[0].stride()))
    close(*results)


def test_a_branch_and_a_float_argument():
    def function(x, scale):
        return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x - 1, (x,)) * scale

    fast = torch.compile(function, backend="relayvm", dynamic=True)
    for x, scale in ((X.abs(), 2.5), (-normal(5, 3).abs(), 0.5)):
        close(fast(x, scale), function(x, scale))


def spectra(x):
    z = torch.fft.rfft(x).T
    return (z * torch.polar(z.real, z.imag)).conj(), z.abs()


def after_a_break(x):
    z = torch.linalg.qr(torch.complex(x, x.flip(0)).T).R.conj()
    return z * 2j, z.imag + 1


def statistics(x):
    found = x.median(1), x.mode(0), x.cummax(1), x.cummin(0), x.median(), x.nonzero_static(size=4)
    forms = torch.nn.functional.bilinear(x, x, x[:2, None] * x[:2, :, None])
    return found, forms, x.hypot(x.flip(0)), x.tanh().erfinv(), x.signbit(), x.histc(3)


def inverse(x):
    return torch.linalg.inv(x.T @ x).exp()


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("function", "lacking"),
    [(spectra, ""), (statistics, ""), (after_a_break, "linalg_qr"), (inverse, "linalg_inv_ex")],
)
def test_complex_numbers_and_statistics(function, lacking, builds, caplog):
    fast = torch.compile(function, backend="relayvm", dynamic=True)
    with caplog.at_level(logging.WARNING, "relayvm.torch"):
        for x in (X, normal(7, 3)):
            close(fast(x), function(x))
    lines = [record.getMessage() for record in caplog.records if record.name == "relayvm.torch"]
    assert builds and bool(lines) == bool(lacking) and all(lacking in line for line in lines)


@pytest.mark.full
@torch.no_grad()
def test_weights_freeze_beside_an_operator_with_effects(builds):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return inverse(super().forward(x))

    model, x = Model(3, 2), normal(7, 3)
    fast = torch.compile(model, backend="relayvm", options={"freezing": True})
    for rows in (x, 2 * x):
        close(fast(rows), model(rows))
    assert len(builds[0].inputs) == 1
