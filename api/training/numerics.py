"""The checks that keep NaN and infinity out of the weights."""

from collections.abc import Mapping

from ...dialects import functions as f
from ...dialects import graph, pipeline, scope, step
from ...dialects.tensor import Tensor, where
from ...frontend.importer import Importer, node_provenance
from ...passes.rewriting import find
from ...support.dtypes import FLOATS
from ...support.errors import NOT_FINITE


def check_forward_pass(importer: Importer, loss: Tensor) -> None:
    """These come before the commit point, so a bad batch changes nothing."""
    with step.labelled("loss", "Loss"):
        f.check(f.is_finite(loss), f"the loss {NOT_FINITE}, so no update was made")
    for op in find(importer.module, graph.AssignOp):
        with scope.before(op):
            x, name = Tensor(op.input), op.id.data
            message = f'the statistic "{name}" {NOT_FINITE}, so no update was made'
            op.operands = [where(step.expect(f.is_finite(x), message), x, 0).value]


def commit_if_finite(gradients: Mapping[str, Tensor]) -> None:
    for name, g in gradients.items():
        with step.labelled(name, "Weight"):
            f.check(f.is_finite(g), f"its gradient {NOT_FINITE}, so no update was made")
    scope.emit(pipeline.CommitOp)


def _are_finite(new: dict[str, Tensor]) -> Tensor:
    first, *others = (x.widened() for x in new.values())
    return f.is_finite(sum(others, first))


def check_update(name: str, new: dict[str, Tensor], applies: Tensor | None) -> None:
    holds = _are_finite(new) if applies is None else _are_finite(new) | ~applies
    f.check(holds, f"its update {NOT_FINITE}, so no update was made")


def where_finite(name: str, new: dict[str, Tensor], applies: Tensor | None) -> dict[str, Tensor]:
    """A weight and its state, in which an element that would not be finite stays as it is."""
    is_finite = _are_finite(new)
    message = f'the update of "{name}" {NOT_FINITE} in some elements, which were left as they were'
    if applies is None:
        changes = step.expect(is_finite, message)
    else:
        changes = step.expect(is_finite | ~applies, message) & applies
    return {key: where(changes, x, step.variable(key, x.info)) for key, x in new.items()}


def check_nodes(importer: Importer) -> None:
    """The first check that fails is reported. Masks are infinite on purpose, so that passes."""
    network = importer.network
    places = [(name, (name, "Input")) for name in importer.inputs]
    places += [(name, (name, "Weight")) for name in network.initializers]
    places += [(name, node_provenance(node)) for node in network.nodes for name in node.output]
    for name, source in places:
        x = importer.names.get(name)
        if isinstance(x, Tensor) and x.dtype in FLOATS and not x.info.is_empty:
            with step.labelled(*source):
                f.check(~f.is_nan(x), f'"{name}" {NOT_FINITE}: it is the first tensor with a NaN')
