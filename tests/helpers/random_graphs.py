"""Random graphs of the graph dialect: ragged sizes, broadcasts, views and mixed element types.

Values stay moderate, and nothing discontinuous is applied to a rounded result, so any two correct
implementations agree closely.

Some axes may be free. Such a graph is first built with symbols, and notes each choice that looks at
a size. With those notes the same graph can be built again from plain integers. The free axis
"count" is different: some graphs read it from an input partway through, and the others lack it.
"""

import math
from functools import partial

import numpy as np

from benday.dialects import functions as f
from benday.dialects import graph, scope, step
from benday.dialects.attributes import tensor_type
from benday.dialects.control_flow import cond, for_loop
from benday.dialects.tensor import Tensor, constant, contract, elementwise, iota, where
from benday.support import dims
from benday.support.assumptions import example
from benday.support.dtypes import DTYPES, FLOAT32, FLOATS, INT64, INTEGERS, TensorInfo

SIZES = (1, 1, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17, 33, 70)
LARGEST = 40_000
FREE_AXES = {"batch": 5, "height": 9, "width": 18, "count": 6}
"""With the size that each counts as when a tensor is held against `LARGEST`."""
SYMBOLS = {name: dims.symbol(name) for name in FREE_AXES}


def nominal(shape):
    measured = dict.fromkeys(dims.symbols_in(shape), FREE_AXES["count"])
    return dims.substituted(math.prod(shape), measured | FREE_AXES)


def is_measured(size):
    return not dims.symbols_in([size]) <= FREE_AXES.keys()


def scaled(x, shape):
    """Keeps a sum of that many terms moderate, even if there are none."""
    return x / f.sqrt(constant(math.prod(shape) + 1, FLOAT32))


def mean(x, axes=None, keepdims=False):
    """Finite, even of no elements."""
    return x.sum(axes, keepdims=keepdims) / (math.prod(x.shape[a] for a in x.axes(axes)) + 1)


class RandomGraph:
    def __init__(self, seed, free, notes):
        """`free` has a symbol or an integer for each free axis. Empty `notes` get filled."""
        self.random = np.random.default_rng(seed)
        self.inputs, self.weights, self.values = {}, {}, []
        self.free = [size for name, size in free.items() if name != "count"]
        self.count, self.notes, self.replayed = free.get("count"), notes, list(notes)[::-1]

    def noted(self, question):
        """The answer that a question about sizes had when the graph was first built."""
        if self.replayed:
            return self.replayed.pop()
        self.notes.append(question())
        return self.notes[-1]

    def is_below(self, limit, *shapes):
        return self.noted(lambda: all(0 < nominal(shape) < limit for shape in shapes))

    def size(self, options=SIZES):
        return self.pick(self.free if self.free and self.random.random() < 0.5 else options)

    def noise(self):
        """Elements have a generator of their own, as their number must not sway later choices."""
        return np.random.default_rng(self.random.integers(1 << 32))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def shape(self):
        shape = tuple(self.size() for _ in range(self.random.integers(bool(self.free), 5)))
        return shape if self.is_below(LARGEST // 4, shape) else self.shape()

    def measure(self):
        self.inputs["count"] = np.array(example(self.count))
        type = tensor_type(TensorInfo(INT64, ()))
        count = Tensor(scope.emit(graph.InputOp, (), [type], id="count").result)
        self.free += 2 * ([self.count] if dims.is_static([self.count]) else count.sizes())

    def external(self, shape, draw):
        """No input can have a measured size, so there a short axis is repeated."""
        late = self.noted(lambda: [axis for axis, n in enumerate(shape) if is_measured(n)])
        stored = tuple(7 if axis in late else n for axis, n in enumerate(shape))
        x = self.declared(stored, np.asarray(draw(tuple(map(example, stored)))))
        for axis in late:
            x = f.take(x, iota(shape[axis]) % 7, axis)
        return x

    def declared(self, shape, array):
        name = f"t{len(self.inputs) + len(self.weights)}"
        kinds = [(graph.InputOp, self.inputs), (graph.WeightOp, self.weights)]
        kind, table = self.pick(kinds if self.noted(lambda: dims.is_static(shape)) else kinds[:1])
        table[name] = np.asarray(array, order="C")
        type = tensor_type(TensorInfo(array.dtype, tuple(shape)))
        return Tensor(scope.emit(kind, (), [type], id=name).result)

    def fresh(self, shape, dtype=FLOAT32):
        noise = self.noise()
        numbers = noise.standard_normal if dtype in FLOATS else partial(noise.integers, -9, 9)
        draw = lambda sizes: np.asarray(numbers(sizes)).astype(dtype)
        is_small = self.noted(lambda: dims.is_static(shape) and math.prod(shape) < 50)
        if is_small and self.random.random() < 0.15:
            return constant(draw(shape))
        return self.external(shape, draw)

    def value(self):
        """Mostly a recent one, so that chains are long."""
        return self.values[-min(int(self.random.geometric(0.5)), len(self.values))]

    def partner(self, x):
        def fits(y):
            sizes = zip(y.shape[::-1], x.shape[::-1], strict=False)
            return 0 <= x.rank - y.rank <= 1 and all(
                dims.same(a, 1) or dims.same(a, b) for a, b in sizes
            )

        fitting = self.noted(lambda: [i for i, y in enumerate(self.values) if fits(y)])
        if self.random.random() < 0.6:
            return self.pick([self.values[i] for i in fitting] or [x])
        return self.fresh(
            [self.pick([1, n, n]) for n in x.shape[self.random.integers(x.rank + 1) :]]
        )

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def axes(self, x):
        return [axis for axis in range(x.rank) if self.random.random() < 0.5] or [self.axis(x)]

    def build(self, length):
        self.values.append(self.fresh(self.shape()))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        moves += (
            [self.move_arithmetic] * 5 + [self.move_view] * 4 + [self.move_reduce, self.move_matmul]
        )
        while len(self.values) <= length:
            if self.free and "count" not in self.inputs and self.random.random() < 0.08:
                self.measure()
            x = self.value()
            y = self.pick(moves)(x if x.rank else x.reshape([1]))
            if self.is_below(LARGEST, y.shape) and y.rank < 7:
                self.values.append(y)
        return [y for y in self.values[1:-1] if self.random.random() < 0.15] + self.values[-1:]

    def move_arithmetic(self, x):
        y = self.partner(x)
        return self.pick(
            [
                lambda: x + y,
                lambda: y - x,
                lambda: f.tanh(x) * y,
                lambda: x / (1 + y * y),
                lambda: f.maximum(x, y + 0.123),
                lambda: f.relu(x - 0.123),
                lambda: f.gelu(x),
                lambda: f.log1p(f.sigmoid(x)),
                lambda: f.sin(x) * 0.5,
                lambda: where(self.fresh(x.shape[-1:]) > 0, x, y),
                lambda: f.erf(x.cast("float64")).cast(FLOAT32),
            ]
        )()

    def move_other_types(self, x):
        dtype = self.pick(DTYPES)
        a, b = self.fresh(x.shape, dtype), self.fresh(x.shape[-1:], dtype)
        functions = ["max", "min", "eq", "lt"]
        if dtype in INTEGERS:
            functions += ["add", "mul", "div", "rem", "xor", "shl", "shr"]
        elif dtype in FLOATS:
            functions += ["add", "mul"]
        y = elementwise(self.pick(functions), a, b).cast(
            self.pick([dtype, "int16", "bool", "uint8"] if dtype in INTEGERS else FLOATS)
        )
        if self.random.random() < 0.3:
            y = y.max(self.axes(y), keepdims=True)
        return x + f.tanh(y.cast(FLOAT32))

    def move_view(self, x):
        axis = self.axis(x)
        size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        divides = lambda n: dims.quotient(size, n) is not None
        factor = self.pick(self.noted(lambda: list(filter(divides, range(1, 9)))))
        starts = self.noted(lambda: range(size) if dims.is_static([size]) else [None] * 4 + [1, -2])
        start, step = self.pick(starts), self.pick([1, 1, 2, -1, -3])
        return self.pick(
            [
                lambda: x.transpose(self.random.permutation(x.rank)),
                lambda: x.reshape((*before, factor, size // factor, *after)),
                lambda: x.reshape((*before, size * math.prod(after[:1]), *after[1:])),
                lambda: x.reshape(x.shape[a] for a in self.random.permutation(x.rank)),
                lambda: x.along(axis, slice(start, None, step)),
                lambda: x.unsqueeze(axis).broadcast((*before, self.size([3]), size, *after)),
                lambda: f.barrier(x),
            ]
        )()

    def move_reduce(self, x):
        axes, keepdims = self.axes(x), self.random.random() < 0.7
        return self.pick(
            [
                lambda: mean(x, axes, keepdims),
                lambda: f.maximum(x.max(axes, keepdims=keepdims), -5.123),
                lambda: x - x.min(axes, keepdims=True),
                lambda: f.softmax(x, axes[0]),
                lambda: f.log_softmax(x, axes[-1]),
                lambda: f.normalize(x, axes, 0.1),
                lambda: f.cumulate(x, "add", axes[0]) / x.shape[axes[0]],
            ]
        )()

    def move_matmul(self, x):
        letters = "abcdefg"[: x.rank]
        summed = [letters[axis] for axis in self.axes(x)]
        shared = [c for c in letters if c in summed or self.random.random() < 0.2]
        sizes = dict(zip(letters, x.shape, strict=True)) | {"n": self.size(), "o": 2}
        new = self.pick(["", "n", "n", "n", "no"])
        right = "".join(self.random.permutation([*shared, *new]))
        result = "".join(self.random.permutation([c for c in letters + new if c not in summed]))
        shape_of = lambda term: [sizes[c] for c in term]
        if not self.is_below(LARGEST, shape_of(right), shape_of(result)):
            return x
        y = contract(f"{letters},{right}->{result}", x, self.fresh(shape_of(right)))
        return scaled(y, shape_of(summed))

    def move_convolve(self, x):
        if x.rank < 3 or x.rank > 5:
            return x
        images = x.unsqueeze(-2) if self.random.random() < 0.6 or x.rank == 3 else x
        images = images.swap_axes(-1, -2) if self.random.random() < 0.2 else images
        each = lambda *options: [self.pick(options) for _ in range(images.rank - 3)]
        taps = each(1, 2, 3, 3)
        w = self.fresh([*taps, *images.shape[-2:], self.pick([1, 1, 3, 16, 20])])
        geometry = {
            "strides": each(1, 1, 2),
            "dilations": each(1, 1, 1, 2),
            "spread": each(1, 1, 1, 2),
        }
        y = f.convolve(images, w, before=each(0, 1, 2), after=each(0, 1, 2), **geometry)
        return scaled(y, [*taps, images.shape[-1]])

    def move_assemble(self, x):
        axis, amounts = self.axis(x), lambda *options: [self.pick(options) for _ in x.shape]
        window = self.noted(lambda: min(3, n) if dims.is_static([n := x.shape[axis]]) else 2)
        longer = graph.with_size(x.shape, axis, self.size([2]))
        return self.pick(
            [
                lambda: f.concat([x, self.partner(x).broadcast(x.shape), x * 2], axis),
                lambda: f.concat([self.fresh(longer), x], axis),
                lambda: f.pad(
                    x, amounts(0, 0, 1, 2), amounts(0, 1, self.size([1])), 0.5, amounts(0, 0, 0, 1)
                ),
                lambda: f.windows(x, [axis], [window], [self.pick([1, 2])], [1]).mean(-1),
            ]
        )()

    def move_index(self, x):
        axis = self.axis(x)
        shape = graph.with_size(
            tuple(self.pick([1, n]) for n in x.shape), axis, self.size(SIZES[:9])
        )
        draw = partial(self.noise().integers, -1, example(x.shape[axis]) + 1)
        indices = self.external(shape, draw)
        if self.random.random() < 0.2:
            indices = f.argsort(self.fresh(x.shape), axis, descending=self.random.random() < 0.5)
        rows = f.gather(x, indices, axis)
        if self.random.random() < 0.5:
            return rows
        return f.scatter(x, indices, f.sin(rows), axis, self.pick(["add", "replace"]))

    def move_control(self, x):
        y = self.partner(x)
        if self.random.random() < 0.4:
            return cond(self.fresh(()) > 0, lambda: [x + y], lambda: [f.tanh(x)])[0]
        if self.noted(lambda: dims.is_static(x.shape[:1]) or nominal(x.shape[:1]) > 20):
            x = x.along(0, slice(5))
        stacked = self.pick([0, 1, 2])

        def step(a, b, row):
            values = [b, f.tanh(a.flip(None) + row), a * row]
            return [*values[:2], values[stacked]]

        initial = [mean(x, 0), self.fresh(x.shape[1:])]
        results = for_loop(x.shape[0], initial, [x], step, reverse=self.random.random() < 0.5)
        return results[2] + results[0] * results[1]


def random_graph(seed, *, differentiate, free=None, notes=None):
    """A build_graph that builds the same graph each time, and the arrays that it needs."""
    arrays, notes = {}, [] if notes is None else notes

    def build_graph(_):
        made = RandomGraph(seed, free or {}, notes)
        outputs = made.build(length=3 + seed % 14)
        if differentiate:
            sources = [
                op
                for op in scope.current().builder.insertion_point.block.ops
                if isinstance(op, graph.Named)
            ]
            floats = [x for op in sources if (x := Tensor(op.result)).dtype == FLOAT32]
            loss = sum((mean(f.sin(y)) for y in outputs), constant(0, FLOAT32))
            outputs += f.gradients(loss, floats, constant(1, FLOAT32))
        for number, y in enumerate(outputs):
            step.output(f"y{number}", y)
        arrays.update(inputs=made.inputs, weights=made.weights)

    return build_graph, arrays
