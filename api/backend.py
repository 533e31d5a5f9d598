"""ONNX's standard backend interface, over `InferenceSession`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from ..support.errors import InputError, ModelError, UnsupportedError
from .ort.session import InferenceSession
from .session.options import Options

Inputs = Mapping[str, Any] | Sequence[Any] | np.ndarray
"""By name, or in the order of the inputs that have no default. A lone array is the only input."""


def _by_name(inputs: Inputs, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        listed = ", ".join(f'"{name}"' for name in names) or "none"
        raise InputError(f"{len(values)} inputs were given, but the model takes {listed}")
    return dict(zip(names, values, strict=True))


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[np.ndarray, ...]:
        """The outputs, by position or by name."""
        names = [port.name for port in self._session.get_inputs()]
        return self._outputs(*self._session.run(None, _by_name(inputs, names)))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, options: Options | None = None, **kwargs: Any
) -> PreparedModel:
    """Other keywords have no effect: ONNX's test runner passes its tolerances here."""
    if not supports_device(device):
        raise UnsupportedError(f'the device "{device}" is not supported: only "CPU" is')
    return PreparedModel(InferenceSession(model, options=options))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        prepare(model, device, **kwargs)
    except (ModelError, UnsupportedError):
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Inputs, device: str = "CPU", **kwargs: Any
) -> tuple[np.ndarray, ...]:
    return prepare(model, device, **kwargs).run(inputs)


run = run_model
"""Its name in `onnxruntime.backend`."""


def run_node(
    node: onnx.NodeProto,
    inputs: Inputs,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[np.ndarray, ...]:
    """Run one node, by default in the newest opset. `outputs_info` is not needed."""
    given = _by_name(inputs, [name for name in node.input if name])
    feed = {name: np.asarray(x) for name, x in given.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    newest = 1 if node.domain not in ("", "ai.onnx") else onnx.defs.onnx_opset_version()
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(node.domain, opset_version or newest)],
    )
    return run_model(model, feed, device, **kwargs)
