"""The equations of PopART's optimizers. Each assignment rounds to the type of its target."""

from collections.abc import Callable

from benday.api.extend import tensors as f
from benday.api.extend.tensors import FLOAT16, FLOAT32, Tensor

from ..config.optimizers import SGD, Adam, Adaptive
from ..enums import AdamMode, AdaptiveMode, WeightDecayMode
from .scalars import sgd_variant
from .weight_update import WeightUpdate

SplitAtClipping = tuple[Tensor, Callable[[Tensor], Tensor]]
"""What clipping by norm applies to, and the rest of the rule: from that to the new weight."""
Rule = Callable[[], SplitAtClipping]


def begin(u: WeightUpdate, gradient: Tensor) -> Rule:
    """Build a micro-batch's share of an update, and return what builds the rest."""
    optimizer = u.optimizer
    if isinstance(optimizer, SGD) and sgd_variant(optimizer, u.name) == 1:
        return _sgd_combined(u, gradient)
    total = u.accumulated(gradient)
    if isinstance(optimizer, Adam):
        return lambda: _adam(u, optimizer, u.reduced(total))
    if isinstance(optimizer, Adaptive):
        return lambda: _adaptive(u, optimizer, u.reduced(total))
    assert isinstance(optimizer, SGD)
    rule = _sgd_separate if sgd_variant(optimizer, u.name) else _sgd_plain
    return lambda: rule(u, u.reduced(total))


def _sgd_plain(u: WeightUpdate, total: Tensor) -> SplitAtClipping:
    if u.config.accumulates or u.config.all_replicas > 1:
        u.show("FinalReducedGradient", total)
    return total.cast(u.w.dtype), lambda g: u.rounded(u["wdsf"] * u.w) - u["slr"] * g


def _is_nesterov(u: WeightUpdate) -> bool:
    return bool(u.values["nesterov"].value and u.values["momentum"].value)


def _look_ahead(u: WeightUpdate, total: Tensor, v: Tensor) -> Tensor:
    g = u["ndsf"] * u["dpsf"] * total.cast(v.dtype)
    return u["ngsf"] * (g + u["wd"] * u.w) + u["mm"] * v


def _sgd_combined(u: WeightUpdate, gradient: Tensor) -> Rule:
    """One tensor is both velocity and accumulator, and is stored already decayed."""
    accumulates, name = u.config.accumulates, f"Accl___{u.name}"
    start = (u.scalars["swd"].array() * u.initial).astype(u.dtype)
    velocity = lambda added: u.rounded(u.state(name, u.dtype, start) + added.cast(u.w.dtype))
    added = total = gradient
    if accumulates:
        added = u.sum(name, (u["dpsf"] * gradient.cast(u.w.dtype)).cast(u.dtype))
        total = u.sum(f"{name}_nesterovGrad", gradient) if _is_nesterov(u) else gradient
        if not u.table.sees_update(name):
            u.table.register(name, velocity(added).cast(u.dtype))

    def rule() -> SplitAtClipping:
        if accumulates:
            own = velocity(added)
            v = u.rounded(u.over_replicas(own))
        else:
            v = own = velocity(u["dpsf"] * u.over_replicas(gradient).cast(u.w.dtype))
        u.show("AcclIntoReduce", own.cast(u.dtype))
        u.show("AcclIntoUpdate", v.cast(u.dtype))

        def finish(direction: Tensor) -> Tensor:
            w = u.rounded(u.w - u["slr"] * direction)
            decayed = u.keep(name, u["smm"] * v + u["swd"] * w)
            u.show("AcclOutOfAcclUpdate", decayed.cast(u.dtype))
            return w

        if not _is_nesterov(u):
            return v, finish
        u.state(f"{name}_nesterovGrad", u.dtype)  # zero between updates, but saved with the model
        return _look_ahead(u, u.over_replicas(total), v), finish

    return rule


def _sgd_separate(u: WeightUpdate, total: Tensor) -> SplitAtClipping:
    name, dtype = f"Accl1___{u.name}", u.state_type(0)
    v = u.rounded(u["smm"] * u.state(name, dtype) + u["swd"] * u.w, dtype)
    v = u.keep(name, v + u["dpsf"] * total.cast(v.dtype))
    return _look_ahead(u, total, v) if _is_nesterov(u) else v, lambda d: u.w - u["slr"] * d


def _unscaled(u: WeightUpdate, total: Tensor, l2: Tensor | None, *, may_widen: bool) -> Tensor:
    """The gradient that the moments see."""
    is_wide = may_widen and total.dtype == FLOAT16 and u.state_type(0) == u.state_type(1) == FLOAT32
    dtype = FLOAT32 if is_wide else total.dtype
    g = u.rounded(u["gs"] * total.cast(u.w.dtype), dtype)
    return g if l2 is None else u.rounded(g + l2 * u.w, dtype)


def _average(old: Tensor, new: Tensor, decay: Tensor) -> Tensor:
    return decay * old + (1 - decay) * new


def _adam(u: WeightUpdate, optimizer: Adam, total: Tensor) -> SplitAtClipping:
    mode, is_scaled = optimizer.mode, optimizer.scaled_state
    decays = optimizer.decay_mode is WeightDecayMode.Decay
    has_decay = not u.values["weightDecay"].is_absent
    scaled = lambda x: x * u["ls"] if is_scaled else x
    l2 = scaled(u["wd"]) if has_decay and not decays else None
    gradient = _unscaled(u, total, l2, may_widen=not is_scaled)
    first, second, count = (f"{prefix}___{u.name}" for prefix in ("Accl1", "Accl2", "Step"))

    def finish(clipped: Tensor) -> Tensor:
        g, b1, b2 = scaled(clipped), u["b1"], u["b2"]
        m, v = u.state(first, u.state_type(0)), u.state(second, u.state_type(1))
        if is_scaled and not u.scalars["ls"].number.is_constant:
            previous = f"PreviousLossScaling_{u.name}"
            ratio = u["ls"] / u.number(previous, optimizer.getLossScalingVal())
            m, v = m * ratio, v * ratio  # PopART does not square it for v
            u.keep(previous, u["ls"])
        m = u.keep(first, _average(m, g, b1))
        is_max = mode is AdamMode.AdaMax
        v = u.keep(second, f.maximum(b2 * v, abs(g)) if is_max else _average(v, g * g, b2))
        if mode not in (AdamMode.AdamNoBias, AdamMode.LambNoBias):
            t = u.keep(count, u.number(count, 0) + 1)
            m, v = m / (1 - b1**t), v if is_max else v / (1 - b2**t)
        direction = m / ((v if is_max else f.sqrt(v)) + scaled(u["eps"]))
        if has_decay and decays:
            direction = direction + u["wd"] * u.w
        u.show("AdamUpdater", direction.cast(u.dtype))
        is_lamb = mode in (AdamMode.Lamb, AdamMode.LambNoBias)
        return u.w - (u["lr"] * _trust(u, direction) if is_lamb else u["lr"]) * direction

    return gradient / u["ls"] if is_scaled else gradient, finish


def _trust(u: WeightUpdate, direction: Tensor) -> Tensor:
    """LAMB's ratio of the weight's norm to that of its step."""
    squares = [(x * x).sum() for x in (u.w, direction)]
    u.show("LambR1Sq", squares[0])
    u.show("LambR2Sq", squares[1])
    weight_norm, step_norm = f.minimum(f.sqrt(squares[0]), u["mwn"]), f.sqrt(squares[1])
    return f.where(weight_norm.equals(0) | step_norm.equals(0), 1, weight_norm / step_norm)


def _adaptive(u: WeightUpdate, optimizer: Adaptive, total: Tensor) -> SplitAtClipping:
    mode, is_tf = optimizer.mode, optimizer.tf_variant
    decays = optimizer.decay_mode is WeightDecayMode.Decay
    has_decay = not u.values["weightDecay"].is_absent
    first, second, third = (f"Accl{number}___{u.name}" for number in (1, 2, 3))

    def direction(g: Tensor) -> Tensor:
        a1, eps = u.state(first, u.state_type(0), float(is_tf)), u["eps"]
        is_sum = mode is AdaptiveMode.AdaGrad
        a1 = u.keep(first, a1 + g * g if is_sum else _average(a1, g * g, u["alpha"]))
        # PopART gives the second state the type of the first.
        if mode is AdaptiveMode.AdaDelta:
            a2 = u.state(second, u.state_type(0))
            delta = g * f.sqrt(a2 + eps) / f.sqrt(a1 + eps)
            u.keep(second, _average(a2, delta * delta, u["alpha"]))
            return delta
        if mode is AdaptiveMode.CenteredRMSProp:
            mean = u.keep(second, _average(u.state(second, u.state_type(0)), g, u["alpha"]))
            a1 = a1 - mean * mean
        return g / (f.sqrt(a1 + eps) if is_tf else f.sqrt(a1) + eps)

    def finish(g: Tensor) -> Tensor:
        d, lr = direction(g), u["lr"]
        u.show("AdaptiveUpdater", d.cast(u.dtype))
        if not u.values["momentum"].is_absent:
            d = u.keep(third, u["mm"] * u.state(third, u.state_type(2)) + (lr * d if is_tf else d))
            if is_tf:
                return ((1 - u["wd"]) * u.w if decays else u.w) - d
        return ((1 - lr * u["wd"]) * u.w if decays else u.w) - lr * d

    return _unscaled(
        u, total, u["wd"] if has_decay and not decays else None, may_widen=True
    ), finish
