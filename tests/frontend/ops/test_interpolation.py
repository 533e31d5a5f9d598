import numpy as np
import pytest
from layers import like_reference, like_runtime, unit
from one_node import compute, sample

from benday.support.errors import InputError

X = unit(2, 3, 7, 9)
BOXES = np.array([[0.3, 1, 12.2, 9], [5, 2.5, 5.4, 13], [-6, -5, 7, 4], [9, 7, 25, 19]], "float32")
IMAGES = np.array([1, 0, 1, 0])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding_mode, align_corners):
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    like_runtime("GridSample", X, sample(2, 5, 6, 2, low=-3.5, high=3.5), **settings)
    if mode != "cubic":
        like_runtime("GridSample", unit(1, 2, 3, 5, 4), 1.5 * unit(1, 2, 3, 2, 3), **settings)


def test_grid_sample_with_its_old_mode_names():
    like_runtime("GridSample", X, unit(2, 3, 5, 2), mode="bicubic", opset=16)


def test_points_outside_do_not_read_the_image():
    x = np.full((1, 1, 2, 2), np.inf, "float32")
    assert compute("GridSample", x, np.full((1, 1, 1, 2), 1e30, "float32")).item() == 0


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("extents", [(3, 5), (2, 5, 3)])
def test_affine_grid(extents, align_corners):
    theta = unit(2, len(extents), len(extents) + 1)
    like_runtime("AffineGrid", theta, [2, 1, *extents], align_corners=align_corners)


def test_deformable_conv_with_groups():
    x, w, offset, mask = unit(2, 4, 5, 6), unit(6, 2, 2, 3), sample(2, 24, 3, 3), unit(2, 12, 3, 3)
    geometry = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    like_reference("DeformConv", x, w, offset, unit(6), mask, group=2, offset_group=2, **geometry)


@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, sampling_ratio, transformation):
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    settings["coordinate_transformation_mode"] = transformation
    like_runtime("RoiAlign", X, BOXES, IMAGES, sampling_ratio=sampling_ratio, **settings)


def test_roi_align_before_opset_16_does_not_shift():
    old = compute("RoiAlign", X, BOXES, IMAGES, opset=10)
    new = compute("RoiAlign", X, BOXES, IMAGES, coordinate_transformation_mode="output_half_pixel")
    np.testing.assert_array_equal(old, new)


def test_no_regions():
    assert compute("RoiAlign", X, BOXES[:0], IMAGES[:0], output_width=2).shape == (0, 3, 1, 2)


def test_a_batch_index_out_of_range_is_refused():
    with pytest.raises(InputError, match="batch index"):
        compute("RoiAlign", X, BOXES, IMAGES + 1, sampling_ratio=1)


def test_max_roi_pool():
    rois = np.column_stack([IMAGES, BOXES]).astype("float32")
    like_runtime("MaxRoiPool", X, rois, pooled_shape=[2, 3], spatial_scale=0.5)
