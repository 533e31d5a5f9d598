"""RNN, GRU and LSTM. All steps' inputs are projected in one product, ahead of the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.tensor import Tensor, full, iota, where
from ...support.dtypes import INT64
from ...support.errors import ModelError
from ..registry import imports
from . import activations as known
from .interpolation import clamp
from .operands import require_choice

Activation = Callable[[Tensor], Tensor]
Cell = Callable[..., Sequence[Tensor]]
"""From the projected input of one step and the states, the next states. The first is the output."""

# Each with the parameters that it takes from the node's lists.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (f.relu, ()),
    "tanh": (f.tanh, ()),
    "sigmoid": (f.sigmoid, ()),
    "softsign": (known.softsign, ()),
    "softplus": (known.softplus, ()),
    "elu": (known.elu, ("alpha",)),
    "leakyrelu": (known.leaky_relu, ("alpha",)),
    "thresholdedrelu": (known.thresholded_relu, ("alpha",)),
    "hardsigmoid": (known.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * f.tanh(beta * x), ("alpha", "beta")),
}


def recur(
    cell: Cell,
    projected: Tensor,
    states: Sequence[Tensor],
    lengths: Tensor | None = None,
    *,
    reverse: bool = False,
) -> list[Tensor]:
    """Run a cell over inputs [steps, batch, width]: every step's output, then the last states.

    Past its length, a sequence keeps its states and gives zeros. An empty one ends in zeros.
    """
    steps, sequences = projected.shape[0], [projected]
    if lengths is not None:
        lengths = lengths.cast(INT64).reshape((projected.shape[1], 1))
        f.check((lengths >= 0) & (lengths <= steps), f"a sequence length is outside 0 to {steps}")
        sequences.append(iota(steps).reshape((steps, 1, 1)) < lengths)

    def step(*arguments: Tensor) -> list[Tensor]:
        old, (row, *running) = arguments[: len(states)], arguments[len(states) :]
        new = cell(row, *old)
        if not running:
            return [*new, new[0]]
        return [*map(partial(where, running[0]), new, old), where(running[0], new[0], 0)]

    *last, outputs = for_loop(steps, states, sequences, step, reverse=reverse)
    return [outputs, *(x if lengths is None else where(lengths > 0, x, 0) for x in last)]


def split_gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [x[..., gate * width : (gate + 1) * width] for gate in range(count)]


def clipped(activation: Activation, clip: float | None) -> Activation:
    return activation if clip is None else lambda x: activation(clamp(x, -clip, clip))


def lstm_cell(
    recurrence: Tensor,
    activations: Sequence[Activation] = (f.sigmoid, f.tanh, f.tanh),
    *,
    peepholes: Tensor | None = None,
    coupled: bool = False,
    clip: float | None = None,
) -> Cell:
    """`recurrence` is [hidden, 4 * hidden], for the input, output, forget and cell gates."""
    gate, propose = (clipped(activation, clip) for activation in activations[:2])

    def cell(projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = split_gates(projected + h @ recurrence, 4)

        def opening(index: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return gate(sums[index])
            return gate(sums[index] + split_gates(peepholes, 3)[index] * memory)

        admit = opening(0, c)
        c = (1 - admit if coupled else opening(2, c)) * c + admit * propose(sums[3])
        return [opening(1, c) * activations[2](c), c]

    return cell


@dataclass(frozen=True)
class Direction:
    """The weights of one direction, for products with the state on their left."""

    index: int
    recurrence: Tensor
    input_bias: Tensor
    state_bias: Tensor
    activations: Sequence[Activation]


def read_activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    found: list[Activation] = []
    for name in map(str.lower, names):
        require_choice("an activation", name, ACTIVATIONS)
        function, parameters = ACTIVATIONS[name]
        found.append(partial(function, **{p: unused[p].pop(0) for p in parameters if unused[p]}))
    return found


def layer(
    build: Callable[[Direction], tuple[Cell, Tensor]],
    gates: int,
    defaults: Sequence[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    output_sequence: int = 0,
) -> list[Tensor]:
    """What the three ops share. `build` gives a direction's cell, and the bias of its inputs."""
    x, w, r, bias, lengths = inputs
    require_choice("direction", direction, ("forward", "reverse", "bidirectional"))
    count, hidden = 2 if direction == "bidirectional" else 1, hidden_size or r.shape[-1]
    for name, weights, width in ("W", w, x.shape[-1]), ("R", r, hidden):
        if weights.shape != (expected := (count, gates * hidden, width)):
            raise ModelError(f"{name} must be {list(expected)}, not {list(weights.shape)}")
    functions = read_activations(
        activations or [*defaults] * count, activation_alpha, activation_beta
    )
    if len(functions) < count * len(defaults):
        raise ModelError(f"it needs {len(defaults)} activations for each direction")
    steps_first = lambda tensor: tensor.swap_axes(0, 1) if layout else tensor
    x = steps_first(x)
    zeros = full((count, x.shape[1], hidden), 0, x.dtype)
    states = [zeros if s is None else steps_first(s).broadcast(zeros.shape) for s in initial]
    biases = full((count, 2 * gates * hidden), 0, x.dtype) if bias is None else bias

    def run(index: int) -> list[Tensor]:
        input_bias, state_bias = split_gates(biases[index], 2)
        own = functions[index * len(defaults) :][: len(defaults)]
        cell, shift = build(Direction(index, r[index].swap_axes(0, 1), input_bias, state_bias, own))
        projected, reverse = x @ w[index].swap_axes(0, 1) + shift, index or direction == "reverse"
        return recur(cell, projected, [s[index] for s in states], lengths, reverse=bool(reverse))

    outputs, *last = zip(*map(run, range(count)), strict=True)
    y = f.stack(outputs, 2)  # Exporters go on to join the directions as features.
    y = y.swap_axes(0, 1) if layout else y.swap_axes(1, 2)
    return [y, *(steps_first(f.stack(state)) for state in last)]


@imports("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    clip: float | None = None,
    **options: Any,
) -> list[Tensor]:
    def build(own: Direction) -> tuple[Cell, Tensor]:
        activation = clipped(own.activations[0], clip)
        cell = lambda projected, h: [activation(projected + h @ own.recurrence)]
        return cell, own.input_bias + own.state_bias

    return layer(build, 1, ["Tanh"], (x, w, r, bias, lengths), [initial_h], **options)


@imports("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> list[Tensor]:
    def build(own: Direction) -> tuple[Cell, Tensor]:
        gate, propose = (clipped(activation, clip) for activation in own.activations)
        gating = 2 * own.recurrence.shape[0]

        def reset_after(projected: Tensor, h: Tensor) -> list[Tensor]:
            x_keep, x_reset, x_new = split_gates(projected, 3)
            h_keep, h_reset, h_new = split_gates(h @ own.recurrence + own.state_bias, 3)
            return blend(x_keep + h_keep, h, x_new + gate(x_reset + h_reset) * h_new)

        def reset_before(projected: Tensor, h: Tensor) -> list[Tensor]:
            keep, reset = split_gates(projected[:, :gating] + h @ own.recurrence[:, :gating], 2)
            recalled = (gate(reset) * h) @ own.recurrence[:, gating:]
            return blend(keep, h, projected[:, gating:] + recalled)

        def blend(keep: Tensor, h: Tensor, new: Tensor) -> list[Tensor]:
            share = gate(keep)
            return [share * h + (1 - share) * propose(new)]

        if linear_before_reset:
            return reset_after, own.input_bias
        return reset_before, own.input_bias + own.state_bias

    return layer(build, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [initial_h], **options)


@imports("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    clip: float | None = None,
    input_forget: int = 0,
    recall: Activation = lambda h: h,
    **options: Any,
) -> list[Tensor]:
    """`recall` is applied to the state before its product with `r`."""

    def build(own: Direction) -> tuple[Cell, Tensor]:
        cell = lstm_cell(
            own.recurrence,
            own.activations,
            peepholes=None if peepholes is None else peepholes[own.index],
            coupled=bool(input_forget),
            clip=clip,
        )
        return lambda row, h, c: cell(row, recall(h), c), own.input_bias + own.state_bias

    inputs, defaults = (x, w, r, bias, lengths), ["Sigmoid", "Tanh", "Tanh"]
    return layer(build, 4, defaults, inputs, [initial_h, initial_c], **options)
