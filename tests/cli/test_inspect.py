from relayvm import vm


def test_the_signature_and_the_statistics(shell):
    exe, lines = vm.load("encoder.rvm"), shell.output("inspect encoder.rvm").splitlines()
    assert lines[:6] == [
        "main",
        "  input   ids      int64[batch, tokens]",
        "  input   mask     float32[batch, tokens]",
        "  input   bias     float32[4]",
        "  output  pooled   float32[batch, 4]",
        "  output  vectors  float32[batch, tokens, 4]",
    ]
    rows = [line.split() for line in lines]
    assert ["kernels", str(exe.stats["kernels"])] in rows
    assert ["file", "size", f"{len(exe.save()) / 1000:.1f}", "kB"] in rows


def test_bytecode_is_shown_when_asked_for(shell):
    bytecode = vm.load("counter.rvm").bytecode
    assert bytecode in shell.output("inspect counter.rvm --bytecode")
    assert bytecode not in shell.output("inspect counter.rvm")
