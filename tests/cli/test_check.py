from tests.debug.test_checking import onnx_converter, wrong

INPUTS = "'ids=[[1, 2]]' 'mask=[[1, 0.5]]' 'bias=[1, 2, 3, 4]'"
VERDICT = 'relayvm and ONNX Runtime part at node "weighted" (Mul).'


def test_the_command(shell):
    [line] = shell.output(f"check encoder.onnx {INPUTS}").splitlines()
    assert line.startswith("relayvm and ONNX Runtime agree")
    with wrong(onnx_converter("Mul")):
        status, output, errors = shell.run("check encoder.onnx --size batch=2")
        assert (status, errors) == (1, "")
        assert output.startswith(VERDICT) and "of 8 elements" in output
        assert output.endswith('(These were made up: "ids", "mask", "bias".)\n')
        assert "agree" in shell.output(f"check encoder.onnx {INPUTS} --tolerance 0.1")
        assert "agree" in shell.output("check encoder.onnx --outputs vectors 'ids=[[1]]'")
    assert "already compiled" in shell.error("check encoder.rvm")


def test_at_the_prompt(script):
    with wrong(onnx_converter("Mul")):
        lines, errors = script(":check\ndef @main() { 1 }\n:check\n", f"encoder.onnx {INPUTS}")
    assert VERDICT in lines
    assert "needs @main as it came from ONNX" in errors
