"""How ops round to float16, and the floating-point checks."""

from collections.abc import Callable, Iterable
from functools import partial

from benday.api.extend import tensors as f
from benday.api.extend.rules import Call, Node, Rule, changed
from benday.api.extend.tensors import FLOAT16, FLOAT32, FLOATS, HALVES, Tensor

from ..config.configuration import Configuration

_GROWING = ("Exp", "Expm1", "Sinh", "Cosh")
_BEYOND_FLOAT16 = 12
"""Those ops take this to more than 65504."""


def _in_float32(call: Call, narrow: Callable[[Tensor, Node], Tensor]) -> list[Tensor]:
    """Compute in float32, as the importer would, but round float16 results with `narrow`."""
    given = {x.dtype for x in call.inputs if x is not None}
    half = next((dtype for dtype in HALVES if dtype in given), None)
    results = call(*(None if x is None else x.widened() for x in call.inputs))
    finish = lambda y: narrow(y, call.node) if half == FLOAT16 else y.cast(half or y.dtype)
    return [finish(y) if y.dtype == FLOAT32 else y for y in results]


def _to_nearest(x: Tensor, node: Node) -> Tensor:
    return x.cast(FLOAT16)


def _at_random(x: Tensor, node: Node) -> Tensor:
    """With the node's own key, so that recomputing it or a loop's next step draws as it should."""
    if x.constant is None:
        x = f.standing_for(f.round_stochastically(x, node.key()), x)
    return x.cast(FLOAT16)


def cast_at_random(call: Call) -> list[Tensor]:
    (x,), (y,) = call.inputs, call()
    return [_at_random(x, call.node) if (x.dtype, y.dtype) == (FLOAT32, FLOAT16) else y]


def _within_float32(call: Call) -> list[Tensor]:
    """A result that float32 cannot hold either would not be known to be finite."""
    (x,) = call.inputs
    if x.dtype != FLOAT16:
        return call()
    near = f.minimum(x, _BEYOND_FLOAT16)
    if call.node.proto.op_type in ("Sinh", "Cosh"):
        near = f.maximum(near, -_BEYOND_FLOAT16)
    return call(f.standing_for(f.where(f.is_finite(x), near, x), x))


def with_rounding(op_type: str, rule: Rule, config: Configuration) -> Rule:
    is_checked, is_random = config.checks_floats, config.rounds_stochastically
    is_bounded = op_type in _GROWING and not is_checked
    if rule.widen and (is_random or is_checked or is_bounded or op_type == "Mul"):
        narrow = _at_random if is_random else _to_nearest
        rule = changed(rule, partial(_in_float32, narrow=narrow), widen=False)
    return changed(rule, _within_float32) if is_bounded else rule


def _are_finite(tensors: Iterable[Tensor | None]) -> Tensor:
    holds = f.constant(True)
    for x in (x for x in tensors if x is not None and x.dtype in FLOATS):
        holds = holds & f.is_finite(x).min()
    return holds


def require_finite(results: Iterable[Tensor], sources: Iterable[Tensor | None]) -> None:
    """Making an infinity or a NaN out of finite numbers fails the run. Passing one on does not."""
    f.check(_are_finite(results) | ~_are_finite(sources), "Floating point exception")


def check_results(call: Call) -> list[Tensor]:
    results = call()
    if any(x is not None and x.constant is None for x in call.inputs):
        require_finite(results, call.inputs)
    return results
