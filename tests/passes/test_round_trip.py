"""The printed IR is the whole program: parsed and compiled further, it gives the same code."""

import dataclasses
import io
import os
import re

import numpy as np
import pytest
from any_size import spec_with_symbols
from compiling import spec_of
from onnx import helper
from random_graphs import FREE_AXES, SYMBOLS, random_graph
from trainers import Layers
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser
from xdsl.printer import Printer

from benday.api.compile.compilation import Compilation
from benday.codegen.generate import llvm_text
from benday.dialects import functions as f
from benday.dialects import graph, pipeline, step, tile
from benday.dialects.attributes import Elements, Literal
from benday.dialects.tensor import constant
from benday.frontend.mode import ImportMode
from benday.passes.order import graph_passes, pipeline_passes, tile_passes
from benday.support.assumptions import Example
from benday.support.dtypes import FLOAT32, FLOATS, TensorInfo
from benday.support.plan import Plan, StepLoops

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:6").split(":")))
IMAGES = {"x": np.zeros((8, 32, 16, 16), "f4")}


def network():
    """A convolution that Winograd's algorithm takes, attention, a norm, dropout and a branch."""
    net = Layers()
    op, ints = net.op, net.constant

    def branch(kind, x):
        result = helper.make_empty_tensor_value_info(kind)
        return helper.make_graph([helper.make_node(kind, [x], [kind])], kind, [], [result])

    x = op("Relu", op("Conv", "x", net.weight(32, 32, 3, 3, name="größe"), pads=[1] * 4))
    x = op("Transpose", op("Reshape", x, ints([0, 32, -1])), perm=[0, 2, 1])
    x = op("LayerNormalization", x, net.weight(32))
    scores = op("MatMul", op("MatMul", x, net.weight(32, 32)), op("Transpose", x, perm=[0, 2, 1]))
    x = net.dropout(op("MatMul", op("Softmax", scores), x))
    is_large = op("Greater", op("ReduceMax", x, keepdims=0), ints(np.float32(1)))
    x = op("If", is_large, then_branch=branch("Tanh", x), else_branch=branch("Neg", x))
    op("ReduceSumSquare", op("MatMul", x, net.weight(32, 5)), output="loss", keepdims=0)
    weights = [name for name, value in net.weights.items() if value.ndim and value.dtype == "f4"]
    return net.model(["batch", 32, "height", "width"], ["loss"]), weights


MODEL, WEIGHTS = network()


def inference(importer):
    step.output("loss", *importer.load(["loss"]))


def training(importer):
    loss, *weights = importer.load(["loss", *WEIGHTS])
    step.output("loss", loss)
    gradients = f.gradients(loss, weights, constant(1.0, "f4"))
    totals = [step.accumulate(f"sum of {n}", g) for n, g in zip(WEIGHTS, gradients, strict=True)]
    with step.updating():
        for name, total in zip(WEIGHTS, totals, strict=True):
            change = step.all_reduce(total, importer.mode.replicas)
            step.assign(name, step.variable(name, total.info) - 0.1 * change)


def program(build, **plan):
    plan = Plan(**plan)
    mode = ImportMode(replicas=plan.loops.replicas)
    return spec_of(build, MODEL, IMAGES, mode=mode, plan=plan, tiles=2)


PROGRAMS = {
    "inference": program(inference),
    "training": program(training, recompute="normalisation"),
    "pipelined": program(
        training, loops=StepLoops(accumulation=4, replicas=2), stages=2, recompute="stages"
    ),
}


def printed(module, locations=False):
    text = io.StringIO()
    Printer(text, print_debuginfo=locations).print_op(module)
    return text.getvalue()


def new_context():
    context = Context()
    for dialect in Builtin, graph.Graph, pipeline.Pipeline, tile.Tile:
        context.load_dialect(dialect)
    return context


def assert_round_trips(spec, locations, sizes=None):
    """Parses the IR before each pass, and runs that pass. It must print as it did the first time.

    By induction, any run of passes from any parsed IR then ends in the same tile IR.
    """
    texts = []
    keep = lambda _, module: texts.append(printed(module, locations))
    compilation = Compilation(spec, Example(sizes or {}), keep)
    expected = llvm_text(compilation.tile(), spec.target)
    passes = [
        *graph_passes(spec.plan),
        *pipeline_passes(spec.plan),
        *tile_passes(spec.target, spec.tiles),
    ]
    # A stash is named after the node whose value it holds, which only a location tells.
    comparable = str if locations else lambda text: re.sub(r'(Stashed___)[^"]*', r"\1", text)
    for rewrite, before, after in zip(passes, texts[:-1], texts[1:], strict=True):
        module = Parser(new_context(), before).parse_module()
        rewrite.apply(Context(), module)
        found = comparable(printed(module, locations))
        assert found.splitlines() == comparable(after).splitlines(), rewrite.name
    assert llvm_text(Parser(new_context(), texts[-1]).parse_module(), spec.target) == expected
    return "\n".join(texts)


@pytest.mark.parametrize("locations", [True, False])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_compiles_alike_from_its_text_after_any_pass(name, locations):
    text = assert_round_trips(PROGRAMS[name], locations)
    features = ["tile.winograd", "tile.attention", "graph.normalize", "graph.seed", "pipeline.if"]
    features += {
        "inference": ["pipeline.prepare"],
        "training": ["graph.barrier", "pipeline.commit", "tile.winograd_gradient"],
        "pipelined": ["graph.barrier", "pipeline.stash", "pipeline.replicate"],
    }[name]
    assert [feature for feature in features if feature not in text] == []


@pytest.mark.parametrize("name", PROGRAMS)
def test_so_does_one_with_run_time_sizes(name):
    batch, height, width, _ = SYMBOLS.values()
    images = TensorInfo(FLOAT32, (batch, 32, height, width))
    spec = dataclasses.replace(PROGRAMS[name], inputs=(("x", images),))
    text = assert_round_trips(spec, locations=True, sizes=FREE_AXES)
    assert "tile.slot" in text and "tile.winograd" in text


@pytest.mark.parametrize("seed", SEEDS)
def test_so_does_a_random_graph_with_run_time_sizes(seed):
    build_graph, _ = random_graph(seed, differentiate=seed % 2, free=SYMBOLS)
    spec = spec_with_symbols(build_graph, SYMBOLS, tiles=2)
    assert_round_trips(spec, locations=False, sizes=FREE_AXES)


@pytest.mark.parametrize("seed", SEEDS)
def test_so_does_a_random_graph(seed):
    build_graph, _ = random_graph(seed, differentiate=seed % 2)
    assert_round_trips(spec_of(build_graph, tiles=2), locations=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_constant_keeps_every_bit(dtype):
    noise = np.frombuffer(np.random.default_rng(0).bytes(200 * dtype.itemsize), dtype)
    # Rounded to a double and then to a float, the shortest decimal of the last gives its neighbour.
    edges = np.array([-0.0, -np.nan, -np.inf, 1e4], dtype), np.uint32([0x15AE43FD]).view("f4")
    for element in (x for array in (noise, *edges) for x in array.reshape(-1, 1)):
        attribute = Elements(Literal.of(element))
        assert Parser(new_context(), str(attribute)).parse_attribute() == attribute
