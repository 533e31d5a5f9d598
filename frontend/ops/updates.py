"""The optimizer steps of the `ai.onnx.preview.training` domain, as plain functions.

After the rate and the step count come all the weights, all the gradients, and each kind of state.
The outputs are in the same order, without the gradients.
"""

from collections.abc import Callable, Sequence

from ...dialects.functions import sqrt
from ...dialects.tensor import Tensor, constant, where
from ...support.errors import ModelError
from ..registry import imports
from .operands import require_choice

DOMAIN = "ai.onnx.preview.training"


def _update_each(
    tensors: Sequence[Tensor], kinds: int, decay: float, update: Callable[..., list[Tensor]]
) -> list[Tensor]:
    """Call `update(weight, regularised gradient, *state)` for each weight."""
    count, extra = divmod(len(tensors), kinds)
    if extra:
        raise ModelError(f"it needs {kinds} inputs for each weight, but has {len(tensors)}")
    groups = (tensors[index::count] for index in range(count))
    results = [update(x, g + decay * x, *state) for x, g, *state in groups]
    return [tensor for kind in zip(*results, strict=True) for tensor in kind]


@imports("Momentum", domain=DOMAIN)
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    require_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Tensor, g: Tensor, velocity: Tensor) -> list[Tensor]:
        velocity = alpha * velocity + where(step > 0, beta * g, g)
        direction = g + alpha * velocity if mode == "nesterov" else velocity
        return [x - rate.cast(x.dtype) * direction, velocity]

    return _update_each(tensors, 3, norm_coefficient, update)


@imports("Adagrad", domain=DOMAIN)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    decayed = rate / (1 + step.cast(rate.dtype) * decay_factor)

    def update(x: Tensor, g: Tensor, squares: Tensor) -> list[Tensor]:
        squares = squares + g * g
        return [x - decayed.cast(x.dtype) * g / (sqrt(squares) + epsilon), squares]

    return _update_each(tensors, 3, norm_coefficient, update)


@imports("Adam", domain=DOMAIN)
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    first, second = (1 - constant(decay) ** step.cast("float64") for decay in (alpha, beta))
    correction = where(step > 0, sqrt(second) / first, 1).cast(rate.dtype)

    def update(x: Tensor, g: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        mean, squares = alpha * mean + (1 - alpha) * g, beta * squares + (1 - beta) * g * g
        moved = x - (rate * correction).cast(x.dtype) * mean / (sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * moved, mean, squares]

    return _update_each(tensors, 4, norm_coefficient, update)
