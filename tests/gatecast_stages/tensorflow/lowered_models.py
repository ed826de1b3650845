"""One small model for each way of lowering that ONNX's own operator tests do not reach."""

import numpy as np
import onnx

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def _codes(*shape):
    return np.random.default_rng(1).integers(-60, 60, shape, np.int8)


def model(shape, nodes, result="float", opset=20, **weights):
    """`x` has this shape, and the nodes give `y` in ONNX's own text form."""
    graph = f"case (float[{shape}] x) => ({result}[] y) {{ {nodes} }}"
    opsets = f'"" : {opset}' + ', "com.microsoft" : 1' * ("com.microsoft" in nodes)
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {graph}")
    for name, value in weights.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return onnx.shape_inference.infer_shapes(parsed)


def _loop(start, going_on):
    return f"""
        last, y = Loop(count, {start}, x) <body = b (int64 i, bool go, float[n, 3] s)
                => (bool on, float[n, 3] next, float[n, 3] row) {{
            next = Add(s, one)  row = Tanh(next)
            top = ReduceMax <keepdims = 0> (next)  on = {going_on}
        }}>"""


_LOOP = {"count": 9, "one": np.float32(1), "limit": np.float32(6), "yes": True}
_FLAT_BOXES = np.float32([[[0, 0, 4, 4], [1, 5, 3, 5], [0, 0, 4, 4.2], [1, 5, 3, 5], [6, 6, 7, 7]]])
_SUPPRESSING = "y = NonMaxSuppression(boxes, x, most, overlap, floor)"
_LIMITS = {"boxes": _FLAT_BOXES, "most": [9], "overlap": np.float32([0.5])}

MODELS = {
    "branch": model("n, 3", """
        total = ReduceSum <keepdims = 0> (x)  high = Greater(total, zero)
        y = If(high) <then_branch = a () => (float[n, 2] p) { p = MatMul(x, w) },
                      else_branch = b () => (float[n, 2] q) { t = Tanh(x)  q = MatMul(t, w) }>""",
        zero=np.float32(0), w=normal(3, 2)),
    "squeeze of a free axis": model("n, 4, frames", """
        shape = Shape(x)  size = Gather(shape, two)  is_one = Equal(size, one)
        flat = If(is_one) <then_branch = a () => (float[] kept) { kept = Squeeze(x, last) },
                           else_branch = b () => (float[] same) { same = Identity(x) }>
        y = Gemm(flat, w)""", two=2, one=1, last=[2], w=normal(4, 3)),
    "squeeze after a transpose": model("n, 1, m, 3", """
        t = Transpose <perm = [0, 3, 1, 2]> (x)  s = Squeeze(t, axes)  y = Tanh(s)""", axes=[2]),
    "counted loop": model("n, 3", _loop('""', "Identity(go)"), **_LOOP),
    "loop that ends early": model("n, 3", _loop("yes", "Less(top, limit)"), **_LOOP),
    "recurrence with free sizes": model("n, m, 4", "y = GRU <hidden_size = 3> (x, w, r)",
        w=normal(1, 9, 4), r=normal(1, 9, 3)),
    "sequences": model("n, 6", """
        parts = SplitToSequence <axis = 1> (x, two)  first = SequenceAt(parts, zero)
        more = SequenceInsert(parts, first)  y = ConcatFromSequence <axis = 1> (more)""",
        two=2, zero=0),
    "boxes without area": model("1, 2, 5", _SUPPRESSING, "int64", floor=np.float32([-9]),
        **_LIMITS),
    "no boxes": model("1, 1, 5", _SUPPRESSING, "int64", floor=np.float32([9]), **_LIMITS),
    "short-time transform": model("n, 100, 1", "y = STFT(x, step, window)", step=12,
        window=np.hanning(32).astype(np.float32)),
    "long transform": model("n, 2048, 1", "y = DFT <onesided = 1> (x)"),
    "inverse transform": model("n, 3, 10, 2", "y = DFT <inverse = 1> (x, length)", length=14),
    "warp": model("n, 2, m, 2", 'y = GridSample <padding_mode = "reflection"> (x, x)'),
    "cubic resize": model("n, 2, m, 5", 'y = Resize <mode = "cubic"> (x, "", scales)',
        scales=np.float32([1, 1, 1.5, 0.7])),
    "regions": model("2, 3, 8, 9", """
        y = RoiAlign <output_height = 2, output_width = 3, sampling_ratio = 2> (x, boxes, of)""",
        boxes=np.float32([[0.5, 1, 6, 7], [-3, 2, 12, 4]]), of=[1, 0]),
    "volumes": model("n, 2, 6, m, 5", """
        c = Conv <pads = [1, 1, 1, 1, 1, 1], strides = [2, 1, 1]> (x, w, b)
        p = MaxPool <kernel_shape = [2, 2, 2], strides = [2, 2, 2], ceil_mode = 1> (c)
        y = ConvTranspose <strides = [2, 2, 2], pads = [1, 0, 1, 0, 1, 1]> (p, t)""",
        w=normal(4, 2, 3, 3, 3), b=normal(4), t=normal(4, 2, 3, 3, 3)),
    "sparse upsampling": model("n, 2, m, 5", "y = ConvTranspose <strides = [3, 2]> (x, t)",
        t=normal(2, 3, 2, 4)),
    "depthwise upsampling": model("n, 2, m", """
        y = ConvTranspose <strides = [2], group = 2, pads = [1, 1]> (x, t)""", t=normal(2, 1, 4)),
    "layers that keep their layout": model("n, 4, m, 6", """
        a = Conv <group = 4, strides = [1, 2], pads = [1, 1, 1, 1]> (x, w)
        g = Gather <axis = 1> (a, order)  s = Slice(g, starts, ends, axes)
        y = ConvTranspose <strides = [2, 2]> (s, t)""", w=normal(4, 1, 3, 3), t=normal(3, 2, 2, 2),
        order=[2, 0, 3, 1], starts=[0, 1], ends=[10**9, 2**63 - 1], axes=[0, 1]),
    "a depth that a reshape hides": model("n, m, 2, 3", """
        r = Reshape(x, flat)  t = Transpose <perm = [0, 2, 1]> (r)  y = Conv(t, w)""",
        flat=[0, 0, -1], w=normal(4, 6, 1)),
    "a depth that only the weights show": model("n, m, 2, 3", """
        s = Shape(x)  lead = Gather(s, two)  flat = Concat <axis = 0> (lead, rest)
        r = Reshape(x, flat)  t = Transpose <perm = [0, 2, 1]> (r)  y = Conv(t, w)""",
        two=[0, 1], rest=[-1], w=normal(4, 6, 1)),
    "a quantized product": model("n, 4", """
        q, step, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, zero, zeros)""",
        "int32", w=_codes(4, 3), zeros=np.int8([1, -2, 0])),
    "a quantized recurrence": model("n, m, 4", """
        y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 3, direction = "bidirectional">
            (x, w, r, b, "", "", "", "", step, zero, step, zero)""",
        w=_codes(2, 4, 12), r=_codes(2, 3, 12), b=normal(2, 24), step=np.float32([0.01, 0.02]),
        zero=np.int8([0, 0])),
    "scatters": model("4, 3", """
        rows = GatherND(x, from)  s = ScatterND(x, to, rows)
        y = ScatterElements <axis = 1, reduction = "max"> (s, at, rows)""",
        **{"from": [[3], [-4]], "to": [[1], [-2]], "at": [[0, 0, 2], [1, -1, 1]]}),
    "masks": model("n, 4", """
        t = Trilu <upper = 0> (x, one)  c = CumSum(t, one)  p = Greater(c, zero)  y = NonZero(p)""",
        "int64", one=1, zero=np.float32(0)),
    "einsum": model("n, 4", 'y = Einsum <equation = "ij,jkl->ilk"> (x, w)', w=normal(4, 2, 3)),
}  # fmt: skip
