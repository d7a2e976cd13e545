"""Looking inside a model: its nodes, values, passes and kernels, and a paused run of the VM."""

from relayvm._faces import hand_on as _hand_on

# Lazily, since stepping through a saved file needs no compiler.
__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "debug.comparing": "Comparison compare",
        "debug.cutting": "cut",
        "debug.drawing": "Drawing draw",
        "debug.finding": "Node find node",
        "debug.lowering": "Kernel kernel kernels",
        "debug.stages": "Stage Stages passes",
        "debug.stepping": "Stepper",
        "debug.text": "show",
        "debug.tracing": "Record Trace trace",
    },
)
