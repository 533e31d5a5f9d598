"""The programs that `fit` and `evaluate` add to the plain training step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..dialects import functions as f
from ..dialects import step
from ..dialects.tensor import where
from ..frontend.importer import Importer, node_source
from ..frontend.network import Network
from ..support.dtypes import BOOL, FLOAT64, FLOATS, TensorInfo
from ..support.executable import IS_REAL
from .compiler import Compilation, Observer
from .jobs import Evaluation
from .losses import Terms
from .training_job import NOT_FINITE, Objective, Training

SUMS = "Sums___"
"""The sum of the losses, how many they are, and for a classifier how many were right."""


def _with_mask(inputs: Mapping[str, TensorInfo], rows: int) -> dict[str, TensorInfo]:
    return {**inputs, IS_REAL: TensorInfo(BOOL, (rows,))}


def _real_terms(importer: Importer, job: Training) -> Terms:
    """The terms of the loss, with those of repeated rows zero and not counted."""
    (is_real,) = importer.load([IS_REAL])
    if isinstance(loss := job.loss, str):
        terms = Terms(Training._objective(job, importer).loss.broadcast(is_real.shape))
    else:
        terms = loss.imported(importer)
    shape, size, rows = terms.losses.shape, terms.losses.size, is_real.size
    if size % rows:  # The terms do not belong to rows.
        counted = is_real.max().broadcast(shape)
    else:
        counted = is_real.reshape((rows, 1)).broadcast((rows, size // rows)).reshape(shape)
    if terms.counted is not None:
        counted &= terms.counted
    correct = None if terms.correct is None else terms.correct & counted
    return Terms(where(counted, terms.losses, 0), counted, correct)


@dataclass(frozen=True)
class Fitting(Training):
    """A training step that can leave rows out, and can look for NaN."""

    masked_rows: int = 0
    """The rows of a micro-batch, if some may be copies."""
    check_numerics: bool = False

    def compilation(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        answers: Sequence[np.ndarray] = (),
        observer: Observer | None = None,
    ) -> Compilation:
        inputs = _with_mask(inputs, self.masked_rows) if self.masked_rows else inputs
        return super().compilation(network, inputs, answers, observer)

    def _objective(self, importer: Importer) -> Objective:
        if self.masked_rows:
            losses, counted, _ = _real_terms(importer, self)
            assert counted is not None
            objective = self._counted(losses, counted)
        else:
            objective = super()._objective(importer)
        if self.check_numerics:
            _check_nodes(importer)
        return objective

    @property
    def _waits_for_gradients(self) -> bool:
        return self.check_numerics or super()._waits_for_gradients


def _check_nodes(importer: Importer) -> None:
    """The first check that fails is reported. Masks are infinite on purpose, so that passes."""
    network = importer.network
    places = [(name, (name, "Input")) for name in importer.request.inputs]
    places += [(name, (name, "Weight")) for name in network.initializers]
    places += [(name, node_source(node)) for node in network.nodes for name in node.output]
    for name, source in places:
        if (x := importer.names.get(name)) is not None and x.dtype in FLOATS and x.size:
            with step.labelled(*source):
                f.check(~f.is_nan(x), f'"{name}" {NOT_FINITE}: it is the first tensor with a NaN')


@dataclass(frozen=True, kw_only=True)
class Measuring(Evaluation):
    """The sums over one micro-batch from which the metrics follow."""

    step: Training
    rows: int

    def reads(self, network: Network) -> set[str]:
        return self.step.reads(network)

    def compilation(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        answers: Sequence[np.ndarray] = (),
        observer: Observer | None = None,
    ) -> Compilation:
        return super().compilation(network, _with_mask(inputs, self.rows), answers, observer)

    def _build(self, importer: Importer) -> None:
        terms = _real_terms(importer, self.step)
        step.output(SUMS, f.stack([x.cast(FLOAT64).sum() for x in terms if x is not None]))
