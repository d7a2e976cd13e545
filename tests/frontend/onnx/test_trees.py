"""Random forests with every kind of test, and missing values, against ONNX Runtime."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from onnx import numpy_helper

import relayvm
from relayvm import vm
from relayvm.ops.trees import tree_ensemble
from tests.frontend.onnx.nodes import node_model
from tests.frontend.oracle import assert_same, ints, reference, runners

MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
# Thresholds and features are both drawn from these, so that they often tie.
VALUES = [
    -np.inf,
    -2,
    -1,
    -1e-45,
    -0.0,
    0,
    1e-45,
    0.1,
    1,
    np.nextafter(np.float32(1), 2),
    3,
    np.inf,
]
FEATURES = 5


def rows(count, dtype="float32"):
    values = np.float32([*VALUES, np.nan]) if "float" in dtype else range(-3, 4)
    return np.random.default_rng(count).choice(values, (count, FEATURES)).astype(dtype)


def forest(kind, targets_of, trees=19, depth=5, low=-1.0, is_chain=False):
    """The attributes for some trees. `targets_of` gives the targets that a tree's leaves have."""
    random, found = np.random.default_rng(trees), defaultdict(list)

    def grow(tree, numbers, levels):
        number, at = next(numbers), len(found["nodes_modes"])
        is_leaf = levels == 0 or (not is_chain and random.random() < 0.15)
        node = {
            "treeids": tree,
            "nodeids": number,
            "modes": "LEAF" if is_leaf else "BRANCH_EQ" if is_chain else random.choice(MODES),
            "featureids": int(random.integers(FEATURES)),
            "values": float(np.float32(random.choice(VALUES))),
            "missing_value_tracks_true": int(random.integers(2)) * (not is_chain),
            "truenodeids": 0,
            "falsenodeids": 0,
        }
        for name, value in node.items():
            found[f"nodes_{name}"].append(value)
        for target in targets_of(tree) if is_leaf else ():
            weight = random.uniform(low, 1) / trees
            vote = {"treeids": tree, "nodeids": number, "ids": target, "weights": weight}
            for name, value in vote.items():
                found[f"{kind}_{name}"].append(value)
        if not is_leaf:
            found["nodes_truenodeids"][at] = grow(tree, numbers, 0 if is_chain else levels - 1)
            found["nodes_falsenodeids"][at] = grow(tree, numbers, levels - 1)
        return number

    for tree in range(trees):
        grow(tree, itertools.count(), depth)
    return dict(found)


def model_and_feed(op_type, x, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else 1
    return node_model(op_type, x, domain="ai.onnx.ml", outputs=outputs, **attributes)


def check(op_type, dtype="float32", counts=(1, 300), is_whole=False, **attributes):
    model, _ = model_and_feed(op_type, rows(1, dtype), **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    feeds = [{"x0": x.round() if is_whole else x} for x in (rows(n, dtype) for n in counts)]
    wanted = [reference(model, feed) for feed in feeds]
    for run in runners(model):
        assert_same([run(feed) for feed in feeds], wanted)


TARGETS = {
    "one": lambda tree: [0],
    "a tree for each": lambda tree: [tree % 3],
    "all at once": lambda tree: [0, 1, 2],
    "some in each": lambda tree: [tree % 2, 2],
}


@pytest.mark.sample(8)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", TARGETS)
def test_regressor(targets, aggregate):
    count = 1 if targets == "one" else 3
    trees = forest("target", TARGETS[targets])
    settings = {"aggregate_function": aggregate, "base_values": [0.5, -1.0, 2.0][:count]}
    check("TreeEnsembleRegressor", n_targets=count, **settings, **trees)


@pytest.mark.parametrize("aggregate", ["SUM", "MIN"])
def test_a_large_forest_is_walked_in_parts(aggregate, monkeypatch):
    monkeypatch.setattr("relayvm.ops.trees.CACHED_NODES", 100)
    trees = forest("target", TARGETS["a tree for each"], trees=101, depth=3)
    check("TreeEnsembleRegressor", n_targets=3, aggregate_function=aggregate, **trees)


@pytest.mark.sample(3)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_a_regressor_transforms_its_scores(count, transform):
    trees = forest("target", lambda tree: range(count), trees=3, low=0.7)
    check("TreeEnsembleRegressor", n_targets=count, post_transform=transform, **trees)


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32"])
def test_other_features_than_float32(dtype):
    trees = forest("class", TARGETS["all at once"])
    check("TreeEnsembleClassifier", dtype, classlabels_int64s=[4, 2, 9], **trees)


def test_float64_thresholds_tell_apart_what_float32_cannot():
    trees = forest("target", TARGETS["one"])
    for name, shift in [("nodes_values", -1e-12), ("target_weights", 0)]:
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(trees.pop(name)) + shift)
    check("TreeEnsembleRegressor", "float64", n_targets=1, **trees)


@pytest.mark.parametrize(("trees", "depth"), [(1, 0), (1, 4), (40, 45)])
def test_any_number_and_depth_of_trees(trees, depth):
    grown = forest("target", TARGETS["one"], trees, depth, is_chain=depth > 9)
    check("TreeEnsembleRegressor", counts=(0, 1, 9, 1000), n_targets=1, **grown)


@pytest.mark.sample(8)
@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("base", [[], [0.05]], ids=len)
@pytest.mark.parametrize("low", [-1, 0], ids=["margins", "probabilities"])
def test_two_classes_with_one_score(low, base, transform):
    settings = {"post_transform": transform, **({"base_values": base} if base else {})}
    trees = forest("class", TARGETS["one"], trees=3, low=low)
    check("TreeEnsembleClassifier", classlabels_int64s=[7, 3], **settings, **trees)


@pytest.mark.sample(4)
@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("targets", ["a tree for each", "all at once"])
def test_three_classes(targets, transform):
    settings = {"post_transform": transform, "base_values": [0.1, 0.0, -0.1]}
    trees = forest("class", TARGETS[targets])
    check("TreeEnsembleClassifier", classlabels_int64s=[4, 2, 9], **settings, **trees)


def test_two_classes_with_a_score_each_are_like_any_number():
    trees, x = forest("class", lambda tree: [tree % 2]), rows(50)
    settings = {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2]}
    model, feed = model_and_feed(
        "TreeEnsembleClassifier", x, classlabels_int64s=[7, 3], **settings, **trees
    )
    as_regressor = {name.replace("class_", "target_"): value for name, value in trees.items()}
    (want,) = reference(
        *model_and_feed("TreeEnsembleRegressor", x, n_targets=2, **settings, **as_regressor)
    )
    for run in runners(model):
        assert_same(run(feed), [np.array([7, 3])[want.argmax(1)], want])


def with_leaves_apart(dtype, trees=5):
    """Full trees of depth 3 in the form of `TreeEnsemble`, some of whose nodes test sets."""
    random, count = np.random.default_rng(0), 7 * trees
    modes = random.choice([0, 1, 2, 3, 4, 5, 6, 6, 6], count).astype("uint8")
    sets = [
        [*random.choice(range(-2, 4), random.integers(1, 7)), np.nan] for _ in modes[modes == 6]
    ]
    tree, at = np.divmod(np.arange(count), 7)
    first = np.where(at >= 3, 8 * tree + 2 * (at - 3), 7 * tree + 2 * at + 1)
    tensors = {
        "nodes_splits": np.float32(random.choice(VALUES, count)).astype(dtype),
        "membership_values": np.concatenate(sets).astype("float32").astype(dtype),
        "leaf_weights": random.uniform(-1, 1, 8 * trees).astype(dtype),
        "nodes_modes": modes,
    }
    lists = {
        "tree_roots": np.arange(0, count, 7),
        "nodes_featureids": random.integers(FEATURES, size=count),
        "nodes_missing_value_tracks_true": random.integers(2, size=count),
        "nodes_truenodeids": first,
        "nodes_falsenodeids": first + 1,
        "nodes_trueleafs": 1 * (at >= 3),
        "nodes_falseleafs": 1 * (at >= 3),
        "leaf_targetids": random.integers(2, size=8 * trees),
    }
    found = {name: numpy_helper.from_array(tensor) for name, tensor in tensors.items()}
    return found | {name: x.tolist() for name, x in lists.items()} | {"n_targets": 2, "ml_opset": 5}


@pytest.mark.parametrize(
    ("dtype", "aggregate", "transform"), [("float32", 1, 1), ("float64", 0, 2), ("float32", 2, 0)]
)
def test_tree_ensemble(dtype, aggregate, transform):
    settings = {"aggregate_function": aggregate, "post_transform": transform}
    # ONNX Runtime looks only the whole part of a feature up in a set.
    check("TreeEnsemble", dtype, is_whole=True, **settings, **with_leaves_apart(dtype))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 999, "tree 0 has no node 999"),
        ("nodes_nodeids", 1, "same number"),
        ("nodes_nodeids", -1, "numbers from 0"),
        ("nodes_featureids", -1, "feature -1"),
        ("nodes_featureids", FEATURES, f"test feature {FEATURES}"),
        ("nodes_modes", "BRANCH_MAYBE", "BRANCH_MAYBE"),
        ("nodes_values", None, "differ in length"),
        ("target_ids", 1, "target 1"),
        ("target_nodeids", 0, "not a leaf"),
    ],
)
def test_a_wrong_forest_names_its_fault(name, value, cause):
    trees = forest("target", TARGETS["one"], trees=2)
    trees[name][:1] = [] if value is None else [value]
    model, _ = model_and_feed("TreeEnsembleRegressor", rows(1), n_targets=1, **trees)
    with pytest.raises(relayvm.Error, match=cause):
        relayvm.import_model(model)


def test_too_few_features_fail_the_run():
    trees = forest("target", TARGETS["one"])
    model, _ = model_and_feed(
        "TreeEnsembleRegressor", rows(1), hides_sizes=True, n_targets=1, **trees
    )
    with pytest.raises(relayvm.ExecutionError, match="test feature 4"):
        vm.VirtualMachine(vm.compile(relayvm.import_model(model))).run(rows(3)[:, :4])


def test_any_tables_stay_within_their_memory():
    shapes = {"nodes": (5, 4), "roots": (1, 2, 3), "starts": (1, 2)}
    x = relayvm.var("x", shape=(9, FEATURES))
    nodes, roots, starts = (
        relayvm.var(name, shape=to, dtype="int32") for name, to in shapes.items()
    )
    leaves = np.ones((3, 2), "float32")
    call = tree_ensemble(x, ints(0, -5, 2), nodes, leaves, roots, ints([30, 3]), starts, targets=3)
    machine = vm.VirtualMachine(vm.compile(relayvm.IRModule.from_expr(call)))
    random, words = np.random.default_rng(0), np.int32([-(2**31), -1, *range(24), 2**31 - 1])
    for _ in range(50):
        tables = {name: random.choice(words, shape) for name, shape in shapes.items()}
        assert (machine.run(x=rows(9), **tables).numpy().sum(2) == 2 * 3 * 2).all()
