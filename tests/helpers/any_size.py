"""Compiles `Tensor` code once, and runs that one executable at many sizes in fenced memory."""

import ctypes
import dataclasses
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np
from compiling import graph_of, spec_of

from benday.api.compile.compilation import Compilation
from benday.runtime import program
from benday.runtime.arena import Arena
from benday.runtime.engine import Engine
from benday.support import dims
from benday.support.assumptions import Example
from benday.support.dtypes import FLOAT32, UINT8, TensorInfo
from benday.support.layout import round_up
from benday.support.target import CACHE_LINE

FENCE = 256 * mmap.PAGESIZE
POISON = 0xFF
"""As a float of any width, this is NaN."""
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(info, at_end):
    """A poisoned array that ends, or else starts, at pages which kill whatever touches them."""
    room = round_up(info.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * FENCE), UINT8)
    memory[FENCE : FENCE + room] = POISON
    for start in 0, FENCE + room:
        assert _protect(memory.ctypes.data + start, FENCE, 0) == 0
    start = FENCE + (room - info.nbytes) * at_end
    return np.ndarray(info.shape, info.dtype, memory, start)


@contextmanager
def fenced_arenas(at_end=True):
    """Each call gets new working memory, and all tiles take part however little work there is."""
    arenas = []

    def arena(_, size):
        arenas.append(fenced(TensorInfo(UINT8, (round_up(size, CACHE_LINE),)), at_end))
        return arenas[-1].ctypes.data

    with (
        mock.patch.object(Arena, "__call__", arena),
        mock.patch.object(program, "PARALLEL_WORK", 0),
    ):
        yield


def at_sizes(shape, sizes):
    return tuple(dims.substituted(n, sizes) for n in shape)


def spec_with_symbols(build_graph, names, **fields):
    """A symbol that is called "batch" is tuned for one row, and any other for hundreds."""
    holder = TensorInfo(FLOAT32, (1, *map(dims.symbol, names)))
    return dataclasses.replace(spec_of(build_graph, **fields), inputs=(("x", holder),))


class AnySize:
    def __init__(self, build_graph, example, **fields):
        spec = spec_with_symbols(build_graph, example, **fields)
        self.executable = Compilation(spec, Example(example)).executable()
        self.engine = Engine(None, spec.tiles)
        self.program = self.engine.load(self.executable)

    @property
    def guards(self):
        return sorted(map(str, self.executable.conditions.guards))

    def with_measured(self, sizes):
        """Whatever the program measures is expected to be the size that is called "count"."""
        return sizes | {x: sizes["count"] for part in self.executable.parts for x in part.symbols}

    def admits(self, sizes):
        return self.executable.conditions.admit(self.with_measured(sizes))

    def run(self, sizes, inputs, weights=None):
        """Runs twice, with a fence after each input, output and arena, and then one before."""
        assert self.admits(sizes), f"{sizes} fail one of {self.guards}"
        for name, value in (weights or {}).items():
            self.engine.store[name] = value
        first, second = (self._run_fenced(sizes, inputs, at_end) for at_end in (True, False))
        for name, y in first.items():
            np.testing.assert_array_equal(y, second[name], err_msg=name)
        return first

    def _run_fenced(self, sizes, inputs, at_end):
        feed = {name: fenced(TensorInfo(x.dtype, x.shape), at_end) for name, x in inputs.items()}
        for name, x in inputs.items():
            feed[name][...] = x
        into = {
            x.name: fenced(x.info._replace(shape=at_sizes(x.info.shape, sizes)), at_end)
            for x in self.executable.arguments
            if x.kind == "anchor" and dims.symbols_in(x.info.shape) <= sizes.keys()
        }
        with fenced_arenas(at_end):
            results = self.engine.execute(self.program, feed, into, sizes=sizes)
        for name, x in inputs.items():
            assert feed[name].tobytes() == x.tobytes(), f"input {name} was written"
        return {name: y.copy() for name, y in results.items()}


class AnySizeFunction(AnySize):
    """A function of float32 tensors. `shapes` are those of its inputs, and may hold symbols."""

    def __init__(self, function, shapes, example, weights=None, **fields):
        self.shapes, self.weights = shapes, weights or {}
        infos = {name: TensorInfo(FLOAT32, shape) for name, shape in shapes.items()}
        super().__init__(graph_of(function, infos, weights), example, **fields)

    def sample(self, **sizes):
        random = np.random.default_rng(list(sizes.values()))
        shapes = {name: at_sizes(shape, sizes) for name, shape in self.shapes.items()}
        return {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}

    def __call__(self, inputs, **sizes):
        results = self.run(sizes, inputs, self.weights)
        return [results[f"y{number}"] for number in range(len(results))]
