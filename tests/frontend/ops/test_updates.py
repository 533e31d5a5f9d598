import numpy as np
import pytest
from one_node import matches_reference, sample

from benday.frontend.ops.updates import DOMAIN


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    "op, states, attributes",
    [
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "standard"}),
        ("Adagrad", 1, {"decay_factor": 0.2, "epsilon": 0.01}),
        ("Adam", 2, {"alpha": 0.75, "beta": 0.5, "epsilon": 0.01, "norm_coefficient_post": 0.125}),
    ],
)
def test_two_weights_take_a_step(op, states, attributes, step):
    tensors = [sample(n, low=0, seed=kind) for kind in range(2 + states) for n in (3, 5)]
    settings = {"domain": DOMAIN, "outputs": 2 + 2 * states, "norm_coefficient": 0.25}
    matches_reference(op, np.array(0.1, "f4"), np.array(step), *tensors, **settings, **attributes)
