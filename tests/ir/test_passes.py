import pytest

import relayvm as relay
from relayvm import instrument
from relayvm.ir.interpreter import interpret
from relayvm.transform import PassContext, Sequential, function_pass, module_pass


@instrument.pass_instrument
class Recorder:
    def __init__(self, vetoed=()):
        self.events, self.vetoed = [], vetoed

    def enter_pass_ctx(self):
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def should_run(self, mod, info):
        return info.name not in self.vetoed

    def run_after_pass(self, mod, info):
        self.events.append(info.name)


@pytest.fixture
def module():
    return relay.parse("def @main(%x: float32) { exp(%x) + (1f + 2f) }")


def passes_run(action, vetoed=(), **options):
    recorder = Recorder(vetoed)
    with PassContext(instruments=[recorder], **options):
        action()
    assert (recorder.events[0], recorder.events[-1]) == ("enter", "exit")
    return recorder.events[1:-1]


def nothing(name, level, **options):
    return module_pass(lambda mod, ctx: mod, level, name, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["low", "InferType", "middle"]),
        ({"opt_level": 1}, ["low"]),
        ({"opt_level": 0, "required_pass": ["high"]}, ["low", "high"]),
        ({"disabled_pass": ["middle"], "required_pass": ["middle"]}, []),
        ({"vetoed": ["low", "middle", "high"], "required_pass": ["high"]}, ["low", "high"]),
    ],
)
def test_sequential_follows_the_context(module, options, expected):
    low = nothing("low", 1)
    steps = [
        low,
        nothing("middle", 2, required=["InferType"]),
        nothing("high", 3, required=["low"]),
    ]
    ran = passes_run(lambda: Sequential(steps)(module), **options)
    assert ran == [*(expected or ["low"]), "sequential"]


def test_a_pass_called_directly_always_runs(module):
    step = nothing("high", 9, required=["InferType"])
    assert passes_run(lambda: step(module), disabled_pass=["high"]) == ["high"]


def test_the_compiler_follows_the_context(module):
    def compile_at(level):
        return lambda: relay.vm.compile(module, opt_level=level)

    needed = passes_run(compile_at(0))
    assert "ToANormalForm" in needed
    assert "FuseOps" in passes_run(compile_at(3))
    assert "FuseOps" in passes_run(compile_at(0), required_pass=["FuseOps"])
    assert "FuseOps" not in passes_run(compile_at(3), disabled_pass=["FuseOps"])
    assert passes_run(compile_at(3), opt_level=0) == needed
    assert passes_run(compile_at(3), vetoed=passes_run(compile_at(3))) == needed
    with pytest.warns(UserWarning, match="needs ToANormalForm"):
        assert passes_run(compile_at(0), disabled_pass=["ToANormalForm"]) == needed


@pytest.mark.parametrize("level", ["3", None, -1, 4, 7, 2.0, True])
def test_the_compiler_refuses_a_level_that_it_lacks(module, level):
    for action in (relay.vm.compile, relay.debug.passes):
        with pytest.raises(relay.InputError, match=f"integer from 0 to 3, not {level!r}"):
            action(module, opt_level=level)


@pytest.mark.parametrize("level", ["3", -1, 2.0, True])
def test_contexts_and_passes_refuse_what_is_no_level(level):
    for make in (PassContext, Sequential, lambda opt_level: nothing("any", opt_level)):
        with pytest.raises(relay.InputError, match=f"integer from 0 up, not {level!r}"):
            make(opt_level=level)


def test_a_context_may_be_above_the_compilers_levels(module):
    def compile_it():
        relay.vm.compile(module)

    assert passes_run(compile_it, opt_level=4) == passes_run(compile_it)
    steps = Sequential([nothing("fourth", 4), nothing("fifth", 5)])
    assert passes_run(lambda: steps(module), opt_level=4) == ["fourth", "sequential"]


def test_passes_from_classes_and_functions(module):
    @function_pass(opt_level=1)
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, func, mod, ctx):
            return relay.Function(func.params, func.body * self.factor * ctx.config["more"])

    @module_pass(opt_level=1)
    def keep_copy(mod, ctx):
        mod["copy"] = mod["main"].with_attr("SkipOptimization", True)
        return mod

    with PassContext(config={"more": 10}):
        result = Sequential([keep_copy, Scale(2)])(module)
    assert (Scale(2).info.name, keep_copy.info.name) == ("Scale", "keep_copy")
    assert interpret(result, 0.0) == 80
    assert result["copy"].body is module["main"].body
    assert "copy" not in module


def test_contexts_nest_and_instruments_can_be_replaced(module):
    first, second = Recorder(), Recorder()
    with PassContext(opt_level=3, instruments=[first]) as outer:
        with pytest.raises(ZeroDivisionError), PassContext(opt_level=1):
            module_pass(lambda mod, ctx: 1 / (ctx.opt_level - 1), 0)(module)
        assert PassContext.current() is outer
        outer.override_instruments([second])
        nothing("step", 0)(module)
    assert (first.events, second.events) == (["enter", "exit"], ["enter", "step", "exit"])
    assert PassContext.current().opt_level == 2


def test_the_built_in_instruments(module, capsys):
    timing = instrument.PassTimingInstrument()
    with PassContext(instruments=[timing, instrument.PrintBeforeAll(), instrument.PrintAfterAll()]):
        Sequential([relay.transform.FoldConstant(), relay.transform.PrintIR("here")])(module)
    lines = [line.partition(":")[0] for line in timing.render().splitlines()]
    assert lines == ["sequential", "  FoldConstant", "  PrintIR"]
    before, after = capsys.readouterr().out.split("// After FoldConstant")
    assert "add(1f, 2f)" in before
    assert "3f" in after
    assert "// here" in after


@pytest.mark.parametrize(
    "mistake",
    [
        lambda mod: module_pass(lambda mod, ctx: mod),
        lambda mod: module_pass(lambda mod, ctx: None, 0)(mod),
        lambda mod: function_pass(lambda func, mod, ctx: func.body, 0)(mod),
        lambda mod: Sequential([relay.transform.InferType]),
        lambda mod: Sequential([nothing("step", 0, required=["Missing"])])(mod),
        lambda mod: relay.transform.InferType()(mod["main"]),
        lambda mod: PassContext(disabled_pass="FuseOps"),
        lambda mod: PassContext(instruments=[Recorder]),
        lambda mod: PassContext(config={"relay.backend.use_auto_scheduler": True}),
    ],
)
def test_mistakes_are_errors(module, mistake):
    with pytest.raises(relay.Error):
        mistake(module)
