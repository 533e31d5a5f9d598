"""Writes a workload's ONNX file, and counts its arithmetic."""

import math
import shutil
import tempfile
from pathlib import Path

import torch
import torch_models
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import CACHE, LABELS, Feed, Workload


def torch_module(workload: Workload) -> torch.nn.Module:
    """The same weights in every process."""
    torch.manual_seed(0)
    module = getattr(torch_models, workload.model)(**workload.settings)
    return module.train(workload.optimizer is not None)


def arguments(feed: Feed) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(x) for name, x in feed.items() if name != LABELS)


def export(workload: Workload, path: Path) -> None:
    if workload.download:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(*workload.download), path)
        return
    as_written = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(
        torch_module(workload),
        arguments(workload.feed()),
        path,
        input_names=[name for name in workload.inputs if name != LABELS],
        output_names=workload.settings.get("outputs", ["logits"]),
        dynamo=workload.dynamo,
        opset_version=20 if workload.dynamo else 17,
        **(as_written if workload.optimizer else {}),
    )


def convolution_gradient_flops(dy, x, w, *settings, out_shape):
    """Each gradient costs what the convolution did. PyTorch's own formula ignores groups."""
    return 2 * math.prod(dy) * math.prod(w[1:]) * sum(settings[-1][:2])


def count_flops(workload: Workload) -> int:
    """Of the matmuls and convolutions as they are defined, however an engine computes them."""
    module = torch_module(workload)
    formulas = {torch.ops.aten.convolution_backward: convolution_gradient_flops}
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    # The counter does not see into the fused attention and LSTM kernels.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False), counter:
        outputs = module(*arguments(workload.feed()))
        if workload.optimizer:
            outputs.sum().backward()
    return counter.get_total_flops()


def build(workload: Workload) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch, "whole")
        folder.mkdir()
        export(workload, folder / "model.onnx")
        (folder / "flops").write_text(str(count_flops(workload)))
        folder.rename(workload.folder)
