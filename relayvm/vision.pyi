# Generated from the definitions by `python -m tools.operator_page`.

from relayvm.compat.builders import TupleWrapper
from relayvm.compat.operators import Operand
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis
from relayvm.sizes import Size
from relayvm.compat.operators import all_class_non_max_suppression as all_class_non_max_suppression
from relayvm.compat.operators import non_max_suppression as non_max_suppression

def get_valid_counts(data: Operand, score_threshold: Operand, id_index: int = 0,
        score_index: int = 1) -> TupleWrapper:
    """The number of valid rows in each batch, those rows, and their indices, padded with -1. A row
    is valid if its score is above the threshold and its class, if any, is not negative."""
def keep_boxes(boxes: Operand, scores: Operand, iou_threshold: Operand, score_threshold: Operand,
        limit: Size, center_point_box: bool = False,
        use_score_threshold: bool = True) -> TupleWrapper:
    """For each batch and class, the boxes that `vision.select_boxes` keeps, and their number. The
    rows of boxes are padded with -1."""
def list_boxes(kept: Operand) -> Expr:
    """A row (batch, class, box) for each box of `vision.keep_boxes`, up to the padding."""
def roi_align(data: Operand, rois: Operand, pooled_size: PerAxis, spatial_scale: float,
        sample_ratio: int = -1, layout: str = "NCHW", mode: str = "avg",
        aligned: bool = False) -> Expr:
    """Each region (image, x1, y1, x2, y2) in bins, and each bin pooled from bilinear samples.
    Without a `sample_ratio`, a bin has about one sample per pixel. `aligned` puts the centres of
    the pixels at half coordinates. Mode "max_corner" is ONNX's "max": the greatest weighted
    pixel."""
def roi_pool(data: Operand, rois: Operand, pooled_size: PerAxis, spatial_scale: float,
        layout: str = "NCHW") -> Expr:
    """The greatest pixel in each bin of each region (image, x1, y1, x2, y2). An empty bin is 0."""
def select_boxes(boxes: Operand, scores: Operand, max_output_boxes_per_class: Operand,
        iou_threshold: Operand, score_threshold: Operand, center_point_box: bool = False,
        use_score_threshold: bool = True) -> Expr:
    """ONNX's NonMaxSuppression: an int64 row (batch, class, box) for each box that is kept. `boxes`
    is (batch, box, 4) and `scores` is (batch, class, box). From the highest score down, a box is
    kept if its score is above `score_threshold`, and no kept box of its class overlaps it by more
    than `iou_threshold`."""
def yolo_reorg(data: Operand, stride: int) -> Expr:
    """Darknet's `reorg`: `space_to_depth` of the same elements, seen as a larger image."""
