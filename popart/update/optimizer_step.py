"""The update of all weights: each one's rule, with clipping by norm in the middle of it."""

from collections.abc import Sequence

from benday.api.extend import steps
from benday.api.extend import tensors as f
from benday.api.extend.tensors import FLOAT32, Tensor

from ..errors import popart_exception
from . import update_rules
from .tensor_table import TensorTable
from .weight_update import WeightUpdate


def new_values(
    updates: Sequence[WeightUpdate], rules: Sequence[update_rules.Rule], table: TensorTable
) -> dict[str, Tensor]:
    """The next value of each weight and of its optimizer state."""
    to_clip, finish = {}, {}
    for u, rule in zip(updates, rules, strict=True):
        with steps.labelled(u.name, u.optimizer.FAMILY):
            to_clip[u.name], finish[u.name] = rule()
    clipped = _clip(to_clip, table)
    for u in updates:
        with steps.labelled(u.name, u.optimizer.FAMILY):
            u.keep(u.name, finish[u.name](clipped[u.name]))
            u.show("UpdatedVar", u.new[u.name])
    return {name: value for u in updates for name, value in u.new.items()}


def _clip(values: dict[str, Tensor], table: TensorTable) -> dict[str, Tensor]:
    groups = table.config.optimizer.clipping if table.config.optimizer else []
    if len(groups) > 1 and any(group.allWeights for group in groups):
        raise popart_exception(
            "Multiple clip groups specified, but one has the mode 'ClipAllWeights'. "
            "That must be the only group"
        )
    for number, group in enumerate(groups):
        names = list(values) if group.allWeights else group.weightIds
        for name in (name for name in names if name not in values):
            raise popart_exception(f"Could not find a varupdate op for tensor {name}")
        if not names:
            continue
        with steps.labelled(label := f"GlobalNorm___{number}", "Clip"):
            squares = [(values[x] * values[x]).sum().cast(FLOAT32) for x in names]
            table.register_from_update(label, norm := f.sqrt(f.stack(squares).sum()))
            factor = group.maxNorm / f.maximum(norm, group.maxNorm)
            values |= {x: values[x] * factor.cast(values[x].dtype) for x in names}
    return values
