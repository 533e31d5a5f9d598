"""Evaluates graph IR in NumPy, as the oracle that compiled code is tested against."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue

from ..support.assumptions import example
from ..support.dtypes import stored_as
from ..support.errors import InputError
from . import graph
from .attributes import Provenance, info_of
from .semantics import Array, evaluate
from .sizes import assuming


def _at_example(setting: Any) -> Any:
    return tuple(map(example, setting)) if isinstance(setting, tuple) else example(setting)


class Interpreter:
    def __init__(self, arrays: Mapping[str, Array], seed: int = 0) -> None:
        """`arrays` has the inputs and weights by name."""
        self.arrays, self.seed = arrays, seed
        self.values: dict[SSAValue, Array] = {}
        self.outputs: dict[str, Array] = {}
        self.assigned: dict[str, Array] = {}

    def run(self, module: ModuleOp) -> dict[str, Array]:
        """Run-time sizes have the values of their examples."""
        with assuming(module, recording=False):
            for op in module.ops:
                self.step(op)
        return self.outputs

    def call(self, region: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        self.values.update(zip(region.block.args, arguments, strict=True))
        for op in region.ops:
            self.step(op)
        return [self.values[value] for value in graph.yielded(region)]

    def step(self, op: Operation) -> None:
        results = self.results(op, [self.values[operand] for operand in op.operands])
        self.values.update(zip(op.results, map(np.asarray, results), strict=True))

    def results(self, op: Operation, operands: list[Array]) -> Sequence[Array]:
        match op:
            case graph.Named():
                array = np.asarray(self.arrays[op.id.data])
                return [array.view(stored_as(array.dtype))]
            case graph.SeedOp() | graph.ReplicaOp():
                return [np.array(self.seed * isinstance(op, graph.SeedOp), op.info.dtype)]
            case graph.AllGatherOp():
                return [np.broadcast_to(operands[0], _at_example(op.info.shape))]
            case graph.Marker() | graph.CustomGradientOp():
                return operands[:1]
            case graph.Primitive():
                settings = {name: _at_example(x) for name, x in op.settings.items()}
                return [evaluate(type(op), operands, settings)]
            case graph.IfOp():
                return self.call(op.then if operands[0] else op.otherwise)
            case graph.WhileOp():
                while operands[0]:
                    operands = self.call(op.body, operands)
                return operands
            case graph.ForOp():
                return self.loop(op, operands)
            case graph.OutputOp():
                self.outputs[op.id.data] = operands[0]
            case graph.AssignOp():
                self.assigned[op.id.data] = operands[0]
            case graph.CheckOp() if not operands[0]:
                raise InputError(f"{Provenance.of(op)}: {op.message.data}")
            case graph.CheckOp() | graph.MeasureOp() | graph.ReportOp() | graph.YieldOp():
                pass
            case _:
                raise NotImplementedError(f"{op.name} has no value of its own")
        return []

    def loop(self, op: graph.ForOp, operands: list[Array]) -> list[Array]:
        n = op.carried.data
        carried = operands[:n]
        stacks = [np.empty(_at_example(x.shape), x.dtype) for x in map(info_of, op.outputs[n:])]
        for step in range(example(op.count.data))[:: -1 if op.reverse.data else 1]:
            results = self.call(op.body, carried + [rows[step, ...] for rows in operands[n:]])
            carried = results[:n]
            for stack, row in zip(stacks, results[n:], strict=True):
                stack[step] = row
        return carried + stacks
