"""`IOBinding`: inputs that stay bound from call to call, and outputs that are written in place."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...runtime.machine import array_at
from ...support.dtypes import TensorInfo
from ...support.errors import InputError, unknown_name
from ..session.runner import Runner
from ..session.session import Session
from .values import OrtValue, dtype_of, require_cpu, unwrapped


def _at(pointer: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    """The caller's memory, which the caller keeps alive."""
    info = TensorInfo(dtype_of(element_type), tuple(shape))
    if not info.size:
        return OrtValue(np.empty(info.shape, info.dtype))
    if not pointer or min(shape, default=0) < 0:
        raise InputError(f"{info} cannot lie at the address {pointer}")
    return OrtValue(array_at(pointer, info))


class IOBinding:
    def __init__(self, session: Session) -> None:
        self._ports = {x.name: x for x in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        """None asks for new memory at each run."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = _at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        if (port := self._ports.get(name)) is None:
            raise InputError(unknown_name("output", name, self._ports))
        if ortvalue and port.dtype is not None and ortvalue.numpy().dtype != port.dtype:
            raise InputError(f'output "{name}" is {port}, but is bound to {ortvalue.data_type()}')
        self._outputs[name] = ortvalue
        self._results.pop(name, None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            return self.bind_ortvalue_output(name, None)
        if element_type is None or shape is None:
            raise InputError(f'the buffer for output "{name}" needs an element_type and a shape')
        self.bind_ortvalue_output(name, _at(buffer_ptr, element_type, shape))

    def run(self, runner: Runner) -> None:
        if not self._outputs:
            raise InputError("no output is bound")
        feed = {name: unwrapped(x) for name, x in self._inputs.items()}
        bound = {name: x.numpy() for name, x in self._outputs.items() if x}
        # A program may write an output before it has read all of an input in the same memory.
        fed = [x for x in feed.values() if isinstance(x, np.ndarray)]
        is_apart = lambda y: not any(np.may_share_memory(x, y) for x in fed)
        into = {name: y for name, y in bound.items() if y.flags.c_contiguous and is_apart(y)}
        results = dict(zip(self._outputs, runner.run(self._outputs, feed, into), strict=True))
        copies = [(name, y, results[name]) for name, y in bound.items() if results[name] is not y]
        for name, y, result in copies:
            if y.size != result.size or not y.flags.writeable:
                raise InputError(f'the array for "{name}" must be a writable {result.shape}')
        for _, y, result in copies:
            y[...] = result.reshape(y.shape)
        self._results = {name: x or OrtValue(results[name]) for name, x in self._outputs.items()}

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [self._results.get(name) or x or OrtValue(None) for name, x in self._outputs.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(x.value) for x in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """A CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs
