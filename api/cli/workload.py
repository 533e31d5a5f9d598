"""What to compile or run when the command line gives shapes rather than data."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...runtime.machine import require_memory
from ...support.dtypes import FLOATS, Shape, TensorInfo
from ...support.errors import InputError, unknown_name
from ..compile.compilation import Compilation
from ..compile.spec import ProgramSpec, listed
from ..export.sizes import example_size
from ..model.model import Model
from ..session.runner import Runner
from ..training.losses import Loss
from ..training.trainer import Trainer
from .common import StepFlags, TrainingFlags, assignments, note


class Workload(NamedTuple):
    runner: Runner
    spec: ProgramSpec
    inputs: dict[str, TensorInfo]
    """The whole batch."""
    scalars: dict[str, float]


def workload(
    path: str,
    shapes: list[str] | None,
    training: TrainingFlags,
    flags: StepFlags,
    *,
    is_general: bool = False,
) -> Workload:
    """A training step if there is a loss, and else inference.

    If it `is_general`, the sizes that are not given serve only as an example.
    """
    options, given = flags.options(), parse_shapes(shapes)
    if training.loss is None:
        training.require_unused(options)
        inputs = input_types(runner := Runner.for_inference(path, options), given, is_general)
        return Workload(runner, runner.fetching(inputs), inputs, {})
    trainer = Trainer(model := Model(path), options=options, **training.arguments(model))
    runner, batcher, loss = trainer.runner, trainer.batcher, trainer.loss
    inputs = input_types(runner, given, is_general, batcher.parts, batcher.unbatched)
    split = batcher.split(inputs)
    if isinstance(loss, Loss) and not (loss.labels in inputs or loss.labels in model):
        rows, *rest = _label_shape(runner, loss, split.micro_batch(inputs)) or (1,)
        dtype = loss.label_type(runner.network)
        inputs[loss.labels] = TensorInfo(dtype, (rows * split.count, *rest))
    return Workload(runner, trainer.step_spec(inputs, split), inputs, trainer.scalars())


def _label_shape(runner: Runner, loss: Loss, inputs: dict[str, TensorInfo]) -> Shape:
    imported = Compilation(replace(runner.fetching(inputs, loss.prediction), inputs=listed(inputs)))
    if (
        prediction := imported.importer.names.get(loss.prediction)
    ) is None or not prediction.info.is_static:
        raise InputError(f"the labels' shape depends on data: give --shape {loss.labels}=...")
    return loss.label_shape(prediction.shape)


def parse_shapes(texts: list[str] | None, *, may_be_open: bool = False) -> dict[str, Any]:
    """An axis that is left open is written as ?, and becomes None."""
    shapes, size = {}, r"(\d{1,18}|\?)" if may_be_open else r"(\d{1,18})"
    for name, sizes in assignments(texts, "--shape", "NAME=1x128").items():
        if not re.fullmatch(f"({size}([x,]{size})*)?", sizes):
            raise InputError(f'--shape takes sizes such as 1x128, not "{sizes}"')
        shapes[name] = tuple(None if n == "?" else int(n) for n in re.findall(size, sizes))
    return shapes


def input_types(
    runner: Runner,
    given: Mapping[str, Shape],
    is_general: bool = False,
    micro_batches: int = 1,
    whole: Collection[str] = (),
) -> dict[str, TensorInfo]:
    """A size that is not given is that of the same symbol in another input, or else 1."""
    ports = runner.feeds.ports
    for name in given.keys() - ports.keys():
        raise InputError(unknown_name("input", name, ports))
    symbols = {
        symbol: size
        for name, shape in given.items()
        for symbol, size in zip(ports[name].shape or (), shape, strict=False)
        if isinstance(symbol, str)
    }
    inputs: dict[str, TensorInfo] = {}
    free = example_size if is_general else lambda *_: 1
    for name in dict.fromkeys([*runner.feeds.required, *given]):
        port, shape = ports[name], given.get(name)
        if shape is None and port.shape is None and name not in runner.base.model.inputs:
            continue  # Labels, whose shape follows from the prediction's.
        if port.dtype is None or (shape is None and port.shape is None):
            raise InputError(f'input "{name}" is {port}: give --shape {name}=...')
        if shape is None:
            declared = port.shape or []
            sizes = [
                n if isinstance(n, int) else symbols.get(n or "", free(axis, n))
                for axis, n in enumerate(declared)
            ]
            if sizes and name not in whole and declared[0] not in symbols:
                sizes[0] *= micro_batches
            if not (is_general or all(isinstance(n, int) or n in symbols for n in declared)):
                note(f'taking {sizes} as the shape of "{name}"; --shape gives another')
            shape = tuple(sizes)
        inputs[name] = TensorInfo(port.dtype, shape)
    return inputs


def random_feed(inputs: Mapping[str, TensorInfo], seed: int) -> dict[str, np.ndarray]:
    """Floats are normal. Integers are 0 or 1, which suits indices, masks and labels alike."""
    require_memory(sum(8 * info.size for info in inputs.values()), "the inputs")
    random = np.random.default_rng(seed % 2**64)
    return {
        name: np.asarray(
            random.standard_normal(shape) if dtype in FLOATS else random.integers(0, 2, shape)
        ).astype(dtype)
        for name, (dtype, shape) in inputs.items()
    }
