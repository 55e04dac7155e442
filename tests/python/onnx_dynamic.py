"""Models with control flow, run-time sizes or old opsets, each with several calls."""

import numpy as np
from support import normal, onnx_model

CASES = {}
"""By name, a function that gives a model and the inputs of each of its calls."""


def case(name, text, *calls, opset=18, **initializers):
    CASES[name] = lambda: (onnx_model(text, opset, **initializers), calls)


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


YES, NO = np.array(True), np.array(False)

case(
    "branches of different sizes read outer values",
    """(bool c, float[n, 20] x) => (float[?, 20] y, float[n, 20] z) {
        z = MatMul(x, w)
        y = If(c) <then_branch = a () => (float[?, 20] r) { r = Concat<axis = 0>(z, x) },
                   else_branch = b () => (float[?, 20] r) { m = MatMul(z, w) r = Relu(m) }> }""",
    [YES, normal(3, 20)],
    [NO, normal(5, 20)],
    [YES, normal(0, 20)],
    w=normal(20, 20),
)
case(
    "branches of different ranks, as PyTorch exports squeeze",
    """(float[n, 3] x) => (float[] y) {
        s = Shape<end = 1>(x) c = Equal(s, one)
        q = If(c) <then_branch = a () => (float[] r) { r = Squeeze(x, zero) }, else_branch = b ()
            => (float[] r) { r = Identity(x) }>
        y = Softmax(q) }""",
    [normal(4, 3)],
    [normal(1, 3)],
    [normal(2, 3)],
    one=ints(1),
    zero=ints(0),
)
case(
    "only the second branch has a rank that the rest can use",
    """(float[n, 2, 5] x) => (float[] y) {
        s = Shape<end = 1>(x) c = Equal(s, one)
        q = If(c) <then_branch = a () => (float[] r) { r = Squeeze(x, zero) }, else_branch = b ()
            => (float[] r) { r = Identity(x) }>
        y = Conv(q, w) }""",
    [normal(4, 2, 5)],
    one=ints(1),
    zero=ints(0),
    w=normal(3, 2, 3),
)
case(
    "a branch that is not taken may not fit",
    """(bool c, float[n] x) => (float[] y) {
        y = If(c) <then_branch = a () => (float[] r) { r = Reshape(x, five) }, else_branch = b ()
            => (float[] r) { r = Neg(x) }> }""",
    [NO, normal(3)],
    [YES, normal(5)],
    five=ints(5),
)
case(
    "a loop grows its state and stops on data",
    """(int64 most, float[1, 20] x) => (float[?, 20] all, float[?] sums) {
        all, sums = Loop(most, go, x) <body = step (int64 i, bool c, float[?, 20] s) => (bool d,
        float[?, 20] t, float total) {
            m = ReduceMean(s, zero) p = MatMul(m, w) n = Tanh(p) t = Concat<axis = 0>(s, n)
            a = Abs(t) total = ReduceSum<keepdims = 0>(a) d = Less(total, limit) }> }""",
    [np.array(100), normal(1, 20)],
    [np.array(2), normal(1, 20)],
    [np.array(0), normal(1, 20)],
    go=YES,
    zero=ints(0),
    w=normal(20, 20),
    limit=np.float32(200),
)
case(
    "nested loops count with their iterations",
    """(int64 n, float[5] x) => (float y) {
        y = Loop(n, "", nothing) <body = outer (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(c)
            t = Loop(i, "", s) <body = inner (int64 j, bool e, float u) => (bool f, float v) {
                f = Identity(e) a = Gather(x, j) b = Gather(x, i) p = Mul(a, b) v = Add(u, p) }> }> }""",
    [np.array(5), normal(5)],
    [np.array(1), normal(5)],
    nothing=np.float32(0),
)
case(
    "a loop swaps its states and passes one through",
    """(int64 n, float[2] a, float[2] b) => (float[2] p, float[2] q, float[2] r) {
        p, q, r = Loop(n, "", a, b, a) <body = step (int64 i, bool c, float[2] x, float[2] y, float[2] z)
            => (bool d, float[2] u, float[2] v, float[2] w) {
            d = Identity(c) u = Identity(y) v = Add(x, y) w = Identity(z) }> }""",
    [np.array(7), normal(2), normal(2, seed=1)],
    [np.array(0), normal(2), normal(2, seed=1)],
)
case(
    "a recurrent layer lies between run-time sizes",
    """(float[t, 1, 3] x, bool[t] keep) => (float[?, 1, 1, 5] y, float[?] z) {
        k = Compress<axis = 0>(x, keep)
        y, h, c = LSTM<hidden_size = 5>(k, w, r)
        positive = Greater(h, nothing) flat = Reshape(positive, all) z = Compress(c, flat) }""",
    [normal(6, 1, 3), normal(6) > 0],
    [normal(2, 1, 3), np.ones(2, bool)],
    w=normal(1, 20, 3),
    r=normal(1, 20, 5, seed=1),
    nothing=np.float32(0),
    all=ints(-1),
)
case(
    "scan backwards along an inner axis",
    """(float[n] h, float[n, t] x) => (float[n] last, float[n, t] y) {
        last, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                              scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[n] s, float[n] e) => (float[n] a, float[n] b) { a = Max(s, e)
            b = Sub(a, e) }> }""",
    [normal(3), normal(3, 7, seed=1)],
    [normal(1), normal(1, 1, seed=1)],
)
case(
    "sequences with run-time positions",
    """(float[n, 2] x, int64[k] lengths, int64 at) => (float[?, 2] y,
        float[?, 2] one, int64 count, seq(float[]) rest) {
        s = SplitToSequence(x, lengths) one = SequenceAt(s, at) twice = Add(one, one)
        more = SequenceInsert(s, twice, at) rest = SequenceErase(more)
        y = ConcatFromSequence<axis = 0>(rest) count = SequenceLength(s) }""",
    [normal(6, 2), ints(1, 3, 2), np.array(1)],
    [normal(4, 2), ints(3, 1), np.array(-2)],
)
case(
    "masks select nothing, something and everything",
    """(float[n, 20] x, float least) => (float[?, 20] y, float[20, 20] gram, int64[2, ?] places) {
        peak = ReduceMax<keepdims = 0>(x, one) keep = Greater(peak, least) rows = NonZero(keep)
        picks = Transpose(rows)
        chosen = GatherND(x, picks) p = MatMul(chosen, w) y = Softmax(p)
        transposed = Transpose(chosen) gram = MatMul(transposed, chosen) above = Greater(x, least)
        places = NonZero(above) }""",
    *([normal(37, 20), np.array(least, np.float32)] for least in (9, 2, -9)),
    one=ints(1),
    w=normal(20, 20),
)
case(
    "reshape, slice, range and top-k by run-time values",
    """(float[n] x, int64[2] shape, int64[1] a, int64[1] b, int64[1] k) => (float[?, ?] r, float[?] s,
        float[?] back, float[?] top, int64[?] at, int64[?] steps) {
        r = Reshape(x, shape) s = Slice(x, a, b) back = Slice(x, b, a, zero, down) top, at = TopK(x, k)
        first = Squeeze(a) stride = Squeeze(k) steps = Range(first, end, stride) }""",
    [normal(12), ints(3, 4), ints(2), ints(-3), ints(5)],
    [normal(12), ints(0, -1), ints(-99), ints(2**62), ints(1)],
    [normal(6), ints(-1, 2), ints(50), ints(1), ints(6)],
    zero=ints(0),
    down=ints(-2),
    end=np.array(9),
)
case(
    "a dynamic size broadcasts when it is 1",
    "(float[a, 4] x, float[b, 4] y, bool[c, 1] m) => (float[?, 4] z) { z = Where(m, x, y) }",
    *(
        [normal(a, 4), normal(b, 4, seed=1), normal(c, 1) > 0]
        for a, b, c in [(3, 3, 3), (1, 3, 3), (3, 1, 1), (1, 3, 1), (1, 1, 3)]
    ),
)
case(
    "axes come from an input, and squeeze finds its own",
    "(float[a, b, 3] x, int64[k] axes) => (float[] y) { s = ReduceSum(x, axes) y = Squeeze(s) }",
    [normal(2, 4, 3), ints(1)],
    [normal(2, 4, 3), ints(0, -1)],
    [normal(1, 4, 3), ints(1)],
)
case(
    "inputs of unknown rank",
    "(float[] x) => (float[] y) { y = Transpose(x) }",
    [normal(2, 3)],
    [normal(4, 2, 3)],
    [normal()],
    [normal(5, 0)],
)
case(
    "unique rows and elements",
    """(int64[n, 2] x) => (int64[?, 2] rows, int64[?] first, int64[n] inverse, int64[?] counts,
        int64[?] flat) {
        rows, first, inverse, counts = Unique<axis = 0, sorted = 0>(x) flat = Unique(x) }""",
    *([np.random.default_rng(n).integers(-2, 2, (n, 2))] for n in (1, 40)),
)
case(
    "boxes are suppressed and pooled",
    """(float[1, n, 4] boxes, float[1, 2, n] scores, float[1, 17, 9, 11] image) => (int64[?, 3] kept,
        float[?, 17, 2, 3] mean, float[?, 17, 2, 2] most) {
        kept = NonMaxSuppression(boxes, scores, count, overlap, least)
        numbers = Gather<axis = 1>(kept, two) images = Gather<axis = 1>(kept, nought)
        all = Gather(boxes, nought) chosen = Gather(all, numbers)
        mean = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5>(image, chosen, images)
        rows = Pad(chosen, column)
        most = MaxRoiPool<pooled_shape = [2, 2], spatial_scale = 0.5>(image, rows) }""",
    [np.cumsum(abs(normal(1, 30, 2, 2)) * 7, 2).reshape(1, 30, 4), normal(1, 2, 30), normal(1, 17, 9, 11)],
    count=ints(6),
    overlap=reals(0.3),
    least=reals(0),
    two=np.array(2),
    nought=np.array(0),
    column=ints(0, 1, 0, 0),
)
case(
    "recurrent layers with lengths, peepholes, clipping and their own activations",
    """(float[t, b, 3] x, int32[b] lengths) => (float[] y, float[] h, float[] c, float[] g, float[] gh) {
        y, h, c = LSTM<hidden_size = 4,
        direction = "bidirectional", clip = 1.5>(x, w, r, bias, lengths, "", "", peep)
        g, gh = GRU<hidden_size = 4, direction = "reverse", activations = ["HardSigmoid", "LeakyRelu"],
                    activation_alpha = [0.3, 0.2], activation_beta = [0.4]>(x, gw, gr, "", lengths) }""",
    [normal(5, 3, 3), np.array([5, 2, 1], np.int32)],
    w=normal(2, 16, 3),
    r=normal(2, 16, 4, seed=1),
    bias=normal(2, 32),
    peep=normal(2, 12),
    gw=normal(1, 12, 3),
    gr=normal(1, 12, 4),
)
case(
    "unsigned 64-bit integers use their top bit",
    """(uint64[n] a, uint64[n] b) => (uint64[n] q, uint64[n] r, bool[n] l, uint64[n] m, double[n] f,
        uint64[n] s) {
        q = Div(a, b) r = Mod(a, b) l = Less(a, b) m = Max(a, b) f = Cast<to = 11>(a)
        s = BitShift<direction = "RIGHT">(a, three) }""",
    [
        np.array([2**64 - 1, 2**63, 5, 2**63 + 9], np.uint64),
        np.array([3, 2**64 - 2, 2**63, 2**63 + 1], np.uint64),
    ],
    three=np.uint64(3),
)
case(
    "resizing by whole scales, of dynamic sizes",
    """(float[n, 2, h, w] x) => (float[] a, float[] b, float[] c, float[] d) {
        a = Resize(x, "", scales) b = Resize<nearest_mode = "floor">(x, "", scales)
        c = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, "", scales)
        d = Resize<mode = "linear">(x, "", scales) }""",
    [normal(1, 2, 5, 7)],
    [normal(2, 2, 1, 20)],
    scales=reals(1, 1, 2, 3),
)
case(
    "opset 7 has its lists as attributes",
    """(float[n, 2, 3, 4] x) => (float[] a, float[] b, float[] c, int64[] i, float[] d, float[] e,
        float[] f) {
        u = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)
        p = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(u)
        s = Slice<starts = [1], ends = [-1], axes = [3]>(p) a, b = Split<axis = 2, split = [4, 5]>(s)
        c, i = TopK<k = 2>(x) k = Clip<min = -0.5>(x) d = Softmax(k) e = Hardmax<axis = 2>(x)
        f = BatchNormalization<spatial = 0>(x, gain, gain, gain, gain) }""",
    [normal(2, 2, 3, 4)],
    opset=7,
    gain=abs(normal(2, 3, 4)) + 0.5,
)
case(
    "opset 10 resizes from the corner",
    """(float[1, 2, h, w] x) => (float[] a, float[] b, float[] c) {
        a = Resize(x, scales) b = Resize<mode = "linear">(x, scales)
        c = ConvTranspose<strides = [2, 3], auto_pad = "SAME_UPPER">(x, taps) }""",
    [normal(1, 2, 7, 5)],
    [normal(1, 2, 10, 3)],
    opset=10,
    scales=reals(1, 1, 0.6, 2.5),
    taps=normal(2, 3, 3, 4),
)
case(
    "a counted loop ends when its body says so",
    """(int64 n, float[2] x) => (float[2] y) {
        y = Loop(n, "", x) <body = step (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Less(i, one) t = Add(s, x) }> }""",
    [np.array(5), normal(2)],
    one=np.int64(1),
)
case(
    "no step is taken over an empty input",
    """(int64 n, float[r, 2] x, float[2] first) => (float[2] y, float[?, 2] rows) {
        y, rows = Loop(n, "", first) <body = step (int64 i, bool c, float[2] s)
            => (bool d, float[2] t, float[2] row) {
            d = Identity(c) row = Gather(x, i) t = Add(s, row) }> }""",
    [np.array(0), normal(0, 2), normal(2)],
    [np.array(3), normal(3, 2), normal(2)],
)
case(
    "a branch that is not taken may index out of range",
    """(bool c, float[3] x) => (float y) {
        y = If(c) <then_branch = a () => (float r) { r = Gather(table, seven) },
                   else_branch = b () => (float r) { r = ReduceSum<keepdims = 0>(x) }> }""",
    [NO, normal(3)],
    table=reals(1, 2),
    seven=np.int64(7),
)
case(
    "a dynamic scale of size 1 broadcasts",
    "(float[2, n] x, float[m] gain) => (float[2, n] y) { y = LayerNormalization(x, gain) }",
    [normal(2, 3), normal(3)],
    [normal(2, 3), normal(1)],
)
