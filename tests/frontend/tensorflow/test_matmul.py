import numpy as np
import pytest

import relayvm
from tests.compiler.witnesses import Witnesses, launches
from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

WHOLE = np.int8([[[100, -7], [3, 120]]])


def plain(a, b):
    return [
        tf.matmul(a, b),
        tf.matmul(a, a, transpose_a=True),
        tf.matmul(b, b, transpose_b=True),
        tf.matmul(a, normal(4, 5)),
    ]


def batched(a, b):
    return [
        tf.raw_ops.BatchMatMul(x=a, y=a, adj_y=True),
        tf.raw_ops.BatchMatMulV2(x=a, y=b),
        tf.raw_ops.BatchMatMulV2(x=b, y=a, adj_x=True, adj_y=True),
        tf.raw_ops.BatchMatMulV2(x=a, y=normal(5, 4), adj_y=True),
    ]


def with_weights(x):
    return [
        tf.einsum("abc,cde->abde", x, normal(4, 2, 5)),
        tf.einsum("abc,bcd->da", x, normal(3, 4, 5)),
        tf.einsum("dc,...c->...d", normal(5, 4), x),
        tf.einsum("abc,bcd->abd", x, normal(3, 4, 5)),
        tf.einsum("abc,cd->a", x, normal(4, 5)),
        tf.einsum("abc,d->adbc", x, normal(2)),
    ]


def equations(a, b):
    return [
        tf.einsum("bij,bkj->bki", a, b),
        tf.einsum("...ij,...kj->...ik", a, b),
        tf.einsum("bii->b", a),
        tf.einsum("bij,bkj->", a, b),
    ]


def attention(q, k, v):
    weights = tf.nn.softmax(tf.einsum("aecd,abcd->acbe", k, q))
    return tf.einsum("acbe,aecd->abcd", weights, v)


CASES = [
    case("MatMul", plain, normal(3, 4), normal(4, 2)),
    case("MatMul", tf.matmul, normal(3, 0), normal(0, 2)),
    case("BatchMatMul BatchMatMulV2", batched, normal(2, 1, 3, 4), normal(5, 4, 2)),
    case("BatchMatMulV3", lambda a: tf.matmul(a, a, output_type=tf.int32), WHOLE),
    case("Einsum", with_weights, normal(2, 3, 4)),
    case("Einsum", equations, normal(2, 3, 3), normal(2, 4, 3)),
    case("Einsum", attention, normal(2, 5, 3, 8), normal(2, 7, 3, 8), normal(2, 7, 3, 4)),
    case("MatrixDeterminant", tf.linalg.det, normal(2, 3, 3)),
]


@each(CASES)
def test_matmul(case):
    case.check()


def optimised(function, *shapes):
    specs = [tf.TensorSpec(shape) for shape in shapes]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return Witnesses(relayvm.import_model(concrete), levels=[3]).optimised


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.matmul(x, normal(8, 6)),
        lambda x: tf.einsum("abcd,de->abce", x, normal(8, 6)),
        lambda x: tf.einsum("abcd,cde->abe", x, normal(2, 8, 6)),
        lambda x: tf.einsum("efd,...d->...ef", normal(2, 6, 8), x),
    ],
)
def test_a_weight_is_packed(function):
    assert "packed_matmul" in optimised(function, [None, None, 2, 8]).bytecode


def test_attention_by_einsum_is_one_kernel():
    def function(x, memory):
        return attention(x, memory, memory)

    assert launches(optimised(function, [3, None, 2, 8], [3, None, 2, 8])) == 1


def test_a_label_does_not_broadcast():
    def products(a, b):
        return tf.einsum("bij,bjk->bik", a, b)

    lone = [normal(1, 3, 4), normal(2, 4, 5)]
    with pytest.raises(tf.errors.InvalidArgumentError):
        products(*lone)
    check(products, [normal(2, 3, 4), normal(2, 4, 5)], refused=[lone])
