"""Short ways to write PopART programs."""

import numpy as np
import oracle  # noqa: F401  (it turns off ONNX Runtime's telemetry)

import popart

GRADIENT = popart.reservedGradientPrefix()
SUM, MEAN = popart.ReductionType.Sum, popart.ReductionType.Mean


def normal(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape)).astype(dtype)


def ints(*values, dtype="int32"):
    return np.array(values, dtype)


def options(*, accumulation=None, replicas=None, **fields):
    chosen = popart.SessionOptions()
    if accumulation:
        fields |= {"enableGradientAccumulation": True, "accumulationFactor": accumulation}
    if replicas:
        fields |= {"enableReplicatedGraphs": True, "replicatedGraphCount": replicas}
    for name, value in fields.items():
        setattr(chosen, name, value)
    return chosen


def modelled(ipus=1):
    return popart.DeviceManager().createIpuModelDevice({"numIPUs": ipus})


def hardware(ipus=1):
    return popart.DeviceManager().acquireAvailableDevice(ipus)


def construct(
    model, anchors, loss=None, optimizer=None, *, batches=1, device=None, patterns=None, **fields
):
    """A training session if there is a loss. `fields` are options."""
    common = {
        "fnModel": model.getModelProto() if isinstance(model, popart.Builder) else model,
        "dataFlow": popart.DataFlow(batches, anchors),
        "deviceInfo": device or modelled(fields.get("replicas") or 1),
        "patterns": patterns,
        "userOptions": options(**fields),
    }
    if loss is None:
        return popart.InferenceSession(**common)
    return popart.TrainingSession(loss=loss, optimizer=optimizer or popart.ConstSGD(0.1), **common)


def prepared(*args, **kwargs):
    session = construct(*args, **kwargs)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def run(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def read(session, name, leading=()):
    info = session.getInfo(name)
    array = np.empty([*leading, *info.shape()], info.data_type_lcase())
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({name: array}))
    return array


W = normal(3, 5)


def quadratic(weight=W, *settings):
    """The loss sum(x * w * w), whose gradient for w is 2 * x * w."""
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(weight.dtype, weight.shape[-2:]), "x")
    w = builder.addInitializedInputTensor(weight, *settings, "w")
    y = builder.aiOnnx.mul([builder.aiOnnx.mul([x, w]), w])
    return builder, builder.aiGraphcore.identityloss([y], SUM)


def chain(weights, graphs=None, stages=None):
    """Layers tanh(x @ w), and the sum of the last as the loss."""
    builder = popart.Builder()
    shape = [*weights[0].shape[:-2], 2, weights[0].shape[-2]]
    x = builder.addInputTensor(popart.TensorInfo(weights[0].dtype, shape), "x")
    for i, weight in enumerate(weights):
        y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(weight, f"w{i}")])
        outputs = [y, x := builder.aiOnnx.tanh([y])]
        if i == len(weights) - 1:
            outputs.append(x := builder.aiGraphcore.identityloss([x], SUM))
        for output in outputs:
            if graphs and graphs[i] is not None:
                builder.virtualGraph(output, graphs[i])
            if stages and stages[i] is not None:
                builder.pipelineStage(output, stages[i])
    return builder, x


def check_op(builder, feed, outputs, reference, *, varied=None, slopes=1e-2):
    """Compare values and types with `reference(feed)`, and gradients with its differences."""
    expected = [np.asarray(y) for y in reference(feed)]
    floats = [name for name, x in feed.items() if x.dtype == np.float32]
    varied = floats if varied is None else varied
    varied = varied if expected[0].dtype.kind == "f" else []
    dy, loss = normal(*expected[0].shape, seed=7), None
    if varied:
        weighted = builder.aiOnnx.mul([outputs[0], builder.aiOnnx.constant(dy)])
        loss = builder.aiGraphcore.identityloss([weighted], SUM)
    found = run(prepared(builder, [*outputs, *(GRADIENT + x for x in varied)], loss), feed)
    for name, y in zip(outputs, expected, strict=True):
        dtype = {"int64": "int32", "float64": "float32"}.get(y.dtype.name, y.dtype)
        tolerance = 2e-3 if dtype == np.float16 else 2e-5
        assert (found[name].dtype, found[name].shape) == (dtype, y.shape)
        np.testing.assert_allclose(found[name], y, tolerance, tolerance / 8)
    for name in varied:
        x, gradient = feed[name], found[GRADIENT + name]
        assert (gradient.dtype, gradient.shape) == (x.dtype, x.shape)
        nudge = np.sign(normal(*x.shape, seed=9)) * np.float32(2**-9)
        ahead, behind = (reference(feed | {name: np.asarray(x + d)})[0] for d in (nudge, -nudge))
        rise = (np.subtract(ahead, behind, dtype="f8") * dy).sum() / 2
        size = abs(gradient * nudge).sum()
        np.testing.assert_allclose((gradient * nudge).sum(), rise, 0, slopes * size + 1e-9)


def unary(op, *arguments, dtype="FLOAT", shape=(3, 5), **attributes):
    builder = popart.Builder()
    x = builder.addInputTensor(dtype, shape, "x")
    return builder, getattr(builder.aiOnnx, op)([x], *arguments, **attributes)


def one_op(method, inputs, *arguments, opset=10, **attributes):
    """An input is a shape, a type and a shape, or an array for a Constant."""
    builder = popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})

    def declare(x):
        if isinstance(x, np.ndarray):
            return builder.aiOnnx.constant(x)
        return builder.addInputTensor(*(x if isinstance(x, tuple) else ("FLOAT", x)))

    ops = builder.aiOnnx if hasattr(builder.aiOnnx, method) else builder.aiGraphcore
    result = getattr(ops, method)(list(map(declare, inputs)), *arguments, **attributes)
    return builder, result if isinstance(result, list) else [result]
