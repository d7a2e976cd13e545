"""Each test runs in the interpreter, and compiled at two levels and for the GPU."""

from functools import cache

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.interpreter import Interpreter
from relayvm.prelude import Prelude
from tests.cuda.fixtures import DRIVERS, Gpu


def plain(value):
    """A result as Python's own values. A data value is its constructor's name and its fields."""
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if hasattr(value, "fields"):
        return (value.constructor, *map(plain, value.fields))
    return np.asarray(value).tolist() if hasattr(value, "dtype") else value


class Program:
    """Its attributes are the module's functions, and give plain values."""

    def __init__(self, runner):
        self.runner = runner

    def __getattr__(self, name):
        return lambda *args, **inputs: plain(self.runner.invoke(name, *args, **inputs))


@cache
def _program(witness, text, library, driver):
    base = None
    if library:
        base = Prelude().mod
        base.import_from_std(library)
    module = relayvm.parse(text, init_module=base)
    if witness == "interpreter":
        return Program(Interpreter(module))
    if witness in ("stand-in", "hardware"):
        return Program(Gpu(driver).machine(module))
    image = vm.compile(module, opt_level=int(witness[-1])).save()
    return Program(vm.VirtualMachine(vm.load(image)))


@pytest.fixture(params=["interpreter", "O0", "O3", *DRIVERS])
def load(request):
    driver = request.getfixturevalue("emulated").driver if request.param == "stand-in" else None
    return lambda text, library=None: _program(request.param, text, library, driver)
