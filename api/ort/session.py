"""`InferenceSession`."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...support.errors import BendayError, InputError
from ...support.signature import Port
from ..session.options import Options, checked_options
from ..session.runner import Runner
from ..session.session import Session
from .binding import IOBinding
from .settings import PROVIDER, RunOptions, SessionOptions
from .values import OrtValue, unwrapped

if TYPE_CHECKING:
    from pathlib import Path

    from ...frontend.network import ModelSource
    from ...support.files import FilePath

NodeArg = Port
Names = Iterable[str] | None


def _require_wanted(run_options: RunOptions | None) -> None:
    if getattr(run_options, "terminate", False):
        raise BendayError("the call was not made, because RunOptions.terminate is set")


class InferenceSession(Session):
    """Runs a model, compiling it at the first call for inputs of any size."""

    def __init__(
        self,
        model: ModelSource | None = None,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        options: Options | None = None,
        path_or_bytes: ModelSource | None = None,
        **others: Any,
    ) -> None:
        """ONNX Runtime ignores keywords that it does not know, and libraries rely on that."""
        if isinstance(sess_options, Options):
            raise InputError("Options must be passed by keyword: options=benday.Options(...)")
        if misplaced := others.keys() & {field.name for field in dataclasses.fields(Options)}:
            raise InputError(f"write options=benday.Options({min(misplaced)}=...)")
        options, source = checked_options(options), path_or_bytes if model is None else model
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        if threads > 0 and not options.threads:
            options = dataclasses.replace(options, threads=threads)
        if source is None:
            raise InputError("no model was given")
        super().__init__(Runner.for_inference(source, options))
        # Libraries read these, private as they are.
        self._model_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers, self._provider_options = [PROVIDER], {PROVIDER: {}}

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named tensors, which may be any of the model's, or else all its outputs."""
        if run_options is not None:
            _require_wanted(run_options)
        return self._runner.run(output_names, input_feed)

    def compile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Do ahead of time what the first run with these input shapes would."""
        runner, inputs = self._runner, self._runner.feeds.declared(shapes)
        spec = runner.fetching(inputs)
        program = runner.engine.program(spec, sizes := spec.sizes_of(inputs), {})
        program.require_room(sizes)
        runner.engine.execute(program, None)

    def export(
        self,
        path: FilePath,
        *,
        target: str | None = None,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        examples: Mapping[str, int] | None = None,
        outputs: Names = None,
        shared: bool = False,
    ) -> list[Path]:
        """Write `path` with the endings .o, .h and .weights, for a program in C."""
        from ..export.exporter import Exporter

        return Exporter(self._runner, path, target, shapes, examples, shared).inference(outputs)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: unwrapped(x) for name, x in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feed, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        _require_wanted(run_options)
        iobinding.run(self._runner)

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs, then calls back with the outputs, `user_data` and any error."""

        def run() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except BendayError as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run).start()

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """There is only the CPU."""

    def disable_fallback(self) -> None:
        """There is nothing to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of no file. `profile` is how Benday profiles."""
        return ""
