import numpy as np
import pytest
from layers import like_reference, like_runtime, unit
from one_node import compute, sample

from benday.support.errors import ModelError

X = unit(2, 3, 7, 10)
TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
METHODS = [
    *({"nearest_mode": m} for m in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


def scales(*values):
    return np.array(values, "float32")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize(transformation, method):
    settings = {"coordinate_transformation_mode": transformation, **method}
    for factors in (2, 3), (1.7, 0.7), (0.5, 0.625):
        like_runtime("Resize", X, None, scales(1, 1, *factors), **settings)
    like_runtime("Resize", unit(4, 10), None, None, [1, 4], **settings)
    # The middle row is an exact tie, which ONNX Runtime's float32 coordinates miss.
    like_reference("Resize", X[0, 0], None, None, [11, 25], **settings)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_antialiasing(mode, policy):
    settings = {"mode": mode, "keep_aspect_ratio_policy": policy, "antialias": 1, "axes": [2, 1]}
    like_reference("Resize", unit(1, 7, 10), None, None, [4, 5], **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_cropping_beyond_the_image(mode):
    like_runtime(
        "Resize",
        X,
        scales(0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4),
        None,
        [2, 3, 5, 6],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    like_runtime("Upsample", X, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    like_runtime("Upsample", X, scales(1, 1, 2.5, 3), opset=9, mode=mode)
    like_runtime("Resize", X, scales(1, 1, 0.6, 0.75), opset=10, mode=mode)
    like_runtime("Resize", X, scales(), scales(), [2, 3, 9, 4], opset=11, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_integers_are_rounded_and_saturated(mode):
    x = sample(5, 7, dtype="uint8", high=1) * np.uint8(255)
    like_reference("Resize", x, None, scales(1, 3), mode=mode)


def test_an_empty_batch():
    assert compute("Resize", X[:0], None, scales(1, 1, 2, 1.5), mode="linear").shape == (
        0,
        3,
        14,
        15,
    )


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [((), "either"), ((scales(2, 2),), "4 elements"), ((scales(1, 1, 0, 1),), "positive")],
)
def test_bad_scales_are_refused(inputs, cause):
    with pytest.raises(ModelError, match=cause):
        compute("Resize", X, None, *inputs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("factors", [(1.12, 1.09), (1.12, 2), (1, 2)])
def test_a_shape_or_a_scale_that_stays(factors, transformation, mode):
    settings = {"mode": mode, "coordinate_transformation_mode": transformation}
    like_runtime("Resize", X, None, scales(1, 1, *factors), **settings)


@pytest.mark.parametrize(("op_type", "opset"), [("Resize", 10), ("Upsample", 9)])
def test_a_shape_that_stays_in_old_opsets(op_type, opset):
    like_runtime(op_type, X, scales(1, 1, 1.12, 1.09), mode="linear", opset=opset)
