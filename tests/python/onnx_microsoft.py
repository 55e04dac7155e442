"""One node of each of ONNX Runtime's own operators, which have no other definition than what it computes."""

import numpy as np
from onnx import helper
from support import normal

CASES = {}
"""By name, a function that gives a model and the inputs of each of its calls."""


def one_node(operator, arrays, outputs=("y",), domain="com.microsoft", opset=17, **attributes):
    """A model whose inputs are like `arrays`, where None leaves one out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, arrays, strict=True)
        if name
    ]
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(y) for y in outputs if y]
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 4}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    graph = helper.make_graph([node], "node", ports, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case(name, inputs, outputs=("y",), **settings):
    """`name` begins with the operator. An input is an array, the shape of a random one, or None."""

    def build():
        arrays = [normal(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
        call = [x for x in arrays if x is not None]
        return one_node(name.split()[0], arrays, outputs, **settings), [call]

    CASES[name] = build


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


X = (2, 3, 32)
PADDING = ints([[1, 1, 1], [1, 1, 0]])
CACHED = ("y", "keys", "values")
POSITIONS = ints([[2, 7, 4], [5, 1, 1]], np.int64)
ANGLES = [np.cos(normal(12, 8)), np.sin(normal(12, 8))]

case("Gelu", [X])
case("BiasGelu", [X, (32,)])
case("FastGelu", [X, (32,)])
case("QuickGelu", [X], alpha=1.3)
case("SimplifiedLayerNormalization", [X, (32,)], domain="", axis=-1, epsilon=1e-3)
case("SkipLayerNormalization", [X, (3, 32), (32,), (32,), (32,)], ("y", "", "", "sum"), epsilon=1e-3)
case("SkipSimplifiedLayerNormalization", [X, X, (32,), (32,)], ("y", "", "", "sum"))
case(
    "EmbedLayerNormalization",
    [ints([[3, 0, 8], [1, 1, 2]]), PADDING, (9, 32), (5, 32), (2, 32), (32,), (32,), PADDING],
    ("y", "ends", "sum"),
)
case("FusedMatMul", [(3, 2, 4), (2, 6, 3)], alpha=0.5, transA=1, transB=1, transBatchA=1)
case("FusedGemm", [(3, 4), (5, 4), (5,)], transB=1, activation="LeakyRelu", activation_alpha=0.2)
case(
    "FusedConv",
    [(1, 2, 5, 5), (3, 2, 3, 3), (3,), (1, 3, 3, 3)],
    activation="Clip",
    activation_params=[-1.0, 2.0],
)

PROJECTED = [X, normal(32, 96) / 6, (96,)]
case("Attention with a raw mask", [*PROJECTED, PADDING], num_heads=2)
case("Attention with ends", [*PROJECTED, ints([3, 1]), None, (1, 2, 3, 3)], num_heads=2, scale=0.2)
case("Attention with ends and starts", [*PROJECTED, ints([3, 2, 1, 0])], num_heads=4)
case(
    "Attention with a past",
    [*PROJECTED, None, (2, 2, 2, 4, 16)],
    ("y", "present"),
    num_heads=2,
    unidirectional=1,
)
case(
    "Attention with wider values", [X, normal(32, 56) / 6, (56,)], num_heads=2, qkv_hidden_sizes=[16, 16, 24]
)
case("MultiHeadAttention with a bias and a mask", [X, X, X, (96,), PADDING, (2, 1, 3, 3)], num_heads=2)
case(
    "MultiHeadAttention with a past",
    [X, X, X, None, None, None, (2, 2, 4, 16), (2, 2, 4, 16)],
    CACHED,
    num_heads=2,
    unidirectional=1,
)
case("MultiHeadAttention across", [X, (2, 2, 5, 16), (2, 2, 5, 16)], num_heads=2)
case("MultiHeadAttention with more keys", [X, (2, 5, 32), (2, 5, 32)], num_heads=2, unidirectional=1)
case("MultiHeadAttention with fewer keys", [X, (2, 2, 32), (2, 2, 32)], num_heads=2, unidirectional=1)
case(
    "MultiHeadAttention with a past and more keys",
    [X, (2, 5, 32), (2, 5, 32), None, None, None, (2, 2, 4, 16), (2, 2, 4, 16)],
    CACHED,
    num_heads=2,
    unidirectional=1,
)

GROUPS = {"num_heads": 4, "kv_num_heads": 2}
case(
    "GroupQueryAttention on a prompt",
    [(2, 3, 64), X, X, (2, 2, 0, 16), (2, 2, 0, 16), ints([2, 2]), ints(3), *ANGLES],
    CACHED,
    do_rotary=1,
    **GROUPS,
)
case(
    "GroupQueryAttention on a token",
    [(2, 1, 128), None, None, (2, 2, 5, 16), (2, 2, 5, 16), ints([5, 5]), ints(6), *ANGLES],
    CACHED,
    do_rotary=1,
    rotary_interleaved=1,
    softcap=2.0,
    **GROUPS,
)
case(
    "GroupQueryAttention in a window",
    [(1, 3, 64), (1, 3, 32), (1, 3, 32), (1, 2, 5, 16), (1, 2, 5, 16), ints([7]), ints(8)],
    CACHED,
    local_window_size=3,
    smooth_softmax=1,
    **GROUPS,
)
case(
    "GroupQueryAttention on a prompt with positions",
    [(2, 3, 64), X, X, (2, 2, 5, 16), (2, 2, 5, 16), ints([2, 1]), ints(3), *ANGLES, POSITIONS],
    CACHED,
    do_rotary=1,
    **GROUPS,
)
case(
    "GroupQueryAttention on a token with positions",
    [
        (2, 1, 128),
        None,
        None,
        (2, 2, 5, 16),
        (2, 2, 5, 16),
        ints([5, 2]),
        ints(6),
        *ANGLES,
        POSITIONS[:, 1:2].copy(),
    ],
    CACHED,
    do_rotary=1,
    **GROUPS,
)
# What lies beyond an entry's past must reach no result.
ROOMY = np.where(
    np.arange(9)[:, None] < ints([4, 2]).reshape(2, 1, 1, 1), normal(2, 2, 9, 16), np.float32("nan")
)
case(
    "GroupQueryAttention in a roomy cache",
    [
        (2, 1, 64),
        (2, 1, 32),
        (2, 1, 32),
        ROOMY,
        -ROOMY,
        ints([4, 2]),
        ints(5),
        None,
        None,
        None,
        (1, 4, 1, 5),
        (4,),
    ],
    CACHED,
    **GROUPS,
)
case("RotaryEmbedding from an offset", [X, ints([4], np.int64), *ANGLES])
case(
    "RotaryEmbedding of a part",
    [(2, 2, 3, 24), ints([[0, 5, 2], [9, 1, 1]], np.int64), *ANGLES],
    num_heads=2,
    rotary_embedding_dim=16,
    interleaved=1,
)


def codes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def scales(*shape):
    return np.abs(normal(*shape)) / 100


EXPERTS = [X, (6, 4), normal(4, 16, 32) / 6, (4, 16), normal(4, 32, 16) / 4, (4, 32)]
GATED = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
for activation in ("relu", "gelu", "silu", "identity"):
    case(f"MoE with {activation}", EXPERTS, k=2, activation_type=activation)
case("MoE with shares that add up", EXPERTS, k=3, normalize_routing_weights=1)
TIES = np.array([[0, 0, 0, 0], [0, 1, 1, 1], [1, 1, 0, 0]] * 2, "f")
case("MoE with tied scores", [X, TIES, *EXPERTS[2:]], k=2)
case("MoE with gates", [*EXPERTS[:4], (4, 32, 8)], k=1, swiglu_limit=0.8, **GATED)
for normalises in (0, 1):
    case(
        f"QMoE of 4 bits, {normalises}",
        [X, (6, 4), codes(4, 64, 16), scales(4, 64), (4, 64), codes(4, 32, 16), scales(4, 32), (4, 32)],
        k=2,
        normalize_routing_weights=normalises,
        **GATED,
    )
    case(
        f"QMoE with blocks, zero points and shares, {normalises}",
        [
            *(X, (6, 4), codes(4, 64, 16), scales(4, 64, 2), None, codes(4, 32, 16), scales(4, 32, 2), None),
            *(None, None, None, codes(4, 64, 1), codes(4, 32, 1), None, scales(6, 4) * 50),
        ],
        k=2,
        block_size=16,
        normalize_routing_weights=normalises,
        **GATED,
    )
case(
    "QMoE of 8 bits, with tied scores",
    [X, TIES, codes(4, 64, 32), scales(4, 64) / 9, None, codes(4, 32, 32), scales(4, 32) / 9],
    k=2,
    expert_weight_bits=8,
    **GATED,
)
case(
    "MatMulNBits in the order of activations",
    [(2, 96), codes(7, 3, 16), scales(21), scales(21) * 40, ints(np.arange(96) % 3)],
    K=96,
    N=7,
    bits=4,
    block_size=32,
)
case("DecoderMaskedMultiHeadAttention across", [(2, 1, 32), (2, 2, 5, 16), (2, 2, 5, 16)], num_heads=2)

IMAGE = (2, 3, 6, 7)
case("GridSample", [IMAGE, (2, 3, 4, 2)], padding_mode="border")
case("Trilu", [X, ints(2, np.int64)], upper=0)
case("TransposeMatMul", [X, X], transB=1, alpha=0.5)
case("GatherND", [X, ints([[1, 2], [0, 0]])])
case("Pad", [X, ints([0, 1, 2, 0, 0, 3], np.int64), (1,)])
case("ExpandDims", [X, ints(-2)])
case("Range", [ints(2), ints(9)])
case("Unique", [ints([2, 1, 1, 3, 4, 3], np.float32)], ("y", "places", "counts"))
case("Inverse", [normal(2, 3, 3) + 3 * np.eye(3, dtype="f")])
case("Inverse of a large matrix", [normal(20, 20) + 9 * np.eye(20, dtype="f")])
case("CDist", [(3, 8), (5, 8)], metric="euclidean")
case("UnfoldTensor", [X], dim=2, size=5, step=3)
case("MatMulInteger16", [ints([[300, -7]], np.int16), ints([[900], [5]], np.int16)])
case("NhwcMaxPool", [codes(*IMAGE)], kernel_shape=[2, 3], strides=[1, 2])
case("CausalConvWithState", [X, (3, 1, 4), (3,), (2, 3, 3)], ("y", "state"), activation="silu")
STEP, MIDDLE = np.array(0.02, "f"), ints(120, np.uint8)
case(
    "QLinearConv",
    [codes(*IMAGE), STEP, MIDDLE, codes(4, 7, 2, 2), np.array(STEP / 7), MIDDLE, np.array(STEP * 3), MIDDLE],
    channels_last=1,
)

OLD = {"domain": "", "opset": 8}
case("Affine", [X], alpha=0.5, beta=-1.0, **OLD)
case("Scale", [X], scale=0.5, **OLD)
case("ScaledTanh", [X], alpha=0.5, beta=2.0, **OLD)
case("ParametricSoftplus", [X], alpha=0.5, beta=2.0, **OLD)
case("ImageScaler", [IMAGE], scale=0.5, bias=[1.0, 2.0, 3.0], **OLD)
case("Crop by its borders", [IMAGE], border=[1, 2, 3, 0], **OLD)
case("Crop to a size", [IMAGE], border=[1, 2, 0, 0], scale=[3, 4], **OLD)
case("DynamicSlice", [X, ints([1, -9]), ints([3, 30]), ints([1, 2])], **OLD)
for pool in ("MaxPool", "AveragePool"):
    case(f"{pool} taller than its input", [(1, 4, 2, 9)], domain="", kernel_shape=[3, 2], strides=[3, 2])
case(
    "AveragePool taller than its padded input",
    [(1, 4, 1, 9)],
    domain="",
    kernel_shape=[4, 2],
    strides=[3, 2],
    pads=[1, 0, 1, 0],
    count_include_pad=1,
)

ML = {"domain": "ai.onnx.ml"}
ROWS = np.array([[1, -2, 4], [0, 0, 0], [-1, -3, -2]], "f")
case("Scaler", [ints(ROWS)], offset=[0.5, 0.0, -1.0], scale=[2.0, 1.0, 0.5], **ML)
for norm in ("MAX", "L1", "L2"):
    case(f"Normalizer by {norm}", [ROWS], norm=norm, **ML)
for how in ("NONE", "SOFTMAX", "LOGISTIC"):
    for count, labels in ((1, [4, 9]), (5, [7, 3, 5, 8, 1])):
        fit = {"coefficients": normal(6 * count).tolist(), "intercepts": normal(count).tolist(), **ML}
        fit["post_transform"] = how
        case(f"LinearClassifier of {count}, {how}", [(9, 6)], ("y", "scores"), classlabels_ints=labels, **fit)
        case(f"LinearRegressor of {count}, {how}", [(9, 6)], targets=count, **fit)
case("ArrayFeatureExtractor of rows", [X, ints([[5], [0]], np.int64)], **ML)
case("ArrayFeatureExtractor of a vector", [(9,), ints([5, 0, 5], np.int64)], **ML)
case("Binarizer", [ROWS], threshold=-1.0, **ML)
HOLES = np.where(ROWS < 0, np.float32("nan"), ROWS)
case("Imputer of NaN", [HOLES], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan, **ML)
case("Imputer of integers", [ints(ROWS, np.int64)], imputed_value_int64s=[7], replaced_value_int64=-2, **ML)
case("FeatureVectorizer", [ROWS, (3, 2), (3, 5)], inputdimensions=[3, 4, 1], **ML)
case("OneHotEncoder", [ROWS], cats_int64s=[4, -2, 0], **ML)
case(
    "LabelEncoder of integers",
    [ints(ROWS, np.int64)],
    keys_int64s=[4, -2, 0],
    values_floats=[0.5, 2.0, 3.0],
    **ML,
)
case("LabelEncoder of NaN", [HOLES], keys_floats=[np.nan, 1.0], values_int64s=[5, 6], default_int64=9, **ML)
