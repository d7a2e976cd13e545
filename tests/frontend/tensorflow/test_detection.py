import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

BOXES, SCORES = normal(20, 4) * 0.4 + 0.5, np.abs(normal(20))
raw = tf.raw_ops


def hard(boxes, scores):
    common = {"boxes": boxes, "scores": scores, "max_output_size": 16, "iou_threshold": 0.1}
    return [
        raw.NonMaxSuppression(**common),
        raw.NonMaxSuppressionV2(**common),
        raw.NonMaxSuppressionV3(**common, score_threshold=0.4),
        raw.NonMaxSuppressionV4(**common, score_threshold=0.4, pad_to_max_output_size=True),
    ]


def soft(boxes, scores, sigma, most=25, pads=False):
    return raw.NonMaxSuppressionV5(
        boxes=boxes,
        scores=scores,
        max_output_size=most,
        iou_threshold=0.1,
        score_threshold=0.3,
        soft_nms_sigma=sigma,
        pad_to_max_output_size=pads,
    )


def combined(most, **settings):
    def suppress(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, 4, most, 0.1, 0.5, **settings)

    return suppress


CASES = [
    case(" ".join(f"NonMaxSuppression{v}" for v in ("", "V2", "V3", "V4")), hard, BOXES, SCORES),
    case("NonMaxSuppressionV5", lambda *xs: soft(*xs, 0.05, pads=True), BOXES, SCORES),
    case(
        "NonMaxSuppressionWithOverlaps",
        lambda table, scores: tf.image.non_max_suppression_overlaps(table, scores, 9, 0.8, 0.2),
        normal(20, 20),
        SCORES,
    ),
    case(
        "CombinedNonMaxSuppression",
        combined(7),
        normal(2, 9, 1, 4),
        normal(2, 9, 3),
        fixed=[(0, 2)],
    ),
    case(
        "CombinedNonMaxSuppression",
        combined(30, pad_per_class=True, clip_boxes=False),
        normal(2, 9, 3, 4),
        normal(2, 9, 3),
    ),
]


@each(CASES)
def test_detection(case):
    case.check()


def test_softness_and_limit_may_come_at_run_time():
    def feed(count, sigma, most):
        return [BOXES[:count], SCORES[:count], np.float32(sigma), np.int32(most)]

    feeds = feed(20, 0, 9), feed(20, 0.1, 5), feed(0, 0.1, 5), feed(0, 0, 5), feed(7, 0.1, 0)
    check(soft, *feeds, refused=[feed(20, 0, -1)])
