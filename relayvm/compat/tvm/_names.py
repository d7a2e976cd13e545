"""What each of TVM's modules has here, and what to do instead of the rest."""

_PASS_MANAGER = "Pass PassInfo PassContext ModulePass Sequential module_pass"
_TYPES = """Type TensorType TupleType FuncType TypeVar GlobalTypeVar TypeCall IncompleteType
    RelayRefType=RefType"""
_UNUSED = """auto_scheduler autotvm meta_schedule relax rpc topi contrib.cc contrib.ndk
    relay.quantize"""
_BUILDING = "build optimize create_executor bind_params_by_name"
_ERRORS = "TVMError=Error DiagnosticError=Error OpNotImplemented=UnsupportedError"

# For each module, the homes of its names. `a=b` offers `b` as `a`, and `*` offers all.
NAMES: dict[str, dict[str, str]] = {
    "tvm": {"relayvm": "IRModule cpu cuda gpu=cuda TVMError=Error", "._targets": "device"},
    "tvm._ffi": {},
    "tvm.error": {"relayvm": _ERRORS},
    "tvm.ir": {
        "relayvm": f"""IRModule GlobalVar Constructor TypeData Span RelayExpr=Expr BaseExpr=Expr
            BaseFunc=Function structural_hash {_TYPES}""",
        "relayvm.ir": "Op",
        "relayvm.ir.attrs": "Attrs DictAttrs=Attrs",
        "._objects": """Array Map make_node save_json load_json structural_equal
            assert_structural_equal""",
    },
    "tvm.instrument": {"relayvm.instrument": "*"},
    "tvm.transform": {"relayvm.transform": f"{_PASS_MANAGER} PrintIR"},
    "tvm.parser": {"relayvm": "parse parse_expr fromtext"},
    "tvm.nd": {
        "relayvm": "cpu cuda gpu=cuda",
        "._targets": "device",
        "._arrays": "NDArray array empty from_dlpack",
    },
    "tvm.target": {"._targets": "Target cuda"},
    "tvm.te": {"._objects": "var=size_var size_var"},
    "tvm.tir": {"._objects": "Any IntImm FloatImm const Var=SizeVar SizeVar"},
    "tvm.testing": {"._helpers": "assert_allclose"},
    # Running
    "tvm.runtime": {
        "relayvm": "cpu cuda save_param_dict save_param_dict_to_file",
        "relayvm.target": "Device",
        "._arrays": "NDArray",
        "._targets": "device enabled",
        "._libraries": "load_module load_param_dict load_param_dict_from_file",
        "._modules": "Module BenchmarkResult",
        "._objects": "convert const",
    },
    "tvm.runtime.container": {"._objects": "ADT tuple_object", "builtins": "String=str"},
    "tvm.runtime.vm": {"._libraries": "Executable", "._machines": "VirtualMachine"},
    "tvm.runtime.profiler_vm": {"._machines": "VirtualMachineProfiler"},
    "tvm.contrib": {},
    "tvm.contrib.graph_executor": {"._machines": "GraphModule create"},
    "tvm.contrib.utils": {"._helpers": "tempdir=TempDirectory TempDirectory"},
    "tvm.contrib.download": {"._helpers": "download download_testdata"},
    # Relay
    "tvm.relay": {
        "relayvm": "*",
        "relayvm.prelude": "Prelude",
        "relayvm.transform": "build_config=PassContext",
        "._building": _BUILDING,
        "._libraries": "load_param_dict",
    },
    "tvm.relay.expr": {"relayvm.expr": "*", "relayvm": "RelayExpr=Expr"},
    "tvm.relay.function": {"relayvm": "Function", "._objects": "FunctionWithFields"},
    "tvm.relay.op": {"relayvm.op": "*", "relayvm": "const"},
    "tvm.relay.nn": {"._operators": "*"},
    "tvm.relay.qnn": {"relayvm.qnn": "*", "._operators": "conv2d=quantized_conv2d"},
    "tvm.relay.qnn.transform": {"._passes": "CanonicalizeOps=CanonicalizeQnnOps Legalize"},
    "tvm.relay.annotation": {"relayvm.annotation": "*", "._operators": "on_device"},
    **{
        f"tvm.relay.{name}": {f"relayvm.{name}": "*"}
        for name in ("analysis", "dataflow_pattern", "image", "loops", "prelude", "ty", "vision")
    },
    "tvm.relay.transform": {
        "relayvm.transform": "*",
        "._layouts": "ConvertLayout",
        "._precision": "ToMixedPrecision",
        "._passes": """AlterOpLayout AnnotateSpans CanonicalizeOps FakeQuantizationToInteger
            FastMath FlattenAtrousConv FoldConstantExpr FoldExplicitPadding FoldScaleAxis
            BackwardFoldScaleAxis=FoldScaleAxis ForwardFoldScaleAxis=FoldScaleAxis Legalize
            MergeComposite ToANormalFormExpr ToBasicBlockNormalForm""",
    },
    "tvm.relay.frontend": {"._importers": "from_onnx from_tensorflow from_keras from_pytorch"},
    "tvm.relay.frontend.common": {"._passes": "infer_type infer_shape"},
    "tvm.relay.testing": {"._passes": "run_opt_pass run_infer_type"},
    "tvm.relay.build_module": {"._building": _BUILDING},
    "tvm.relay.backend": {"._building": "Executor Runtime"},
    "tvm.relay.backend.vm": {"._building": "compile VMCompiler"},
    "tvm.relay.backend.interpreter": {"._building": "ConstructorValue"},
    # Scripts often import these and never use them.
    **{f"tvm.{name}": {} for name in _UNUSED.split()},
}

# Other paths to the same modules.
_PATHS = {
    "tvm.error": "tvm._ffi.base",
    "tvm.ir": "tvm.container tvm.ir.attrs tvm.ir.base tvm.ir.container tvm.ir.expr tvm.ir.module "
    "tvm.ir.op tvm.ir.tensor_type tvm.ir.type",
    "tvm.instrument": "tvm.ir.instrument",
    "tvm.transform": "tvm.ir.transform",
    "tvm.tir": "tvm.tir.expr",
    "tvm.nd": "tvm.runtime.ndarray",
    "tvm.runtime": "tvm.runtime.module tvm.runtime.params",
    "tvm.contrib.graph_executor": "tvm.contrib.graph_runtime",
    "tvm.relay": "tvm.relay.adt tvm.relay.base tvm.relay.expr_functor tvm.relay.param_dict "
    "tvm.relay.parser tvm.relay.scope_builder",
    "tvm.relay.op": "tvm.relay.op.algorithm tvm.relay.op.op tvm.relay.op.reduce "
    "tvm.relay.op.tensor tvm.relay.op.transform",
    "tvm.relay.nn": "tvm.relay.op.nn",
    "tvm.relay.image": "tvm.relay.op.image",
    "tvm.relay.vision": "tvm.relay.op.vision",
    "tvm.relay.annotation": "tvm.relay.op.annotation",
    "tvm.relay.qnn": "tvm.relay.qnn.op tvm.relay.qnn.op.qnn",
    "tvm.relay.backend.vm": "tvm.relay.vm",
}
SAME = {path: original for original, paths in _PATHS.items() for path in paths.split()}

# The last parts of names that are left out, and the advice for each.
LEFT_OUT = {
    "te tir topi script build lower arith relax": "There are no tensor expressions or schedules. "
    "Compile Relay with relay.build, and define an operator as docs/adding-an-operator.md shows.",
    "autotvm auto_scheduler meta_schedule": "Nothing needs tuning: call relay.build directly.",
    "rpc": "There is no RPC. Compile for the other machine's target, and copy the file that "
    "export_library writes, or use `relayvm serve`.",
    "gradient FirstOrderGradient LazyGradientInit check_grad checkpoint": "There are no gradients. "
    "Train in a framework, and import the result.",
    "AnnotateTarget MergeCompilerRegions PartitionGraph CollagePartition compiler_begin "
    "compiler_end register_func get_global_func cblas cublas cudnn dnnl mkl nvcc cc ndk": "There "
    'are no outside code generators, libraries or linkers. Compile all for "llvm" or "cuda".',
    "opencl cl vulkan metal rocm hexagon webgpu micro": 'The targets are "llvm" and "cuda".',
    "quantize simulated_quantize simulated_dequantize": "Import a quantised model, or pass "
    "precision=8 to relayvm.vm.compile.",
    "from_tflite from_mxnet from_caffe from_caffe2 from_coreml from_darknet from_paddle "
    "from_oneflow": "Convert the model to ONNX, and use from_onnx.",
    "CombineParallelConv2D CombineParallelDense CombineParallelBatchMatmul BatchingOps "
    "CanonicalizeCast DivToMul EtaExpand PartialEvaluate PlanDevices ManifestLifetimes "
    "SimplifyFCTranspose SplitArgs ToCPS Defunctionalization": "Compiling does not need that "
    "pass, so leave it out.",
    "requantize_config": "Pass rounding= and compute_dtype= to qnn.requantize.",
    "register register_op_attr register_compute register_strategy register_alter_op_layout "
    "register_legalize": "Define an operator as docs/adding-an-operator.md shows.",
    "debugger debug_executor debug_get_output": "Use relayvm.debug, as docs/debugging.md shows.",
    "move_late_bound_consts get_late_bound_consts load_late_bound_consts "
    "load_late_bound_consts_from_map share_params": "The weights stay in the library. "
    "Machines share an Executable, and processes share relayvm.vm.load(path, mapped=True).",
    "StaticTensorArrayOps TensorArrayOps": "Use a List of tensors.",
    "ShapeVar TypeKind TypeRelation TypeConstraint": 'Name the sizes, as in shape=("batch", 4).',
}
