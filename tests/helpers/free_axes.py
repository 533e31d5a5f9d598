"""Small models with free axes, and what they give at several sizes in one session."""

import re
from typing import NamedTuple

import numpy as np
import oracle
from layers import assert_close
from one_node import sample
from onnx import helper

import benday


class Free(NamedTuple):
    """An input. Its shape is text such as "n 3 h w"; a function of the sizes may give its value."""

    axes: str
    dtype: str = "float32"
    value: object = None

    @property
    def shape(self):
        return [int(size) if size.isdigit() else size for size in self.axes.split()]

    def at(self, sizes, seed):
        if self.value:
            return np.asarray(self.value(**sizes), self.dtype)
        shape = [sizes.get(size, size) for size in self.shape]
        return sample(*shape, dtype=self.dtype, low=-1, high=1, seed=seed)


class Case(NamedTuple):
    nodes: list
    inputs: dict
    """Text stands for a `Free` of floats. What is not `Free` is an initializer."""
    calls: str
    """The sizes of each call, such as "n=3 k=2, n=0 k=1". A later call names what changes."""
    opset: int = 21
    expect: object = oracle.onnx_runtime

    @property
    def free(self):
        given = {name: Free(x) if isinstance(x, str) else x for name, x in self.inputs.items()}
        return {name: x for name, x in given.items() if isinstance(x, Free)}

    def model(self):
        ports = {name: (x.dtype, x.shape) for name, x in self.free.items()}
        weights = {name: x for name, x in self.inputs.items() if name not in ports}
        return oracle.make_model(self.nodes, ports, self.nodes[-1].output, weights, self.opset)

    def feeds(self):
        sizes = {}
        for call in self.calls.split(","):
            sizes |= {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", call)}
            yield {name: x.at(sizes, seed) for seed, (name, x) in enumerate(self.free.items())}


def one(op_type, *inputs, calls, outputs=1, opset=21, expect=oracle.onnx_runtime, **attributes):
    """A case of one node. An input that is None is omitted."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    return Case([node], given, calls, opset, expect)


def guards_of(session):
    programs = session._runner.engine.programs
    return [[f"{g} ({g.cause})" for g in p.executable.conditions.guards] for p in programs]


def check_compiles_once(case, compilations):
    model = case.model()
    session = benday.InferenceSession(model)
    for feed in case.feeds():
        found = session.run([y.name for y in model.graph.output], feed)
        for y, expected in zip(found, case.expect(model, feed), strict=True):
            assert_close(y, np.asarray(expected))
    assert len(compilations) == 1, guards_of(session)
