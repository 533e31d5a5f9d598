"""The one piece of `onnxruntime.transformers` that optimum needs to run a model."""

import importlib
from typing import Any

from ...support.errors import InputError
from ...support.signature import DTYPES_BY_ONNX_NAME


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        if ort_type not in DTYPES_BY_ONNX_NAME:
            raise InputError(f"{ort_type} is not a tensor of numbers")
        return DTYPES_BY_ONNX_NAME[ort_type].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = TypeHelper.ort_type_to_numpy_type(ort_type).__name__
        return getattr(importlib.import_module("torch"), name)
