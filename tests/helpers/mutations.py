"""Runs seeded mutations of a few models and their feeds through compiled sessions."""

import faulthandler
import random
import resource
import traceback

import numpy as np
from onnx import AttributeProto, numpy_helper
from onnx.helper import make_node as node
from oracle import make_model
from session_models import batch, classifier, normal

import benday

MEMORY, SECONDS = 4 << 30, 60
NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, -100, 2**40, 2**63 - 1, -(2**63)]
TYPES = ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"]
OPS = "Add Div Mod Pow MatMul Gather GatherElements Reshape Expand Tile Concat Softmax Where TopK"
ints = lambda *values: np.array(values, np.int64)


def _convolution():
    nodes = [
        node(
            "Conv", ["x", "w"], ["c"], pads=[1, 0, 1, 2], strides=[1, 2], dilations=[1, 1], group=1
        ),
        node("MaxPool", ["c"], ["p"], kernel_shape=[2, 2], strides=[2, 1]),
        node("Pad", ["p", "pads"], ["y"], mode="reflect"),
    ]
    constants = {"w": normal(5, 3, 3, 3), "pads": ints(0, 0, 1, 0, 0, 0, 0, 2)}
    return nodes, {"x": normal(2, 3, 7, 9)}, constants


def _indexing():
    nodes = [
        node("Gather", ["table", "ids"], ["rows"], axis=0),
        node("Slice", ["rows", "starts", "ends", "axes", "steps"], ["part"]),
        node("ScatterElements", ["part", "places", "updates"], ["changed"], axis=1),
        node("TopK", ["changed", "k"], ["y", "order"], axis=-1),
    ]
    feed = {
        "ids": ints(3, 0, 10),
        "starts": ints(1),
        "places": ints([0, 2]),
        "updates": normal(1, 2),
    }
    bounds = {"ends": ints(9), "axes": ints(1), "steps": ints(2), "k": ints(2)}
    return nodes, feed, {"table": normal(11, 13), **bounds}


def _shapes():
    nodes = [
        node("Reshape", ["x", "shape"], ["r"]),
        node("Transpose", ["r"], ["t"], perm=[1, 0, 2]),
        node("Concat", ["t", "t"], ["c"], axis=2),
        node("CumSum", ["c", "axis"], ["s"], reverse=1),
        node("Div", ["s", "divisor"], ["d"]),
        node("ReduceMax", ["d"], ["y"], axes=[1], keepdims=0),
    ]
    feed = {"x": np.arange(30).reshape(5, 6), "shape": ints(5, 2, -1), "divisor": ints(3)}
    return nodes, feed, {"axis": np.int64(1)}


def _example(choice):
    if (build := choice.choice([_convolution, _indexing, _shapes, None])) is None:
        return classifier(), batch()
    nodes, feed, constants = build()
    inputs = {name: (x.dtype, [None] * x.ndim) for name, x in feed.items()}
    return make_model(nodes, inputs, ["y"], constants), feed


def _changed(x, choice):
    match choice.randrange(5):
        case 0:
            return x.astype(choice.choice(TYPES))
        case 1 if x.ndim:
            return np.take(x, [0] * choice.choice([0, 1, 2, 17]), choice.randrange(x.ndim))
        case 2:
            return x[None]
    x, values = x.copy(), NUMBERS + [np.nan, np.inf] * (x.dtype.kind == "f")
    x.flat[choice.randrange(x.size)] = choice.choice(values)
    return x


def mutant(seed):
    choice = random.Random(seed)
    model, feed = _example(choice)
    graph = model.graph
    victim = choice.choice(graph.node)
    match choice.randrange(8):
        case 0 | 1 if victim.attribute:
            attribute = choice.choice(victim.attribute)
            if attribute.type == AttributeProto.INTS:
                attribute.ints[choice.randrange(len(attribute.ints))] = choice.choice(NUMBERS)
            else:
                attribute.i = choice.choice(NUMBERS)
        case 2:
            tensor = choice.choice(graph.initializer)
            changed = _changed(numpy_helper.to_array(tensor), choice)
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
        case 3:
            victim.op_type = choice.choice(OPS.split())
            del victim.attribute[:]
        case 4:
            names = [name for other in graph.node for name in other.input]
            victim.input[choice.randrange(len(victim.input))] = choice.choice([*names, ""])
        case 5:
            data = bytearray(model.SerializeToString())
            data[choice.randrange(300)] = choice.randrange(256)
            return bytes(data), feed
        case _:
            name = choice.choice(list(feed))
            feed[name] = _changed(feed[name], choice)
    return model, feed


def main(seeds):
    """Prints how many gave results, and how many a BendayError. Anything else is a failure."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    options, results, errors = benday.Options(threads=2, cache=False), 0, 0
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        model, feed = mutant(seed)
        try:
            if "labels" in feed:
                loss = benday.CrossEntropy("logits")
                benday.TrainingSession(model, loss, benday.SGD(), options=options).step(feed)
            else:
                benday.InferenceSession(model, options=options).run(None, feed)
            results += 1
        except benday.BendayError:
            errors += 1
        except Exception:
            print(f"seed {seed}:", traceback.format_exc(-3))
    print(results, errors)
