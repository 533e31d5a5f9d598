"""Benday trains and runs ONNX models on CPUs.

Names are imported when they are first used, so that a program pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.extend import functions
    from .api.extend.ops import Tensor, register_op
    from .api.fit.training_session import TrainingSession
    from .api.model import ops
    from .api.model.model import Model
    from .api.session.inference import (
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
    )
    from .api.session.options import Options
    from .api.training.losses import BinaryCrossEntropy, CrossEntropy, MeanSquaredError
    from .api.training.optimizers import LAMB, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop
    from .api.training.schedules import ConstantSchedule, CosineSchedule, LinearSchedule
    from .support.errors import BendayError, InputError, ModelError, ResourceError, UnsupportedError

__version__ = "0.1.0"

_HOMES = {
    "api.extend.ops": "Tensor register_op",
    "api.session.inference": "InferenceSession SessionOptions GraphOptimizationLevel "
    "get_available_providers",
    "api.training.losses": "BinaryCrossEntropy CrossEntropy MeanSquaredError",
    "api.model.model": "Model",
    "api.training.optimizers": "Adadelta Adagrad Adam AdamW Adamax LAMB RMSprop SGD",
    "api.session.options": "Options",
    "api.training.schedules": "ConstantSchedule CosineSchedule LinearSchedule",
    "api.fit.training_session": "TrainingSession",
    "support.errors": "BendayError InputError ModelError ResourceError UnsupportedError",
}
_MODULES = {"backend": "backend", "functions": "api.extend.functions", "ops": "api.model.ops"}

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
