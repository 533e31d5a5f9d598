"""Benday trains and runs ONNX models on CPUs.

Names are imported when they are first used, so that a program pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.compile.opened_model import ModelMetadata
    from .api.extend import functions
    from .api.extend.ops import Tensor, register_op
    from .api.fit.image_folders import ImageFormat
    from .api.fit.training_session import TrainingSession
    from .api.model import nn, ops
    from .api.model.model import Model
    from .api.ort.binding import IOBinding
    from .api.ort.patching import patch_onnxruntime
    from .api.ort.session import InferenceSession, NodeArg
    from .api.ort.settings import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_device,
        preload_dlls,
        set_default_logger_severity,
        set_default_logger_verbosity,
        set_seed,
    )
    from .api.ort.values import OrtValue
    from .api.session.generation import generate
    from .api.session.options import Options
    from .api.training.function_loss import FunctionLoss
    from .api.training.lora import LoRA
    from .api.training.losses import (
        BinaryCrossEntropy,
        CrossEntropy,
        Huber,
        MeanAbsoluteError,
        MeanSquaredError,
    )
    from .api.training.optimizers import LAMB, SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop
    from .api.training.schedules import ConstantSchedule, CosineSchedule, LinearSchedule
    from .support.errors import BendayError, InputError, ModelError, ResourceError, UnsupportedError

__version__ = "0.1.0"

_HOMES = {
    "api.extend.ops": "Tensor register_op",
    "api.compile.opened_model": "ModelMetadata",
    "api.ort.binding": "IOBinding",
    "api.ort.patching": "patch_onnxruntime",
    "api.ort.session": "InferenceSession NodeArg",
    "api.ort.settings": "ExecutionMode ExecutionOrder GraphOptimizationLevel RunOptions "
    "SessionOptions disable_telemetry_events enable_telemetry_events get_all_providers "
    "get_available_providers get_device preload_dlls set_default_logger_severity "
    "set_default_logger_verbosity set_seed",
    "api.ort.values": "OrtValue",
    "api.training.losses": "BinaryCrossEntropy CrossEntropy Huber MeanAbsoluteError "
    "MeanSquaredError",
    "api.training.function_loss": "FunctionLoss",
    "api.fit.image_folders": "ImageFormat",
    "api.training.lora": "LoRA",
    "api.model.model": "Model",
    "api.training.optimizers": "Adadelta Adagrad Adam AdamW Adamax LAMB RMSprop SGD",
    "api.session.generation": "generate",
    "api.session.options": "Options",
    "api.training.schedules": "ConstantSchedule CosineSchedule LinearSchedule",
    "api.fit.training_session": "TrainingSession",
    "support.errors": "BendayError InputError ModelError ResourceError UnsupportedError",
}
_MODULES = {
    "backend": "backend",
    "functions": "api.extend.functions",
    "ops": "api.model.ops",
    "nn": "api.model.nn",
}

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
    "ExecutionMode",
    "ExecutionOrder",
    "FunctionLoss",
    "GraphOptimizationLevel",
    "Huber",
    "IOBinding",
    "ImageFormat",
    "InferenceSession",
    "InputError",
    "LinearSchedule",
    "LoRA",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "Options",
    "OrtValue",
    "RMSprop",
    "ResourceError",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "TrainingSession",
    "UnsupportedError",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "functions",
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "nn",
    "ops",
    "patch_onnxruntime",
    "preload_dlls",
    "register_op",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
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
