"""Nothing touches a buffer before the measure that gives it a size."""

import numpy as np
import pytest
from compiling import call, compile_and_run, graph_of

from benday.dialects import functions as f
from benday.dialects import step
from benday.support.plan import Plan, StepLoops

X = np.arange(1, 6, dtype="f4")


def test_a_view_of_an_earlier_result_is_copied_after_the_measure():
    def function(x, count):
        early = x * x
        (n,) = count.sizes()
        return f.cumulate(early.broadcast((n, 5)).reshape([5 * n]), "add", 0)

    (y,) = call(function, {"x": X, "count": np.array([3])})
    np.testing.assert_array_equal(y, np.tile(X * X, 3).cumsum())


@pytest.mark.parametrize("batches, accumulation", [(6, 1), (1, 6), (2, 3)])
def test_an_output_of_a_measured_size_is_summed_over_the_batches(batches, accumulation):
    def function(x, count):
        step.output("sum", x.broadcast((*count.sizes(), 5)), sample="sum")
        return []

    build_graph = graph_of(function, {"x": X, "count": np.array([3])})
    feed = {"x": np.outer(np.arange(6, dtype="f4"), X), "count": np.full((6, 1), 3)}
    plan = Plan(loops=StepLoops(batches=batches, accumulation=accumulation))
    found = compile_and_run(build_graph, feed, plan=plan)["sum"]
    np.testing.assert_array_equal(found, np.tile(15 * X, (3, 1)))
