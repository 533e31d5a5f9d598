"""A training step as it is exported: its inputs, its programs and its operands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...support.dims import Dim, same, symbols_in
from ...support.dtypes import DTYPES, FLOAT32, TensorInfo
from ...support.errors import InputError, UnsupportedError
from ...support.exported import Scalar
from ..compile.spec import Fetch, ProgramSpec, listed
from ..training.losses import Loss
from ..training.optimizers import Rate, scalar_name
from ..training.schedules import ConstantSchedule
from ..training.trainer import Trainer
from .sizes import Dimensions, Shapes, fed_ports
from .variants import Sizes, imported


class ExportedStep:
    def __init__(self, trainer: Trainer, shapes: Shapes, label_type: Any) -> None:
        if trainer.runner.options.communicator is not None:
            raise UnsupportedError("a step that several ranks share cannot be exported")
        if label_type is not None and not any(x == label_type for x in DTYPES):
            raise InputError(f'label_type must be a type such as "int64", not {label_type!r}')
        trainer.notice_changes()
        self._trainer, self._shapes, self._label_type = trainer, shapes, label_type
        feeds, own = trainer.runner.feeds, trainer.runner.network.inputs
        self.dimensions = Dimensions(fed_ports(trainer.runner, shapes), shapes)
        labels = trainer.loss.labels if isinstance(trainer.loss, Loss) else None
        self.added = sorted((x for x in feeds.required if x not in own), key=lambda x: x == labels)
        """The inputs of the loss."""
        self.inputs: dict[str, TensorInfo] = {}
        """All those of a step, once there is a spec."""
        self._cut_up()

    def _cut_up(self) -> None:
        """The model's fixed batch size is that of a micro-batch, and any other that of a step."""
        batcher, inputs = self._trainer.batcher, self.dimensions.inputs
        batched = batcher.rows_of(inputs)
        fixed = batcher.fixed_sizes(batched)
        example = dict.fromkeys(self.dimensions.labels, batcher.parts)
        whole = {name: x.at(example) for name, x in inputs.items()}
        for name in (x for x in fixed if self._shapes.get(x, [None])[0] is None):
            whole[name] = _with_rows(whole[name], fixed[name] * batcher.parts)
        self.split = batcher.split(whole)
        self.micro, count = dict(inputs), self.split.count
        self.cuts: dict[str, int] = {}
        for name, rows in batched.items():
            if isinstance(rows, Dim):
                self.cuts[rows.text] = count
            else:
                self.micro[name] = _with_rows(inputs[name], whole[name].shape[0] // count)
        self.run_inputs = inputs | {name: self.micro[name] for name in fixed}
        for name, x in inputs.items():
            others = x.shape[name in batched :]
            if count > 1 and (both := self.cuts.keys() & symbols_in(others)):
                raise UnsupportedError(
                    f'"{min(both)}" is cut into micro-batches, but is also an axis of "{name}" '
                    "that is not"
                )

    def spec(self, base: ProgramSpec, sizes: Sizes) -> ProgramSpec:
        """`base` says for which machine."""
        trainer = self._trainer
        inputs = self.micro | self._loss_inputs(base, sizes)
        self.inputs = self.inputs or self._joined(inputs)
        example = self._joined({name: x.at(sizes) for name, x in inputs.items()})
        scalars = (name for name, x in inputs.items() if not x.rank)
        split = replace(self.split, unbatched=tuple(sorted({*self.split.unbatched, *scalars})))
        spec = trainer.step_spec(example, split, is_atomic=True)
        return replace(spec, inputs=listed(inputs), target=base.target, tiles=base.tiles)

    def _joined(self, micro: dict[str, TensorInfo]) -> dict[str, TensorInfo]:
        """The whole batch. A dimension stands for all its rows already."""
        cut = (name for name, x in micro.items() if x.rank and name not in self.split.unbatched)
        fixed = {name: micro[name] for name in cut if not isinstance(micro[name].shape[0], Dim)}
        return micro | {x: _with_rows(y, y.shape[0] * self.split.count) for x, y in fixed.items()}

    def _loss_inputs(self, base: ProgramSpec, sizes: Sizes) -> dict[str, TensorInfo]:
        """Their shapes follow from the prediction's."""
        if not (self.added and isinstance(loss := self._trainer.loss, Loss)):
            return {}
        spec = replace(base, inputs=listed(self.micro), results=Fetch((loss.prediction,)))
        prediction = imported(spec, sizes).importer.names[loss.prediction].info.shape
        shape, dtype = loss.label_shape(prediction), loss.label_type(base.model.network)
        if not shape and self.split.count > 1:
            raise UnsupportedError(f'"{loss.prediction}" has no rows to cut into micro-batches')
        if (given := self._shapes.get(loss.labels)) is not None:
            usual = (*(shape if len(given) <= len(shape) else prediction), *[1] * len(given))
            rest = (usual[axis] if n is None else n for axis, n in enumerate(given))
            rows = self._joined({loss.labels: TensorInfo(dtype, shape)})[loss.labels].shape[:1]
            if not given or not (given[0] is None or same((given[0],), rows)):
                raise InputError(
                    f'"{loss.labels}" has the rows of "{loss.prediction}", {list(rows)}, so its '
                    f"shape cannot be {list(given)}: fix them in the shape of an input"
                )
            is_soft = len(given) > len(shape) and given[-1] != 1
            shape, dtype = (*shape[:1], *list(rest)[1:]), FLOAT32 if is_soft else dtype
        infos = {loss.labels: TensorInfo(np.dtype(self._label_type or dtype), shape)}
        return {x: infos.get(x, TensorInfo(FLOAT32, shape[:1])) for x in self.added}

    @property
    def summary(self) -> str:
        trainer, loss = self._trainer, self._trainer.loss
        what = (
            f'{loss.provenance[1]} of "{loss.prediction}"'
            if isinstance(loss, Loss)
            else f'"{loss}"'
        )
        settings = ", ".join(f"{x} {y}" for x, y in trainer.optimizer.hyperparameters.items())
        return f"A step lowers {what} with {type(trainer.optimizer).__name__} ({settings})."

    def scalars(self) -> Mapping[str, Scalar]:
        """An override's rate keeps its ratio to the one that the caller gives."""
        trainer = self._trainer
        values = {name: Scalar(float(x)) for name, x in trainer.hyperparameters().items()}
        for number, group in enumerate(trainer.update.groups):
            ratio = _ratio(group.optimizer.lr, trainer.optimizer.lr, group.names[0])
            values[scalar_name("lr", number)] = Scalar(ratio, is_rate=True)
        return values


def _with_rows(x: TensorInfo, rows: int) -> TensorInfo:
    return x._replace(shape=(rows, *x.shape[1:]))


def _ratio(own: Rate, usual: Rate, name: str) -> float:
    if own == usual or not own:
        return float(own == usual)
    if isinstance(own, ConstantSchedule) and isinstance(usual, ConstantSchedule):
        own, usual = (own.peak, usual.peak) if own == usual.with_peak(own.peak) else (own, usual)
    if callable(own) or callable(usual) or not usual:
        raise InputError(f'the rate of "{name}" is no multiple of lr, so it cannot be exported')
    return own / usual
