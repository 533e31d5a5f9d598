"""One program serves every size of a model's free axes."""

import numpy as np
import oracle
import pytest
from free_axes import Case, Free, check_compiles_once, one
from layers import node, reference, unit

import benday
from benday.api.compile import compilation


def floats(*values):
    return np.array(values, "float32")


def indices(axes):
    """-1, 0 and 1, which suit any axis of two or more."""
    return Free(axes, "int64")


def fed(function, axes="1"):
    return Free(axes, "int64", function)


ROWS = "n=7 m=5, n=1 m=1, n=0 m=3, n=19 m=2, n=3 m=0"
FILLED = "n=7 m=5, n=1 m=1, n=0 m=3, n=19 m=2"
PICKS = "n=7 m=5 k=3, n=2 m=2 k=1, k=0, n=19 m=3 k=11"

SELECTIONS = {
    "NonZero": one("NonZero", Free("n m", "bool"), calls=ROWS),
    "Compress": one("Compress", "n 3", Free("m", "bool"), axis=0, calls="n=7 m=5, m=7, m=0, n=0"),
    "Unique": one("Unique", Free("n m", "int64"), outputs=4, calls=ROWS),
    "Unique rows": one(
        "Unique", Free("n m", "int64"), outputs=4, axis=0, sorted=0, calls="n=19 m=2, n=1 m=1, n=7"
    ),
    "NonMaxSuppression": one(
        "NonMaxSuppression",
        *("n m 4", "n 3 m", [5], floats(0.2), floats(0.5)),
        calls="n=2 m=37, n=1 m=1, m=0, n=3 m=11",
    ),
    "TopK": one(
        "TopK", "n m", fed(lambda k, **_: [k]), outputs=2, calls="n=3 m=7 k=2, k=1, k=0, m=19 k=19"
    ),
    "TopK of at most all that pass": Case(
        [
            node("Greater", "x zero", "passes"),
            node("Compress", "x passes", "kept"),
            node("Shape", "kept", "count"),
            node("Min", "count most", "k"),
            node("TopK", "kept k", "values places"),
        ],
        {"x": "n", "zero": np.float32(0), "most": [5]},
        "n=37, n=0, n=1, n=2, n=7, n=2001",
    ),
    "ArgMax": one("ArgMax", "n m", axis=1, select_last_index=1, calls=FILLED),
    "Hardmax": one("Hardmax", "n m", calls=ROWS),
}

INDEXING = {
    "Gather": one("Gather", "n m", indices("k"), axis=1, calls=PICKS),
    "Gather from the end": one("Gather", "n m", [-2, -1], axis=1, calls="n=3 m=7, n=0, n=1 m=2"),
    "GatherElements": one("GatherElements", "n m", indices("k 2"), axis=1, calls=PICKS),
    "GatherND": one("GatherND", "n m 3", indices("k 2"), calls=PICKS),
    "ScatterElements": one(
        "ScatterElements",
        *("n m", indices("k 2"), "k 2"),
        axis=1,
        reduction="add",
        calls=PICKS + ", k=19",
    ),
    "ScatterND": one("ScatterND", "n m", indices("k 1"), "k m", reduction="max", calls=PICKS),
    "ReverseSequence": one(
        "ReverseSequence", "m n 2", fed(lambda n, m: np.arange(n) % m + 1, "n"), calls=FILLED
    ),
    "ReduceMean": one("ReduceMean", "n m", [1], calls=FILLED),
    "ReduceLogSumExp": one("ReduceLogSumExp", "n m", [1], calls=ROWS),
    "CumSum": one("CumSum", "n m", np.int64(1), exclusive=1, reverse=1, calls=ROWS),
    "Pow": one("Pow", "n m", np.float32(3), calls=ROWS),
}

IMAGE, IMAGES = "n 3 h w", "n=2 h=11 w=7, n=1 h=1 w=1, h=2 w=18, n=0 h=5 w=6, n=3 h=9 w=4"
LARGER = "n=2 h=11 w=7, n=1 h=3 w=3, h=4 w=18, n=0 h=5 w=6, n=3 h=9 w=4"
FILTERS, HALVING = unit(5, 3, 3, 3), {"kernel_shape": [3, 2], "strides": [2, 2]}

WINDOWS = {
    "Conv": one("Conv", IMAGE, FILTERS, strides=[2, 1], calls=LARGER),
    "Conv, same": one("Conv", IMAGE, FILTERS, strides=[2, 4], auto_pad="SAME_UPPER", calls=IMAGES),
    "ConvTranspose": one(
        "ConvTranspose", IMAGE, unit(3, 2, 3, 4), strides=[2, 2], pads=[1] * 4, calls=IMAGES
    ),
    "MaxPool": one("MaxPool", IMAGE, kernel_shape=[5, 5], pads=[2] * 4, outputs=2, calls=IMAGES),
    "MaxPool, ceiling": one("MaxPool", IMAGE, **HALVING, ceil_mode=1, calls=LARGER),
    "MaxPool, same": one("MaxPool", IMAGE, **HALVING, auto_pad="SAME_LOWER", calls=IMAGES),
    "MaxPool, long": one("MaxPool", "n 3 w", kernel_shape=[99], pads=[0, 98], calls=IMAGES),
    "AveragePool": one("AveragePool", IMAGE, **HALVING, calls=LARGER),
    "AveragePool, ceiling": one(
        "AveragePool", IMAGE, **HALVING, pads=[1] * 4, ceil_mode=1, calls=IMAGES
    ),
    "AveragePool, same": one(
        "AveragePool", IMAGE, **HALVING, auto_pad="SAME_UPPER", count_include_pad=1, calls=IMAGES
    ),
    "GlobalMaxPool": one("GlobalMaxPool", IMAGE, calls=IMAGES),
    "GlobalAveragePool": one("GlobalAveragePool", IMAGE, calls=IMAGES),
}


def resized_to(*nodes, opset=21, calls=IMAGES, expect=oracle.onnx_runtime, **method):
    """`nodes` make "sizes" or "scales" from the shape of "x" and that of "like"."""
    given = "- sizes" if "sizes" in nodes[-1].output else "scales"
    shapes = [node("Shape", "x", "own"), node("Shape", "like", "other", start=2)]
    inputs = {"x": IMAGE, "like": "n 3 a b", "twice": [1, 1, 2, 2], "ones": floats(1, 1)}
    nodes = [*shapes, *nodes, node("Resize", f"x - {given}", "y", **method)]
    return Case(nodes, inputs, calls, opset, expect)


TO_OTHERS = "n=2 h=11 w=7 a=4 b=17, h=1 w=1, n=1 h=4 w=17, a=1 b=1, h=3 w=5 a=3 b=16"
LIKE = [node("Shape", "x", "outer", end=2), node("Concat", "outer other", "sizes", axis=0)]
RATIOS = [
    node("Shape", "x", "inner", start=2),
    *(node("Cast", name, f"{name}s", to=1) for name in ("inner", "other")),
    node("Div", "others inners", "ratios"),
    node("Concat", "ones ratios", "scales", axis=0),
]
DOUBLED = resized_to(node("Mul", "own twice", "sizes"), calls="a=1 b=1 " + IMAGES)
CORNERS = {"coordinate_transformation_mode": "align_corners"}

RESIZING = {
    "Resize by 2": one("Resize", IMAGE, None, floats(1, 1, 2, 3), calls=IMAGES),
    "Resize by 1.5": one("Resize", IMAGE, None, floats(1, 1, 1.5, 2), mode="cubic", calls=IMAGES),
    "Resize by 0.7": one(
        "Resize", IMAGE, None, floats(1, 1, 0.7, 1), mode="linear", calls=LARGER + ", h=10"
    ),
    "Resize by too little": one(
        "Resize", IMAGE, None, floats(1, 1, 1.12, 1.09), mode="linear", calls=IMAGES
    ),
    "Resize to twice": DOUBLED,
    "Resize to another": resized_to(*LIKE, calls=TO_OTHERS),
    "Resize by corners": resized_to(*LIKE, calls=TO_OTHERS, mode="linear", **CORNERS),
    "Resize by ratios": resized_to(*RATIOS, calls=TO_OTHERS, mode="linear"),
    "Resize, antialiased": resized_to(*LIKE, calls=TO_OTHERS, mode="linear", antialias=1),
    "Resize to fed sizes": one(
        "Resize", IMAGE, None, None, fed(lambda n, a, b, **_: [n, 3, a, b], "4"), calls=TO_OTHERS
    ),
    "Resize to fit": one(
        "Resize",
        *("h w", None, None, [8, 6]),
        keep_aspect_ratio_policy="not_larger",
        mode="linear",
        calls="h=11 w=7, h=1 w=1, h=5 w=18, h=8 w=6",
    ),
    "Upsample": one("Upsample", IMAGE, floats(1, 1, 2, 2.5), opset=9, calls=IMAGES),
}

MOVING = {
    **{
        f"Pad, {mode}": one("Pad", "n m", [0, 3, 0, 2], mode=mode, expect=reference, calls=FILLED)
        for mode in ("constant", "edge", "wrap")
    },
    "Pad, reflect": one("Pad", "n m", [0, 3, 0, 2], mode="reflect", calls="n=3 m=7, n=1 m=4"),
    "Pad by fed amounts": one(
        "Pad", "n m", fed(lambda k, **_: [0, k, 0, 1], "4"), mode="edge", calls=PICKS
    ),
    "Pad or cut to a length": Case(
        [
            node("Shape", "x", "length", start=1),
            node("Sub", "four length", "missing"),
            node("Concat", "zeros missing", "pads", axis=0),
            node("Pad", "x pads", "y"),
        ],
        {"x": "n m", "four": [4], "zeros": [0, 0, 0]},
        ROWS,
    ),
    "Slice backwards": one("Slice", "n m", [-1], [-(2**63)], [1], [-1], calls=ROWS),
    "Split": one("Split", "n m", num_outputs=3, outputs=3, calls="n=7 m=2, n=3, n=5, n=18 m=0"),
    "Split as fed": one(
        "Split", "n m", fed(lambda n, **_: [n // 3, n - n // 3], "2"), outputs=2, calls=ROWS
    ),
    "Tile": one("Tile", "n m", fed(lambda k, **_: [2, k], "2"), calls=PICKS),
    "CenterCropPad": one("CenterCropPad", "n m", [4, 3], expect=reference, calls=ROWS),
    "DepthToSpace": one("DepthToSpace", "n 8 h w", blocksize=2, calls=IMAGES),
    "SpaceToDepth": one("SpaceToDepth", IMAGE, blocksize=2, calls="n=3 h=6 w=10, n=1 h=2 w=2, n=0"),
}

CHANNELS = [unit(3, seed=seed) + 2 for seed in range(4)]
SEQUENCES = "n=3 m=7 k=5, n=1 m=1 k=1, n=2 m=19 k=2"
LENGTHS = Free("n", "int32", lambda n, m, **_: m - np.arange(n) % m)
LABELS = fed(lambda n, m: np.arange(n) % m, "n")

LAYERS = {
    "BatchNormalization": one(
        "BatchNormalization",
        *("n 3 m", *CHANNELS),
        training_mode=1,
        outputs=3,
        expect=reference,
        calls=SEQUENCES,
    ),
    "LayerNormalization": one("LayerNormalization", "n m", "m", calls=FILLED),
    "LRN": one("LRN", "2 m n 3", size=5, alpha=2.0, calls=SEQUENCES),
    "SoftmaxCrossEntropyLoss": one(
        "SoftmaxCrossEntropyLoss", "n m", LABELS, calls="n=7 m=5, n=1 m=1"
    ),
    "Attention": one(
        "Attention",
        *("n 4 m 8", "n 2 m 8", "n 2 m 8", None, "n 2 k 8", "n 2 k 8"),
        is_causal=1,
        outputs=3,
        opset=23,
        expect=reference,
        calls=SEQUENCES + ", k=0",
    ),
    "Einsum": one("Einsum", "n m k", "n k 3", equation="bik,bkj->bij", calls=SEQUENCES + ", m=0"),
    "Einsum of a diagonal": one("Einsum", "n m m", equation="bii->bi", calls=FILLED),
    "Det": one("Det", "n m m", calls=FILLED),
    "LSTM": one(
        "LSTM",
        *("m n 3", unit(2, 20, 3), unit(2, 20, 5), None, LENGTHS),
        hidden_size=5,
        direction="bidirectional",
        outputs=3,
        calls=SEQUENCES,
    ),
    "GRU": one("GRU", "m n 3", unit(1, 15, 3), unit(1, 15, 5), hidden_size=5, calls=SEQUENCES),
    "DequantizeLinear": one("DequantizeLinear", Free("n m", "int8"), "n", axis=0, calls=FILLED),
    "DequantizeLinear in blocks": one(
        "DequantizeLinear",
        Free("2 m", "int8"),
        "2 k",
        block_size=4,
        calls="m=7 k=2, m=1 k=1, m=9 k=3",
    ),
    "GridSample": one(
        "GridSample", IMAGE, "n 2 k 2", padding_mode="reflection", calls="k=5 " + IMAGES
    ),
    "AffineGrid": one("AffineGrid", "n 2 3", fed(lambda n, h, w: [n, 3, h, w], "4"), calls=LARGER),
    "RoiAlign of the boxes that pass": Case(
        [
            node("Compress", "boxes passes", "rois", axis=0),
            node("Compress", "images passes", "numbers"),
            node("RoiAlign", "x rois numbers", "y", output_height=2, spatial_scale=5.0),
        ],
        {
            "x": "1 3 h w",
            "boxes": Free("k 4", value=lambda k, **_: np.sort(unit(k, 4) + 1)),
            "passes": Free("k", "bool"),
            "images": fed(lambda k, **_: [0] * k, "k"),
        },
        "h=11 w=7 k=9, k=0, k=1, h=1 w=1 k=19",
    ),
    "STFT": one("STFT", "n m 1", np.int64(3), unit(8), calls="n=2 m=37, n=1 m=8, m=21"),
    "DFT": one("DFT", "n m 1", onesided=1, expect=reference, calls=FILLED + ", m=4, m=131"),
    "DFT of a fixed length": one("DFT", "n m 2", np.int64(4), inverse=1, calls=SEQUENCES),
    "HannWindow": one("HannWindow", fed(lambda m, **_: m, ""), calls=SEQUENCES),
    "TfIdfVectorizer": one(
        "TfIdfVectorizer",
        Free("n m", "int64"),
        **{"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2, "mode": "TF"},
        **{"ngram_counts": [0, 1], "ngram_indexes": [0, 1], "pool_int64s": [1, 0, 1]},
        calls=SEQUENCES + ", m=2",
    ),
}

CASES = SELECTIONS | INDEXING | WINDOWS | RESIZING | MOVING | LAYERS


@pytest.mark.parametrize("name", CASES)
def test_it_compiles_once(name, compilations):
    check_compiles_once(CASES[name], compilations)


@pytest.mark.parametrize("name", ["Resize by 2", "Resize to twice", "Gather from the end"])
def test_what_is_a_view_at_fixed_sizes_stays_one(name, monkeypatch):
    case, ops = CASES[name], set()
    observer = lambda _, module: ops.update(op.name for op in module.walk())
    monkeypatch.setattr(compilation, "observers", [observer])
    oracle.run(case.model(), next(case.feeds()))
    assert ops and "graph.gather" not in ops


def test_an_image_smaller_than_the_filter():
    session = benday.InferenceSession(CASES["Conv"].model())
    session.run(None, {"x0": unit(2, 3, 5, 7)})
    with pytest.raises(benday.BendayError, match=r"window of \[3, 3\] does not fit in \[5, 2\]"):
        session.run(None, {"x0": unit(2, 3, 5, 2)})
