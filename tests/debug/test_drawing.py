"""Graphviz itself reads what is drawn."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm._text import one_line
from tests.debug import models

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def read(drawing):
    """The first line of each node's label, those in each box, and the edges between them."""
    graph = json.loads(subprocess.check_output(["dot", "-Tdot_json"], input=drawing.dot.encode()))
    nodes = {x["_gvid"]: x["label"].split("\\n")[0] for x in graph["objects"] if "nodes" not in x}
    boxes = [(x, {nodes[n] for n in x["nodes"]}) for x in graph["objects"] if "nodes" in x]
    edges = {(nodes[edge["tail"]], nodes[edge["head"]]) for edge in graph["edges"]}
    return set(nodes.values()), boxes, edges


@needs_graphviz
@pytest.mark.parametrize("fused", [False, True])
def test_the_edges_are_the_sources(fused):
    source = models.layer_proto().graph.node
    makers = {"x": "x"} | {node.output[0]: node.name for node in source}
    _, boxes, edges = read(debug.draw(models.layer(), fused=fused))
    assert edges == {(makers[x], node.name) for node in source for x in node.input if x in makers}
    groups = [inside for box, inside in boxes if box["label"] == "fused"]
    assert groups == [set(kernel.nodes) for kernel in debug.kernels(models.layer())] * fused


@needs_graphviz
def test_control_flow_is_in_boxes():
    boxes = {box["label"]: inside for box, inside in read(debug.draw(models.tree()[0]))[1]}
    assert list(boxes) == ["@main", "@weigh", "Leaf", "Fork"]
    assert boxes["Leaf"] == {"x", "bent"}
    boxes = {box["label"]: inside for box, inside in read(debug.draw(models.countdown()))[1]}
    assert "/root/Sqrt" in boxes["then"] < boxes["/left/Loop"] < boxes["@main"]


@needs_graphviz
def test_a_group_with_two_results_and_the_part_around_a_node():
    mod = relayvm.parse("""def @main(%x: Tensor[(n), float32]) {
        let %a = exp(%x); let %b = tanh(%a); let %c = sort(%a); let %d = sort(%b); (%c, %d)
    }""")
    assert read(debug.draw(mod, fused=True))[2] == read(debug.draw(mod))[2]
    assert read(debug.draw(mod, around="b", reach=1))[0] == {"a", "b", "d"}


@needs_graphviz
def test_each_use_of_a_kernel_has_its_own_time():
    mod = relayvm.parse("""def @main(%x: Tensor[(n), float32], %y: Tensor[(m), float32]) {
        let %first = exp(%x); let %second = exp(%y); (%first, %second)
    }""")
    profile = vm.VirtualMachine(vm.compile(mod)).profile(np.ones(9999, np.float32), [1])
    events = json.loads(profile.chrome_trace())["traceEvents"][1:]
    boxes = [box for box, _ in read(debug.draw(mod, profile=profile))[1][1:]]
    times = [float(box["label"].split()[0].replace(",", "")) for box in boxes]
    assert times == pytest.approx([event["dur"] for event in events], abs=0.06)
    greens = [int(box["fillcolor"][3:5], 16) for box in boxes]
    assert greens[np.argmax(times)] == min(greens) == 120
    with pytest.raises(relayvm.InputError, match="of another module"):
        debug.draw(models.layer(), profile=profile)


@needs_graphviz
def test_names_stay_text():
    svg = ElementTree.fromstring(debug.draw(models.hostile()).svg)
    assert one_line(models.HOSTILE) in [x.text for x in svg.findall(".//{*}text")]
    tips = [x.get("{http://www.w3.org/1999/xlink}title") for x in svg.findall(".//{*}a")]
    tips = [tip.replace("\N{REVERSE SOLIDUS OPERATOR}", "\\") for tip in tips]
    assert any(tip.startswith(one_line(models.HOSTILE)) for tip in tips)
    tags = {element.tag.partition("}")[2] for element in svg.iter()}
    assert tags <= {"svg", "g", "a", "title", "text", "path", "polygon"}


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="'fuse'"):
        debug.draw(models.layer(), fuse=True)


def test_without_graphviz(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    drawing = debug.draw(models.layer())
    drawing.save(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text() == drawing.dot
    assert drawing._repr_svg_() is None
    with pytest.raises(relayvm.UnsupportedError, match="needs Graphviz"):
        drawing.save(tmp_path / "graph.svg")
    with pytest.raises(relayvm.InputError, match="must end in"):
        drawing.save(tmp_path / "graph.jpg")
