"""Random graphs of the graph dialect: ragged sizes, broadcasts, views and mixed element types.

Values stay moderate, and nothing discontinuous is applied to a rounded result, so any two correct
implementations agree closely.
"""

import math

import numpy as np

from benday.dialects import functions as f
from benday.dialects import graph, scope, step
from benday.dialects.attributes import tensor_type
from benday.dialects.control_flow import cond, for_loop
from benday.dialects.tensor import Tensor, constant, contract, elementwise, where
from benday.support.dtypes import DTYPES, FLOAT32, FLOATS, INTEGERS, TensorInfo

SIZES = (1, 1, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17, 33, 70)
LARGEST = 40_000


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.inputs, self.weights, self.values = {}, {}, []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def shape(self, rank=None):
        shape = [self.pick(SIZES) for _ in range(self.random.integers(5) if rank is None else rank)]
        return tuple(shape) if math.prod(shape) < LARGEST // 4 else self.shape(rank)

    def external(self, array):
        name = f"t{len(self.inputs) + len(self.weights)}"
        kind, table = self.pick([(graph.InputOp, self.inputs), (graph.WeightOp, self.weights)])
        table[name] = np.asarray(array, order="C")
        type = tensor_type(TensorInfo(array.dtype, array.shape))
        return Tensor(scope.emit(kind, (), [type], id=name).result)

    def fresh(self, shape, dtype=FLOAT32):
        x = (
            self.random.normal(size=shape)
            if dtype in FLOATS
            else self.random.integers(-9, 9, shape)
        )
        x = np.asarray(x).astype(dtype)
        return constant(x) if x.size < 50 and self.random.random() < 0.15 else self.external(x)

    def value(self):
        """Mostly a recent one, so that chains are long."""
        return self.values[-min(int(self.random.geometric(0.5)), len(self.values))]

    def partner(self, x):
        same = [
            y
            for y in self.values
            if y.shape in (x.shape, x.shape[1:]) or graph.fits(y.shape, x.shape)
        ]
        if self.random.random() < 0.6:
            return self.pick(same or [x])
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
            x = self.value()
            y = self.pick(moves)(x if x.rank else x.reshape([1]))
            if 0 < y.size < LARGEST and y.rank < 7:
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
        factor = self.pick([n for n in range(1, 9) if x.shape[axis] % n == 0])
        start, step = int(self.random.integers(x.shape[axis])), self.pick([1, 1, 2, -1, -3])
        return self.pick(
            [
                lambda: x.transpose(self.random.permutation(x.rank)),
                lambda: x.reshape((*x.shape[:axis], factor, -1, *x.shape[axis + 1 :])),
                lambda: x.reshape((*x.shape[:axis], -1, *x.shape[axis + 2 :])),
                lambda: x.reshape(self.random.permutation(x.shape)),
                lambda: x.along(axis, slice(start, None, step)),
                lambda: x.unsqueeze(axis).broadcast((*x.shape[:axis], 3, *x.shape[axis:])),
                lambda: f.barrier(x),
            ]
        )()

    def move_reduce(self, x):
        axes, keepdims = self.axes(x), self.random.random() < 0.7
        return self.pick(
            [
                lambda: x.mean(axes, keepdims=keepdims),
                lambda: x.max(axes, keepdims=keepdims),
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
        sizes = dict(zip(letters, x.shape, strict=True)) | {"n": self.pick(SIZES), "o": 2}
        new = self.pick(["", "n", "n", "n", "no"])
        right = "".join(self.random.permutation([*shared, *new]))
        result = "".join(self.random.permutation([c for c in letters + new if c not in summed]))
        if (
            math.prod(sizes[c] for c in right) > LARGEST
            or math.prod(sizes[c] for c in result) > LARGEST
        ):
            return x
        w = self.fresh([sizes[c] for c in right])
        return contract(f"{letters},{right}->{result}", x, w) / math.sqrt(
            math.prod(sizes[c] for c in summed)
        )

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
        return y / math.sqrt(math.prod(taps) * images.shape[-1])

    def move_assemble(self, x):
        axis, amounts = self.axis(x), lambda *options: [self.pick(options) for _ in x.shape]
        return self.pick(
            [
                lambda: f.concat([x, self.partner(x).broadcast(x.shape), x * 2], axis),
                lambda: f.pad(x, amounts(0, 0, 1, 2), amounts(0, 1), 0.5, amounts(0, 0, 0, 1)),
                lambda: f.windows(
                    x, [axis], [min(3, x.shape[axis])], [self.pick([1, 2])], [1]
                ).mean(-1),
            ]
        )()

    def move_index(self, x):
        axis = self.axis(x)
        shape = graph.with_size(
            tuple(self.pick([1, n]) for n in x.shape), axis, self.pick(SIZES[:9])
        )
        indices = self.external(self.random.integers(-1, x.shape[axis] + 1, shape))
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
        x = x.along(0, slice(5))
        stacked = self.pick([0, 1, 2])

        def step(a, b, row):
            values = [b, f.tanh(a.flip(None) + row), a * row]
            return [*values[:2], values[stacked]]

        results = for_loop(x.shape[0], [x[0], x[-1]], [x], step, reverse=self.random.random() < 0.5)
        return results[2] + results[0] * results[1]


def random_graph(seed, *, differentiate):
    """A build_graph that builds the same graph each time, and the arrays that it needs."""
    arrays = {}

    def build_graph(_):
        made = RandomGraph(seed)
        outputs = made.build(length=3 + seed % 14)
        if differentiate:
            sources = [
                op
                for op in scope.current().builder.insertion_point.block.ops
                if isinstance(op, graph.Named)
            ]
            floats = [x for op in sources if (x := Tensor(op.result)).dtype == FLOAT32]
            loss = sum((f.sin(y).mean() for y in outputs), constant(0, FLOAT32))
            outputs += f.gradients(loss, floats, constant(1, FLOAT32))
        for number, y in enumerate(outputs):
            step.output(f"y{number}", y)
        arrays.update(inputs=made.inputs, weights=made.weights)

    return build_graph, arrays
