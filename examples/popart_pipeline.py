"""A PopART program: a float16 classifier, pipelined in two stages, with automatic loss scaling."""

import numpy as np

import popart

FEATURES, HIDDEN, CLASSES = 20, 48, 5
MICRO_BATCH, ACCUMULATION, BATCHES = 8, 4, 10

random = np.random.default_rng(0)
centres = random.normal(size=(CLASSES, FEATURES))


def samples() -> tuple[np.ndarray, np.ndarray]:
    """Points scattered around the centre of their class: as many as one run takes."""
    labels = random.integers(CLASSES, size=(BATCHES, ACCUMULATION, MICRO_BATCH), dtype=np.int32)
    points = centres[labels] + random.normal(size=(*labels.shape, FEATURES))
    return points.astype(np.float16), labels


def dense(builder: popart.Builder, x: str, inputs: int, outputs: int) -> str:
    matrix = random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float16)
    weight = builder.addInitializedInputTensor(matrix, "weight")
    bias = builder.addInitializedInputTensor(np.zeros(outputs, np.float16), "bias")
    return builder.aiOnnx.add([builder.aiOnnx.matmul([x, weight]), bias])


def main() -> None:
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [MICRO_BATCH, FEATURES], "x")
    y = builder.addInputTensor("INT32", [MICRO_BATCH], "y")
    with builder.virtualGraph(0), builder.pipelineStage(0):
        hidden = builder.aiGraphcore.gelu([dense(builder, x, FEATURES, HIDDEN)])
    with builder.virtualGraph(1), builder.pipelineStage(1):
        probabilities = builder.aiOnnx.softmax([dense(builder, hidden, HIDDEN, CLASSES)])
        loss = builder.aiGraphcore.nllloss([probabilities, y])

    options = popart.SessionOptions()
    options.virtualGraphMode = popart.VirtualGraphMode.Manual
    options.enablePipelining = True
    options.enableGradientAccumulation = True
    options.accumulationFactor = ACCUMULATION
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    options.automaticLossScalingSettings.enabled = True
    # No update is skipped on overflow, so leave room for the sum of the micro-batches.
    options.automaticLossScalingSettings.binEdgeLocation = 1 / 64

    session = popart.TrainingSession(
        fnModel=builder.getModelProto(),
        dataFlow=popart.DataFlow(BATCHES, [loss, probabilities, "finalLossScale"]),
        loss=loss,
        optimizer=popart.Adam({"defaultLearningRate": (0.01, True), "lossScaling": (8, False)}),
        deviceInfo=popart.DeviceManager().acquireAvailableDevice(2),
        userOptions=options,
    )
    session.prepareDevice()
    session.weightsFromHost()
    anchors = session.initAnchorArrays()
    for _ in range(3):
        points, labels = samples()
        session.run(popart.PyStepIO({x: points, y: labels}, anchors))
        accuracy = np.mean(anchors[probabilities].argmax(-1) == labels)
        scale = anchors["finalLossScale"][-1, -1]
        print(f"loss {anchors[loss].mean():.3f}  loss scale {scale:g}  accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
