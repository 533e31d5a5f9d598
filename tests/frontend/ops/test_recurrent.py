import numpy as np
import pytest
from layers import like_reference, like_runtime, unit
from one_node import compute

from benday.support.errors import InputError, ModelError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, WIDTH, HIDDEN = 5, 4, 2, 3
CELLS = [
    ("RNN", {}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1}),
]


def operands(op_type, directions=1, lengths=None):
    rows, state = GATES[op_type] * HIDDEN, (directions, BATCH, HIDDEN)
    weights = unit(directions, rows, WIDTH), unit(directions, rows, HIDDEN)
    inputs = [
        unit(STEPS, BATCH, WIDTH),
        *weights,
        unit(directions, 2 * rows),
        lengths,
        unit(*state),
    ]
    return inputs + [unit(*state, seed=1), unit(directions, 3 * HIDDEN)] * (op_type == "LSTM")


def check(op_type, inputs, compare=like_runtime, **settings):
    compare(op_type, *inputs, hidden_size=HIDDEN, outputs=2 + (op_type == "LSTM"), **settings)


@pytest.mark.parametrize("lengths", [None, np.array([5, 2, 0, 4], "int32")])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op_type", "settings"), CELLS)
def test_directions_and_lengths(op_type, settings, direction, lengths):
    inputs = operands(op_type, 1 + (direction == "bidirectional"), lengths)
    check(op_type, inputs, direction=direction, **settings)


@pytest.mark.parametrize(("op_type", "settings"), CELLS)
def test_clip(op_type, settings):
    check(op_type, operands(op_type), clip=0.4, opset=7, **settings)


@pytest.mark.parametrize(
    ("op_type", "activations", "alphas", "betas"),
    [
        ("RNN", "Relu Softsign", [1.0, 1.0], [0.0, 0.0]),
        ("GRU", "HardSigmoid ScaledTanh Sigmoid Elu", [0.3, 0.8, 0.6], [0.4, 1.5]),
        ("LSTM", "Sigmoid LeakyRelu Affine HardSigmoid Softplus Tanh", [0.1, 0.7, 0.2], [0.1, 0.5]),
    ],
)
def test_activations(op_type, activations, alphas, betas):
    lists = {
        "activations": activations.split(),
        "activation_alpha": alphas,
        "activation_beta": betas,
    }
    check(op_type, operands(op_type, 2), direction="bidirectional", **lists)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first(op_type):
    check(op_type, operands(op_type)[:4], like_reference, layout=1)


def test_no_steps():
    x, *rest = operands("GRU")
    y, last = compute("GRU", x[:0], *rest, hidden_size=HIDDEN, outputs=2)
    assert y.shape == (0, 1, BATCH, HIDDEN)
    np.testing.assert_array_equal(last, rest[-1])


def test_a_length_past_the_end_is_refused():
    with pytest.raises(InputError, match="sequence length"):
        compute("RNN", *operands("RNN", lengths=np.array([1, 6, 1, 1], "int32")))


def test_weights_for_too_few_directions_are_refused():
    with pytest.raises(ModelError, match=r"W must be \[2, 12, 2\]"):
        compute("LSTM", *operands("LSTM"), direction="bidirectional")
