"""The stashes of a pipeline, as anchors see them. The compiler's own rings have no such names."""

from typing import NamedTuple

from xdsl.dialects.builtin import IntAttr

from benday.dialects import scope, step
from benday.dialects.tensor import Tensor, iota, where
from benday.support.dtypes import INT64, TensorInfo


class Stash(NamedTuple):
    name: str
    slots: int
    stage: int
    graph: int
    depth: int
    """How many micro-batches pass before the pipeline drains, and starts again at slot 0."""

    @property
    def counter(self) -> str:
        return f"Counter___{self.name}"

    def written(self, x: Tensor) -> Tensor:
        """The ring, once this micro-batch's value is in it."""
        with scope.changed(placement={"stage": IntAttr(self.stage), "device": IntAttr(self.graph)}):
            old = step.variable(self.name, TensorInfo(x.dtype, (self.slots, *x.shape)))
            number = step.variable(self.counter, TensorInfo(INT64, ()))
            is_written = iota(self.slots).equals(number % self.slots)
            ring = where(is_written.reshape((self.slots, *[1] * x.rank)), x, old)
            step.assign(self.name, ring)
            step.assign(self.counter, (number + 1) % self.depth)
        return ring
