"""Each engine as a function from a feed to a list of NumPy arrays: the outputs, or the loss.

An engine is imported only when it is opened, so a process pays for one alone.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from workloads import LABELS, Feed, Workload

Call = Callable[[Feed], list[np.ndarray]]


def benday_trainer(workload: Workload, threads: int, **options):
    import benday

    kind, settings = workload.optimizer
    return benday.TrainingSession(
        workload.path,
        benday.CrossEntropy("logits", LABELS),
        getattr(benday, kind)(**settings),
        options=benday.Options(threads=threads, **options),
    )


def inference_session(engine: str, model: str, threads: int):
    """Benday's or ONNX Runtime's, from the same calls."""
    module = __import__(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module.InferenceSession(model, options, ["CPUExecutionProvider"])


def open_benday(workload: Workload, threads: int, **options) -> Call:
    if not workload.optimizer:
        import benday

        settings = benday.Options(threads=threads, **options)
        return partial(benday.InferenceSession(workload.path, options=settings).run, None)
    trainer = benday_trainer(workload, threads, **options)
    return lambda feed: [trainer.step(feed)["loss"]]


def open_onnxruntime(workload: Workload, threads: int) -> Call:
    return partial(inference_session("onnxruntime", workload.path, threads).run, None)


def open_openvino(workload: Workload, threads: int, precision: str = "f32") -> Call:
    import openvino

    # Left alone, it computes in bfloat16 where the processor can.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    core = openvino.Core()
    model = core.read_model(workload.path)
    model.reshape({name: list(input.shape) for name, input in workload.inputs.items()})
    compiled = core.compile_model(model, "CPU", settings)
    return lambda feed: list(compiled(feed).values())


def open_pytorch(workload: Workload, threads: int, compiled=False, autocast=False) -> Call:
    """Tuned: a fused optimizer, channels last, and the allocator settings of `ENVIRONMENTS`."""
    import torch
    from build import arguments, torch_module

    torch.set_num_threads(threads)
    layout = torch.channels_last
    module = torch_module(workload).to(memory_format=layout)

    def forward(*inputs):
        return module(*(x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in inputs))

    @torch.autocast("cpu", torch.bfloat16, enabled=autocast)
    def loss_of(labels, *inputs):
        return torch.nn.functional.cross_entropy(forward(*inputs).flatten(0, -2), labels.flatten())

    function = loss_of if workload.optimizer else forward
    function = torch.compile(function) if compiled else function

    @torch.inference_mode()
    def infer(feed: Feed) -> list[np.ndarray]:
        outputs = function(*arguments(feed))
        return [y.numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    if not workload.optimizer:
        return infer
    kind, settings = workload.optimizer
    optimizer = getattr(torch.optim, kind)(module.parameters(), fused=True, **settings)

    def step(feed: Feed) -> list[np.ndarray]:
        optimizer.zero_grad()
        loss = function(torch.from_numpy(feed[LABELS]), *arguments(feed))
        loss.backward()
        optimizer.step()
        return [loss.detach().numpy()]

    return step


ENGINES: dict[str, Callable[..., Call]] = {
    "benday": open_benday,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
    "pytorch": open_pytorch,
    "torch.compile": partial(open_pytorch, compiled=True),
    "benday-bfloat16": partial(open_benday, precision="bfloat16"),
    "openvino-bfloat16": partial(open_openvino, precision="bf16"),
    "pytorch-autocast": partial(open_pytorch, autocast=True),
}
TRAINERS = {"benday", "pytorch", "torch.compile"}
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "1000000000"}
ENVIRONMENTS = dict.fromkeys(("pytorch", "torch.compile", "pytorch-autocast"), KEEP_MEMORY)
