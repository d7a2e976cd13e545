"""Compiles a loop over any number of rows, saves it in both of TVM's ways, and serves from each."""

import numpy as np
import tvm
from tvm import relay
from tvm.contrib import utils
from tvm.relay.loops import while_loop
from tvm.runtime.vm import Executable, VirtualMachine

rows = relay.var("rows", shape=(relay.Any(), 3))
weight = relay.var("weight", shape=(3, 3))
count = relay.take(relay.shape_of(rows), relay.const(0))


def step(index, state):
    mixed = relay.nn.dense(state, weight) + relay.take(rows, index, axis=0)
    return index + relay.const(1), relay.tanh(mixed)


carried = [relay.var("index", "int32"), relay.var("state", shape=(1, 3))]
loop = while_loop(lambda index, _: index < count, carried, step)
mod = tvm.IRModule()
mod["main"] = relay.Function([rows, weight], loop(relay.const(0), relay.zeros((1, 3), "float32")))

matrix = np.linspace(-1, 1, 9, dtype="float32").reshape(3, 3)
with tvm.transform.PassContext(opt_level=3):
    exe = relay.vm.compile(mod, target="llvm", params={"weight": matrix})

folder = utils.tempdir()
code, lib = exe.save()
lib.export_library(folder.relpath("lib.so"))
(folder / "code.ro").write_bytes(code)

library = tvm.runtime.load_module(folder.relpath("lib.so"))
joined = Executable.load_exec(bytearray((folder / "code.ro").read_bytes()), library)
for loaded, length in ((library, 2), (joined, 7)):
    data = np.sin(np.arange(3 * length, dtype="float32")).reshape(length, 3)
    machine = VirtualMachine(loaded, tvm.cpu())
    machine.set_input("main", rows=data)
    machine.invoke_stateful("main")
    steps, state = machine.get_outputs()

    expected = np.zeros((1, 3))
    for row in data:
        expected = np.tanh(expected @ matrix.T + row)
    tvm.testing.assert_allclose(state.numpy(), expected, rtol=1e-5, atol=1e-6)
    print(f"{steps.numpy()} steps")
