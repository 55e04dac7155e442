"""One node of each of ONNX Runtime's own operators, which have no other definition than what it computes."""

import numpy as np
from onnx import helper
from support import normal

CASES = {}
"""By name, a function that gives a model and the inputs of each of its calls."""


def one_node(operator, arrays, outputs=("y",), domain="com.microsoft", **attributes):
    """A model whose inputs are like `arrays`, where None leaves one out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, arrays, strict=True)
        if name
    ]
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(y) for y in outputs if y]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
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
