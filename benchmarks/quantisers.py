"""ONNX Runtime's quantisers, each as a function from one file to another."""

import shutil

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from workloads import Feed


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def dynamic(source: str, target: str, feeds: list[Feed], **settings) -> None:
    """By default, signed weights and no convolutions, which ONNX Runtime runs fastest."""
    settings = {"op_types_to_quantize": ["MatMul", "Gather"]} | settings
    quantization.quantize_dynamic(source, target, **settings)


def static(source: str, target: str, feeds: list[Feed], form=QuantFormat.QDQ, **settings) -> None:
    """By default, unsigned activations and signed weights, which ONNX Runtime runs fastest."""
    settings = {"activation_type": QuantType.QUInt8, "per_channel": True} | settings
    quantization.quantize_static(source, target, Calibration(feeds), form, **settings)


def four_bits(source: str, target: str, feeds: list[Feed], **settings) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **settings)
    quantizer.process()
    quantizer.model.save_model_to_file(target)


def four_bits_for_speed(source: str, target: str, feeds: list[Feed]) -> None:
    four_bits(source, target, feeds, is_symmetric=True, accuracy_level=4)


def published_minilm(source: str, target: str, feeds: list[Feed]) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), target)
