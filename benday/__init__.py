"""Benday trains and runs ONNX models on CPUs.

Names are imported when they are first used, so that a program pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import functions, ops
    from .api.custom import Tensor, register_op
    from .api.inference import (
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
    )
    from .api.losses import BinaryCrossEntropy, CrossEntropy, MeanSquaredError
    from .api.model import Model
    from .api.optimizers import LAMB, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop
    from .api.options import Options
    from .api.schedules import ConstantSchedule, CosineSchedule, LinearSchedule
    from .api.training import TrainingSession
    from .support.errors import BendayError, InputError, ModelError, ResourceError, UnsupportedError

__version__ = "0.1.0"

_HOMES = {
    "api.custom": "Tensor register_op",
    "api.inference": "InferenceSession SessionOptions GraphOptimizationLevel "
    "get_available_providers",
    "api.losses": "BinaryCrossEntropy CrossEntropy MeanSquaredError",
    "api.model": "Model",
    "api.optimizers": "Adadelta Adagrad Adam AdamW Adamax LAMB RMSprop SGD",
    "api.options": "Options",
    "api.schedules": "ConstantSchedule CosineSchedule LinearSchedule",
    "api.training": "TrainingSession",
    "support.errors": "BendayError InputError ModelError ResourceError UnsupportedError",
}
_MODULES = {"backend": "backend", "functions": "api.functions", "ops": "api.ops"}

__all__ = [
    "LAMB",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "BendayError",
    "BinaryCrossEntropy",
    "ConstantSchedule",
    "CosineSchedule",
    "CrossEntropy",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "LinearSchedule",
    "MeanSquaredError",
    "Model",
    "ModelError",
    "Options",
    "RMSprop",
    "ResourceError",
    "SessionOptions",
    "Tensor",
    "TrainingSession",
    "UnsupportedError",
    "functions",
    "get_available_providers",
    "ops",
    "register_op",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"benday.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"benday.{home}"), name)
    raise AttributeError(f"module 'benday' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
