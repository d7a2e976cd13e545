"""The operators of `ai.onnx.ml` other than trees, against ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import relayvm
from tests.frontend.onnx.nodes import check_node, floats, node_model
from tests.frontend.oracle import assert_same, ints, normal, reference, runners

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
X = normal(20, 4)


def check(op_type, *inputs, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else 1
    check_node(op_type, *inputs, domain="ai.onnx.ml", outputs=outputs, **attributes)


def listed(*shape):
    return normal(*shape).ravel().tolist()


@pytest.mark.sample(4)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("scores", "labels"), [(1, [5, 2]), (2, [5, 2]), (3, [5, 2, 8])])
def test_linear_classifier(scores, labels, transform):
    weights = {"coefficients": listed(scores, 4), "intercepts": listed(scores)}
    check("LinearClassifier", X, classlabels_ints=labels, post_transform=transform, **weights)


@pytest.mark.sample(2)
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize(("x", "targets"), [(X, 1), (X, 3), (X[0], 2)])
def test_linear_regressor(x, targets, transform):
    weights = {"coefficients": listed(targets, 4), "intercepts": listed(targets)}
    check("LinearRegressor", x, targets=targets, post_transform=transform, **weights)


def test_a_regressor_needs_an_intercept_for_each_target():
    with pytest.raises(relayvm.ParseError, match="1 intercepts for 2 targets"):
        check("LinearRegressor", X, targets=2, coefficients=listed(2, 4), intercepts=[1.0])


def support(kernel, count):
    vectors = listed(count, 4)
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": vectors}


@pytest.mark.parametrize(
    ("kernel", "one_class"), [("LINEAR", 0), ("POLY", 0), ("RBF", 1), ("SIGMOID", 0)]
)
def test_svm_regressor(kernel, one_class):
    weights = {"coefficients": listed(7), "rho": [0.1], "one_class": one_class}
    check("SVMRegressor", X, n_supports=7, **support(kernel, 7), **weights)


@pytest.mark.sample(4)
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("vectors", [[2, 3], [2, 1, 3], [2, 0, 3, 1]], ids=len)
def test_svm_classifier(vectors, has_probabilities, transform):
    count, total = len(vectors), sum(vectors)
    pairs = count * (count - 1) // 2
    weights = {"coefficients": listed(count - 1, total), "rho": list(normal(pairs) / 9)}
    if has_probabilities:
        weights |= {"prob_a": [-3.0] * pairs, "prob_b": listed(pairs)}
    classes = {"classlabels_ints": [5, 2, 8, 1][:count], "vectors_per_class": vectors}
    settings = {**classes, **weights, **support("RBF", total)}
    check("SVMClassifier", X, post_transform=transform, **settings)


@pytest.mark.sample(1)
@pytest.mark.parametrize("labels", [[5, 2], [5, 2, 8]])
def test_svm_classifier_without_support_vectors(labels):
    weights = {"coefficients": listed(len(labels), 4), "rho": [0.2], "kernel_params": [0.0] * 3}
    check("SVMClassifier", X, classlabels_ints=labels, **weights)


GAPS = np.where(X > 1, np.nan, X.round())
WHOLE = (X * 2).astype("int64")


def tensor(*values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


FEATURES = [
    ("Scaler", [X], {"offset": listed(4), "scale": listed(1, 4)}),
    ("Scaler", [WHOLE], {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", [X.astype("float64") + 1e6], {"offset": [1e6], "scale": [1.0]}),
    *(("Normalizer", [np.r_[X, X[:1] * 0]], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [WHOLE[0]], {"norm": "L1"}),
    ("Imputer", [GAPS], {"imputed_value_floats": listed(4), "replaced_value_float": np.nan}),
    ("Imputer", [GAPS], {"imputed_value_floats": [9.0], "replaced_value_float": -1.0}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [1, 2, 3, 4], "replaced_value_int64": 0}),
    ("Binarizer", [X.round()], {"threshold": 1.0}),
    ("OneHotEncoder", [WHOLE], {"cats_int64s": [2, -1, 0]}),
    ("OneHotEncoder", [floats(1.5, np.nan, 0, -0.5)], {"cats_int64s": [0, 1]}),
    ("OneHotEncoder", [ints(3, 1)], {"cats_int64s": [1, 3], "zeros": 0}),
    ("LabelEncoder", [WHOLE], {"keys_int64s": [2, -1, 0, 2], "values_floats": listed(4)}),
    ("LabelEncoder", [GAPS], {"keys_floats": [np.nan, 0.0, -2.0], "values_int64s": [4, 5, 6]}),
    (
        "LabelEncoder",
        [GAPS.astype("float64")],
        {
            "keys_tensor": tensor(1, np.nan, 1, dtype="float64"),
            "values_tensor": tensor(4, 5, 6, dtype="int64"),
            "default_tensor": tensor(9, dtype="int64"),
            "ml_opset": 4,
        },
    ),
    ("ArrayFeatureExtractor", [normal(2, 3, 4), ints([3], [0])], {}),
    ("ArrayFeatureExtractor", [ints(7, 8, 9), ints(2, 2, 0, 1)], {}),
    ("FeatureVectorizer", [X, normal(20, 2, 2), X], {"inputdimensions": [3, 4, 6]}),
    ("FeatureVectorizer", [ints(1, 2), ints(3)], {"inputdimensions": [2, 1]}),
]


@pytest.mark.sample(12)
@pytest.mark.parametrize(("op_type", "inputs", "attributes"), FEATURES)
def test_features(op_type, inputs, attributes):
    check(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("OneHotEncoder", [ints(3, 2)], {"cats_int64s": [1, 3], "zeros": 0}),
        ("ArrayFeatureExtractor", [X, ints(4)], {}),
        ("Scaler", [X], {"offset": listed(3), "scale": listed(3)}),
        ("LinearRegressor", [X], {"coefficients": listed(3)}),
    ],
)
def test_features_that_do_not_fit_fail_the_run(op_type, inputs, attributes):
    model, feed = node_model(op_type, *inputs, domain="ai.onnx.ml", hides_sizes=True, **attributes)
    for run in runners(model):
        with pytest.raises(relayvm.ExecutionError):
            run(feed)


NAMES = ["cat", "ant", "bee"]
CLASSIFY = f"""name, scores = ai.onnx.ml.LinearClassifier<coefficients = {listed(3, 4)},
    intercepts = [0.0, 0.1, 0.2], classlabels_strings = ["cat", "ant", "bee"]>(x)"""
LOOK_UP = """scores = MatMul(x, w)  best = ArgMax<axis = 1>(scores)
    names = ai.onnx.ml.ArrayFeatureExtractor(table, best)  name = Reshape(names, flat)"""


def labelled(nodes, to):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[N, 4] x) => (string[N] label, seq(map(string, float)) chances)
        <string[3] table = {{"cat", "ant", "bee"}}, int64[1] flat = {{-1}}> {{
            {nodes}  label = Cast<to = {to}>(name)
            chances = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "ant", "bee"]>(scores) }}""")
    model.graph.initializer.append(numpy_helper.from_array(normal(4, 3), "w"))
    return model


@pytest.mark.parametrize("nodes", [CLASSIFY, LOOK_UP], ids=["classifier", "table"])
def test_string_labels_give_positions_and_a_zip_map_its_values(nodes):
    model = labelled(nodes, onnx.TensorProto.STRING)
    labels, chances = reference(model, {"x": X})
    want = [ints(*map(NAMES.index, labels)), floats(*([row[x] for x in NAMES] for row in chances))]
    for run in runners(model):
        assert_same(run({"x": X}), want)


def test_a_position_never_stands_in_for_a_string_that_is_read():
    with pytest.raises(relayvm.UnsupportedError, match="can only be returned"):
        relayvm.import_model(labelled(CLASSIFY, onnx.TensorProto.INT64))
