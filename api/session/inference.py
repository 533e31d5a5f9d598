"""`InferenceSession`, and the few names beside it that code written for ONNX Runtime expects."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.errors import InputError
from .options import Options, checked_options
from .runner import Runner
from .session import Session

if TYPE_CHECKING:
    from ...frontend.network import ModelSource


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted without effect: Benday always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class SessionOptions:
    """`intra_op_num_threads` sets the threads. Any other field may be set, and has no effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.log_severity_level = 2

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted without effect."""


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


class InferenceSession(Session):
    """Runs a model, compiling it at the first call for inputs of any size."""

    def __init__(
        self,
        model: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        options: Options | None = None,
    ) -> None:
        if isinstance(sess_options, Options):
            raise InputError("Options must be passed by keyword: options=benday.Options(...)")
        options = checked_options(options)
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        if threads and not options.threads:
            options = dataclasses.replace(options, threads=threads)
        super().__init__(Runner.for_inference(model, options))

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[np.ndarray]:
        """The named tensors, which may be any of the model's, or else all its outputs."""
        return self._runner.run(output_names, input_feed)

    def compile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Do ahead of time what the first run with these input shapes would."""
        runner, inputs = self._runner, self._runner.feeds.declared(shapes)
        spec = runner.fetching(inputs)
        program = runner.engine.program(spec, sizes := spec.sizes_of(inputs), {})
        program.require_room(sizes)
        runner.engine.execute(program, None)

    def get_providers(self) -> list[str]:
        return get_available_providers()
