"""Non-maximum suppression, by the one op that LiteRT has for it."""

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of


def _suppress(call: Call) -> Tensor:
    boxes, scores = call.inputs[:2]
    limit, overlap, floor = (
        tf.constant(default) if call.input(index) is None else tf.reshape(call.inputs[index], [])
        for index, default in ((2, 0), (3, 0.0), (4, tf.float32.min))
    )
    limit = tf.cast(tf.maximum(tf.minimum(limit, tf.int32.max), 0), tf.int32)
    # ONNX drops a box whose overlap is above the threshold, and LiteRT one that only reaches it.
    overlap = tf.minimum(overlap * (1 + 2**-23) + 1e-30, 1)
    if call.get("center_point_box"):
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = tf.concat([centres - halves, centres + halves], -1)
    batch, classes, _ = sizes_of(scores)

    def rows(picture: Tensor, kind: Tensor) -> Tensor:
        kept = _kept(boxes[picture], scores[picture, kind], limit, overlap, floor)
        zeros = tf.zeros_like(kept)
        return tf.stack([zeros + picture, zeros + kind, kept], 1)

    if scores.shape[:2] == [1, 1]:
        return tf.cast(rows(0, 0), tf.int64)
    _, found = tf.while_loop(
        lambda turn, _: turn < batch * classes,
        lambda turn, old: (turn + 1, tf.concat([old, rows(turn // classes, turn % classes)], 0)),
        (0, tf.zeros([0, 3], tf.int32)),
        (tf.TensorShape([]), tf.TensorShape([None, 3])),
    )
    return tf.cast(found, tf.int64)


def _kept(boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, floor: Tensor) -> Tensor:
    """The indices of the boxes that stay, the best first.

    LiteRT orders equal scores by chance, so it is given each box's place in a stable order as the
    score. One more box, which is never kept, spares it empty tensors.
    """
    count = tf.reduce_sum(tf.cast(scores > floor, tf.int32))
    order = tf.math.top_k(tf.concat([scores, [tf.float32.min]], 0), count + 1).indices
    chosen, valid = tf.raw_ops.NonMaxSuppressionV4(
        boxes=_with_area(tf.gather(tf.concat([boxes, tf.zeros([1, 4])], 0), order)),
        scores=tf.cast(count - tf.range(count + 1), tf.float32),
        max_output_size=tf.minimum(limit, count) + 1,
        iou_threshold=overlap,
        score_threshold=0.5,
        pad_to_max_output_size=True,
    )
    return tf.gather(order, chosen)[: tf.minimum(valid, limit)]


def _with_area(boxes: Tensor) -> Tensor:
    """Replace each box that has no area by one that overlaps no other, just as it does not.

    LiteRT 2.3 picks a box again and again unless it overlaps itself.
    """
    area = (boxes[:, 2:3] - boxes[:, :1]) * (boxes[:, 3:] - boxes[:, 1:2])
    rows = tf.cast(tf.range(tf.shape(boxes)[0]), tf.float32)[:, None]
    apart = (rows + tf.constant([1, 1, 1.5, 1.5])) * (tf.reduce_max(tf.abs(boxes)) + 1)
    return tf.where(tf.abs(area) > 0, boxes, apart)


RULES: dict[str, Rule] = {"NonMaxSuppression": _suppress}
