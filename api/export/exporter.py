"""From a session to an object file, a header and a weights file."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...codegen.object_file import ObjectFile
from ...codegen.targets import find_target
from ...support.errors import InputError, ResourceError
from ...support.exported import Call, Exported
from ...support.files import FilePath, atomic_write
from ..compile.compilation import collected_afterwards
from ..compile.spec import Fetch, listed
from ..session.runner import Runner
from ..training.inference_outputs import inference_outputs
from ..training.step import LOSS
from ..training.trainer import Trainer
from . import weights
from .header import header
from .linking import c_compiler, shared_library
from .sizes import Dimensions, Shapes, checked_shapes, fed_ports
from .step import ExportedStep
from .variants import compile_variants

_TAKEN = "pthread", "timer", "memfd", "sem", "mtx", "cnd", "thrd", "tss", "epoll"
"""The C library has functions such as `timer_create`."""
Contents = Callable[[dict[str, np.ndarray]], tuple[dict[str, np.ndarray], dict[str, str]]]
"""Gives the tensors and the metadata of a weights file, from the tensors that the code reads."""


class Exporter:
    """Nothing is written until all of it has been compiled."""

    def __init__(
        self,
        runner: Runner,
        path: FilePath,
        target: str | None,
        shapes: Shapes | None,
        examples: Mapping[str, int] | None,
        shared: bool,
    ) -> None:
        folder, self._name = os.path.split(path)
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", self._name) or self._name in _TAKEN:
            raise InputError(
                f'cannot export to "{path}": its last part begins the names of C functions, so it '
                "must be letters, digits and _, start with a letter, and be no library's prefix"
            )
        self._runner, self._folder = runner, Path(folder)
        self._library = f"lib{self._name}.so" if shared and c_compiler() else None
        self._shapes = checked_shapes(shapes, runner.feeds.ports)
        self._examples = dict(examples or {})
        self._code = ObjectFile(find_target(target))
        # The code may be meant for another machine, so its threads are not bounded by this one's.
        tiles = runner.options.threads or runner.base.tiles
        self._base = replace(runner.base, target=self._code.target, tiles=tiles)

    def inference(self, outputs: Iterable[str] | None) -> list[Path]:
        dimensions = Dimensions(fed_ports(self._runner, self._shapes), self._shapes)
        plain = lambda read: (read, {"format": weights.FORMAT})
        return self._export(dimensions, self._runner.names(outputs), plain, None)

    def training(
        self, trainer: Trainer, contents: Contents, outputs: Iterable[str] | None, label_type: Any
    ) -> list[Path]:
        if outputs is None:
            outputs = inference_outputs(self._runner.network, trainer.loss, trainer.chosen)
        with trainer.engine.exclusive():
            trainer.require_finite(self._folder / self._name)
            step = ExportedStep(trainer, self._shapes, label_type)
            return self._export(step.dimensions, self._runner.names(outputs), contents, step)

    def _export(
        self,
        dimensions: Dimensions,
        outputs: Iterable[str],
        contents: Contents,
        step: ExportedStep | None,
    ) -> list[Path]:
        inputs, names = step.run_inputs if step else dimensions.inputs, (*dict.fromkeys(outputs),)
        example = dict.fromkeys(dimensions.labels, 1)
        self._runner.feeds.check_shapes({name: x.at(example).shape for name, x in inputs.items()})
        spec = replace(self._base, inputs=listed(inputs), results=Fetch(names))
        examples, baked = list(dimensions.examples(self._examples)), set[str]()
        compiled = lambda specs: compile_variants(self._code, specs, examples, baked)
        scalars, engine = step.scalars() if step else {}, self._runner.engine
        with collected_afterwards():
            run = Call(compiled(lambda _: spec), names)
            update = step and Call(compiled(partial(step.spec, self._base)), (LOSS,), step.cuts)
        with engine.exclusive():
            variants = run.variants + (update.variants if update else ())
            tensors, metadata = contents(weights.tensors_read(variants, engine.store))
            metadata["code"] = weights.code_digest(
                self._runner.network, engine.store, tensors.keys() - baked
            )
            file = weights.describe(tensors, metadata)
            every_input = *inputs, *(step.added if step else ())
            exported = Exported(
                self._name,
                (*dimensions.labels,),
                every_input,
                spec.tiles,
                file,
                run,
                update,
                scalars,
            )
            shapes = inputs, step.inputs if step else {}
            text = header(exported, self._summary(step), dimensions.labels, *shapes)
            return self._write(
                self._code.finish(exported),
                text,
                lambda stream: weights.write(stream, file, tensors, metadata),
            )

    def _summary(self, step: ExportedStep | None) -> str:
        source = os.path.basename(self._base.model.label)
        return (
            f"Benday compiled {self._name}.o from {source} for Linux and the target "
            f"{self._code.family}. Link it with -lm -pthread, and open {self._name}.weights."
            + (f" {step.summary}" if step else "")
        )

    def _write(self, code: bytes, text: str, write: Callable[[BinaryIO], None]) -> list[Path]:
        files = {f"{self._name}.o": code, f"{self._name}.h": text.encode()}
        if self._library:
            files[self._library] = shared_library(code, self._library)
        paths = [self._folder / name for name in (*files, f"{self._name}.weights")]
        own = {os.path.realpath(path) for path in self._base.model.paths}
        for path in (x for x in paths if os.path.realpath(x) in own):
            raise InputError(f"{path} is part of the model, and would be overwritten")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ResourceError(f"cannot make {self._folder}: {error.strerror}") from None
        # None of the files takes its place until all have been written.
        with ExitStack() as unfinished:
            *streams, last = (unfinished.enter_context(atomic_write(path)) for path in paths)
            for stream, content in zip(streams, files.values(), strict=True):
                stream.write(content)
                stream.flush()
            write(last)
        return paths
