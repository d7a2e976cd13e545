"""Imports an ONNX classifier, builds it, and runs it on the graph executor."""

import sys

import numpy as np
import onnx
import tvm
from tvm import autotvm, relay, te  # noqa: F401
from tvm.contrib import graph_executor

model_path, image_path = sys.argv[1:]
image = np.load(image_path)
mod, params = relay.frontend.from_onnx(
    onnx.load(model_path), {"image": image.shape}, freeze_params=False
)

prepare = tvm.transform.Sequential(
    [
        relay.transform.RemoveUnusedFunctions(),
        relay.transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}),
        relay.transform.FoldConstant(),
    ]
)
target = tvm.target.Target("llvm", host="llvm")
with tvm.transform.PassContext(opt_level=3):
    lib = relay.build(prepare(mod), target=target, params=params)

dev = tvm.device(str(target), 0)
module = graph_executor.GraphModule(lib["default"](dev))
module.set_input("image", tvm.nd.array(image))
module.set_input(**params)
module.run()
scores = module.get_output(0, tvm.nd.empty((1, 5))).numpy()
np.save("scores.npy", scores)

timing = module.benchmark(dev, number=2, repeat=3)
print(f"class {scores.argmax()}, from {len(timing.results)} timings")
