"""Vectors whose length is no power of two stay in vector registers across loops."""

import numpy as np
import pytest
from compiling import call, graph_of, spec_of

from benday.api.compile.compilation import Compilation
from benday.codegen.generate import assembly_text
from benday.codegen.targets import find_target


def operands(width):
    random = np.random.default_rng(width)
    x, w = random.normal(size=(23, 37)), random.normal(size=(37, width))
    return {"x": x.astype("f4")}, {"w": w.astype("f4")}


def test_a_tile_of_three_registers_is_not_taken_apart():
    target, build_graph = find_target("avx512"), graph_of(lambda x, w: x @ w, *operands(48))
    module = Compilation(spec_of(build_graph, target=target)).tile()
    code = assembly_text(module, target)
    assert "vfmadd" in code and "vinsertps" not in code


@pytest.mark.parametrize("width", [3, 12, 40])
def test_products_and_sums_of_odd_widths(width, target):
    inputs, weights = operands(width)
    y, sums = call(lambda x, w: [x @ w, w.sum(0)], inputs, weights, target=target)
    np.testing.assert_allclose(y, inputs["x"] @ weights["w"], atol=1e-4)
    np.testing.assert_allclose(sums, weights["w"].sum(0), atol=1e-4)
