"""A pipeline's stashes as anchors see them. The compiler keeps separate, unnamed ones."""

from typing import NamedTuple

from benday.api.extend import steps
from benday.api.extend import tensors as f
from benday.api.extend.tensors import INT64, Tensor, TensorInfo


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
        with steps.on_stage(self.stage, self.graph):
            old = steps.variable(self.name, TensorInfo(x.dtype, (self.slots, *x.shape)))
            number = steps.variable(self.counter, TensorInfo(INT64, ()))
            is_written = f.iota(self.slots).equals(number % self.slots)
            ring = f.where(is_written.reshape((self.slots, *[1] * x.rank)), x, old)
            steps.assign(self.name, ring)
            steps.assign(self.counter, (number + 1) % self.depth)
        return ring
