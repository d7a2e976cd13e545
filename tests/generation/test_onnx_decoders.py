"""Decoders as Optimum and the onnxruntime-genai builder spell them, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import transformers
from onnx.numpy_helper import from_array

import relayvm
from relayvm import vm
from relayvm.frontend.generation.onnx_decoders import read_decoder

HEADER = """<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
decoder (int64[b, n] input_ids, int64[b, t] attention_mask, int64[b, n] position_ids,
         float[b, 2, p, 16] "past_key_values.0.key", float[b, 2, p, 16] "past_key_values.0.value")
    => (float[b, n, 50] logits,
        float[b, 2, t, 16] "present.0.key", float[b, 2, t, 16] "present.0.value")
{
    x = Gather(table, input_ids)
    q = MatMul(x, to_q)
    k = MatMul(x, to_k)
    v = MatMul(x, to_v)
    %s
    hidden = Add(x, mixed)
    %s
}"""
GROUPED = """
    sums = ReduceSum<keepdims = 0>(attention_mask, one)
    lasts = Sub(sums, one)
    last = Cast<to = 6>(lasts)
    length = Shape<start = 1>(attention_mask)
    total = Cast<to = 6>(length)
    mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (q, k, v, "past_key_values.0.key", "past_key_values.0.value", last, total, cos, sin)"""
STANDARD = """
    turned_q = RotaryEmbedding<num_heads = 4>(q, cos, sin, position_ids)
    turned_k = RotaryEmbedding<num_heads = 2>(k, cos, sin, position_ids)
    flags = Cast<to = 9>(attention_mask)
    row = Unsqueeze(flags, middle)
    rows = Unsqueeze(input_ids, outer)
    every = Equal(rows, rows)
    mask = And(row, every)
    mixed, "present.0.key", "present.0.value" = Attention
        <q_num_heads = 4, kv_num_heads = 2, is_causal = 1>
        (turned_q, turned_k, v, mask, "past_key_values.0.key", "past_key_values.0.value")"""
PLAIN_HEAD = "logits = MatMul(hidden, head)"
OTHER_HEAD = "raw = MatMul(hidden, head) logits = Softmax(raw)"
# It adds a vector for each position, and counts those itself from the length of its past.
COUNTING = """
    before = Shape<start = 2, end = 3>("past_key_values.0.key")
    sizes = Shape(input_ids)
    ones = Expand(one, sizes)
    counts = CumSum<exclusive = 1>(ones, one)
    places = Add(counts, before)""" + STANDARD.replace("position_ids", "places")
COUNTING_HEAD = "own = Gather(learned, places) all = Add(hidden, own) logits = MatMul(all, head)"


def saved(folder, attention, head=PLAIN_HEAD):
    model, random = onnx.parser.parse_model(HEADER % (attention, head)), np.random.default_rng(0)
    shapes = {
        "table": (50, 64),
        "to_q": (64, 64),
        "to_k": (64, 32),
        "to_v": (64, 32),
        "head": (64, 50),
        "learned": (200, 64),
    }
    weights = {name: random.standard_normal(shape, "float32") / 3 for name, shape in shapes.items()}
    angles = np.outer(np.arange(200), 0.5 ** np.arange(8)).astype("float32")
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    weights |= {"one": np.array([1]), "middle": np.array([1, 2]), "outer": np.array([1, 3])}
    model.graph.initializer.extend(from_array(value, name) for name, value in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def greedy(path, tokens, count):
    session, tokens = onnxruntime.InferenceSession(path), list(tokens)
    for _ in range(count):
        feed = {x.name: np.zeros((1, 2, 0, 16), "float32") for x in session.get_inputs()}
        feed["input_ids"], feed["position_ids"] = np.array([tokens]), np.arange(len(tokens))[None]
        feed["attention_mask"] = np.ones_like(feed["input_ids"])
        tokens.append(int(session.run(None, feed)[0][0, -1].argmax()))
    return tokens[-count:]


@pytest.mark.parametrize(
    ("attention", "head"),
    [(GROUPED, PLAIN_HEAD), (STANDARD, OTHER_HEAD), (COUNTING, COUNTING_HEAD)],
    ids=["genai", "standard", "counting"],
)
def test_a_decoder_generates_in_place(attention, head, tmp_path):
    path = saved(tmp_path, attention, head)
    settings = {"model": {"context_length": 200, "eos_token_id": [3, 4]}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings), "utf-8-sig")
    module = relayvm.import_generator(tmp_path)
    generator = relayvm.Generator(vm.VirtualMachine(vm.compile(module)))
    assert (generator.context, generator.stop, generator.vocabulary) == (200, (3, 4), 50)
    prompts = [np.random.default_rng(n).integers(0, 50, n).tolist() for n in (1, 6, 140)]
    wanted = [greedy(path, each, 8) for each in prompts]
    assert [list(generator.stream(x, max_new_tokens=8, stop=())) for x in prompts] == wanted
    assert generator.generate(prompts, max_new_tokens=8, stop=()) == wanted
    assert generator._can_pad == (attention != COUNTING)
    extends = [line for line in str(relayvm.debug.plan(module)).splitlines() if "extend(" in line]
    assert len(extends) > 4 and all("in place" in line for line in extends)


@pytest.mark.parametrize(("name", "stop"), [("onnx", [3]), ("another", [])])
def test_settings_come_from_the_models_own_folder(name, stop, tmp_path, monkeypatch):
    (folder := tmp_path / name).mkdir()
    path = saved(folder, GROUPED)
    (folder / "ort_config.json").write_text("{}")
    (tmp_path / "config.json").write_text('{"eos_token_id": 3}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": null}')
    monkeypatch.chdir(folder)
    for spelling in (path, path.relative_to(folder)):
        assert read_decoder(spelling)[1].stop == stop
    (folder / "ort_config.json").unlink()
    assert read_decoder(path)[1].stop == stop


@pytest.mark.parametrize("kind", ["longrope", "su"])
def test_longrope_limits_the_context_in_its_older_spellings(kind, tmp_path):
    config = {"hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 200}
    config["rope_scaling"] = {"type": kind, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    config["original_max_position_embeddings"] = 50
    (tmp_path / "config.json").write_text(json.dumps(config))
    rotation = transformers.Phi3Config.from_pretrained(tmp_path).rope_parameters
    assert rotation["rope_type"] == "longrope"
    context = read_decoder(saved(tmp_path, GROUPED))[1].context
    assert context == rotation["original_max_position_embeddings"]


SWITCHED_TABLES = """
    shape = Shape(attention_mask)
    axis = Constant<value = int64 {1}>()
    seen = Gather(shape, axis)
    original = Constant<value = int64 {12}>()
    is_long = Greater(seen, original)
    cosines, sines = If(is_long)<
        then_branch = long () => (float[200, 8] c, float[200, 8] s)
            { c = Identity(sin) s = Identity(cos) },
        else_branch = short () => (float[200, 8] c, float[200, 8] s)
            { c = Identity(cos) s = Identity(sin) }>""" + GROUPED.replace(
    "cos, sin", "cosines, sines"
)
SHIFTED_POSITIONS = """
    furthest = ReduceMax<keepdims = 0>(position_ids)
    original = Constant<value = int64 {12}>()
    is_long = GreaterOrEqual(furthest, original)
    halves = Cast<to = 7>(is_long)
    offset = Mul(halves, original)
    places = Add(offset, position_ids)""" + STANDARD.replace("position_ids", "places")


@pytest.mark.parametrize("attention", [SWITCHED_TABLES, SHIFTED_POSITIONS], ids=["if", "shift"])
def test_longrope_in_the_graph_limits_the_context(attention, tmp_path):
    path = saved(tmp_path, attention)
    (tmp_path / "genai_config.json").write_text('{"model": {"context_length": 200}}')
    generator = relayvm.Generator(vm.VirtualMachine(vm.compile(relayvm.import_generator(path))))
    prompt = [7, 8, 9, 10, 11, 12]
    assert generator.context == 12
    assert list(generator.stream(prompt, max_new_tokens=20)) == greedy(path, prompt, 7)


def test_longrope_in_a_providers_options_limits_the_context(tmp_path):
    options = {"provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "12"}}]}
    settings = {"model": {"context_length": 200, "decoder": {"session_options": options}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    assert read_decoder(saved(tmp_path, GROUPED))[1].context == 12


def test_a_setting_is_a_whole_number_however_it_is_written(tmp_path):
    path, file = saved(tmp_path, GROUPED), tmp_path / "config.json"
    file.write_text('{"model": "mine", "eos_token_id": 12.0, "n_positions": 2e2}')
    settings = read_decoder(path)[1]
    assert (settings.stop, settings.context) == ([12], 200)
    for key in ("eos_token_id", "n_positions"):
        file.write_text(json.dumps({key: "12"}))
        with pytest.raises(relayvm.ParseError, match=f"{key}.* must be a whole number, not '12'"):
            relayvm.import_generator(path)


def test_other_onnx_models_are_refused(tmp_path):
    path = saved(tmp_path, GROUPED)
    model = onnx.load(path)
    model.graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1]))
    onnx.save(model, tmp_path / "merged.onnx")
    with pytest.raises(relayvm.UnsupportedError, match='also takes "use_cache_branch"'):
        relayvm.import_generator(tmp_path / "merged.onnx")
    with pytest.raises(relayvm.InputError, match="several models"):
        relayvm.import_generator(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(relayvm.ParseError, match="json is not a JSON object"):
        relayvm.import_generator(path)
    del model.graph.input[3:]
    onnx.save(model, path)
    with pytest.raises(relayvm.UnsupportedError, match="not a decoder with a cache"):
        relayvm.import_generator(path)
