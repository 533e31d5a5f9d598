"""Value numbering: values that are computed alike from the same inputs get the same number."""

from collections.abc import Hashable, Iterable

from xdsl.ir import Operation, SSAValue

from ..dialects.structure import structure


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[SSAValue, int] = {}
        self._forms: dict[Hashable, int] = {}

    def number(self, value: SSAValue, ops: Iterable[Operation]) -> int:
        """`ops` are all those that the value depends on, producers first."""
        for op in ops:
            if op.results and op.results[0] not in self._numbers:
                operands = (self._numbers[x] for x in op.operands)
                form = op if op.regions else structure(op, operands)
                for result in op.results:
                    key = form, result.index, result.type
                    self._numbers[result] = self._forms.setdefault(key, len(self._forms))
        return self._numbers[value]
