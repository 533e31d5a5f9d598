"""Strings, as far as class labels need them: each is a number in a table of the program."""

from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ...dialects.tensor import Tensor, constant
from ...support.dtypes import INT64, STRING

_MOVING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Concat", "Where", "Gather", "GatherElements", "ArrayFeatureExtractor"),
}
_LABELS = ("value_string", "value_strings", "values_strings", "classlabels_strings")


@dataclass
class StringTable:
    numbers: dict[str, int] = field(default_factory=dict)

    def constant(self, texts: ArrayLike) -> Tensor:
        texts = np.asarray(texts, STRING)
        numbers = [self.numbers.setdefault(str(text), len(self.numbers)) for text in texts.flat]
        return constant(np.array(numbers, INT64).reshape(texts.shape)).unrounded(STRING)


def _casts_to_strings(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(
        (a.name, a.i) == ("to", onnx.TensorProto.STRING) for a in node.attribute
    )


def gives_strings(node: onnx.NodeProto, strings: Container[str]) -> bool:
    """Whether its first output holds strings, given the names of the tensors that do."""
    if node.op_type in _MOVING or _casts_to_strings(node):
        return any(name in strings for name in node.input)
    return node.op_type != "ZipMap" and any(
        a.name in _LABELS
        or (a.name in ("value", "values_tensor") and a.t.data_type == onnx.TensorProto.STRING)
        for a in node.attribute
    )


def computes_on_strings(node: onnx.NodeProto, strings: Container[str]) -> bool:
    reads = any(name in strings for name in node.input)
    if _casts_to_strings(node):
        return not reads
    return reads and node.op_type not in (*_MOVING, "Shape", "Size")
