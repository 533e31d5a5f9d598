"""Prints operators.md from the registry: python docs/generate_operators.py > docs/operators.md"""

import textwrap

import onnx

from benday.frontend.coverage import OLDEST_OPSET
from benday.frontend.registry import RULES

NO_GRADIENT = """
    And ArgMax ArgMin Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow Constant ConstantOfShape ConvInteger DequantizePacked DynamicQuantizeLinear Equal
    EyeLike Greater GreaterOrEqual HammingWindow HannWindow Hardmax IsInf IsNaN Less LessOrEqual
    MatMulInteger MelWeightMatrix Multinomial NonMaxSuppression NonZero Not Or Pack QLinearConv
    QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Shape
    Size TfIdfVectorizer Unpack Xor
"""
"""Every other op of the tables must have a finite-difference case in tests/ops."""

PAGE = """\
<!-- Written by generate_operators.py. Edit that, not this. -->
# Operators

Benday imports the `ai.onnx` domain from opset {oldest} on, for bool, 8- to 64-bit integers, float16,
bfloat16, float32 and float64. A model with any other op or type is refused when its session is
created, with every such op named. `benday.register_op` adds an op of your own.

## Not supported

- Strings, sequences, maps and optionals, and the ops on them.
- Floats of 8 bits or fewer, and integers of 4 bits or fewer.
- ImageDecoder, the Gradient op of `ai.onnx.preview.training`, and the `ai.onnx.ml` domain.

## Random ops

Random ops draw anew at each call, from `Options(seed=...)` and the node's own `seed`. The numbers
are not those of ONNX Runtime or NumPy.

There is one exception. In an `InferenceSession`, a Dropout node that is in training mode *and* has
a `seed` attribute gets the mask that ONNX's reference implementation and node tests define for that
seed. The mask is a constant of the program, so it is **the same at every call** and in every step
of a loop, where ONNX Runtime would vary it. For Monte Carlo dropout, leave the attribute out, as
PyTorch's exporters do. In a training step the mask always varies.

## Conformance

`benday.backend` is an `onnx.backend` module. `pytest tests/conformance --full` runs ONNX's node
tests and its nine light models through it, at their own tolerances; without `--full` it runs a
sample. Every case on the types above passes, except for these:

| Cases | What happens | Why |
|---|---|---|
| `ai_onnx_ml_*`, `image_decoder_*`, `optional_*_element_*` | Refused | The ops are not supported. |
| `bernoulli*` (6) | The mean of many draws is checked | They expect one particular draw from NumPy's generator. |
| `dft_inverse`, `dft_inverse_opset19`, `attention_4d_causal_fp16_expanded` | Checked against each node computed in float64 and rounded once, at the same tolerances | That answer itself fails them: they expect the rounding errors of NumPy's narrower arithmetic. |
| `logsoftmax_small_log_probability_*_expanded`, before opset 29 (18) | Left out | The expanded graph cannot give the digits that they expect. The op itself passes. |
| `averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True` | Left out | Benday divides as PyTorch and ONNX Runtime do. |

## Public models

`python benchmarks/public_models.py` exports public models with symbolic dimensions, runs each on
two shapes, and asks for ONNX Runtime's outputs to within 1e-4 of the largest. distilgpt2 and Whisper
(by the dynamo exporter), and DistilBERT, T5, DINOv2, DETR and wav2vec2 (by TorchScript) agree.

Piper's published text-to-speech file misses, at 1.7e-4. It amplifies rounding: ONNX Runtime differs
from itself on it by up to 9e-5 when its optimisations are turned off. It also compiles slowly,
because each size that depends on data costs one more program, and it has seven.

## How to read the tables

*Versions* gives the first opset in which the op is supported, and then each opset from which a
separate rule imports it. The last holds up to the newest opset. *Gradient* is "yes" if gradients
flow to the op's float inputs; each such op is checked against float64 finite differences. The other
ops give integers, booleans, constants or random draws, or read quantised data.

{tables}

## ai.graphcore

These are the ops of PopART's `aiGraphcore` builder, at version 1. They have a gradient where PopART
gives them one.

{graphcore}
"""  # noqa: E501


def versions(domain: str, op_type: str) -> str:
    schemas = onnx.defs.get_all_schemas_with_history()
    defined = [s.since_version for s in schemas if (s.domain, s.name) == (domain, op_type)]
    first = max(min(defined, default=1), 1 if domain else OLDEST_OPSET)
    return ", ".join(map(str, sorted({max(rule.since, first) for rule in RULES[domain, op_type]})))


def ops_of(domain: str) -> list[str]:
    return sorted(op_type for its_domain, op_type in RULES if its_domain == domain)


def table(domain: str) -> str:
    lines = [f"## {domain or 'ai.onnx'}", "", "| Op | Versions | Gradient |", "|---|---|---|"]
    for op_type in ops_of(domain):
        gradient = "no" if op_type in NO_GRADIENT.split() else "yes"
        lines.append(f"| {op_type} | {versions(domain, op_type)} | {gradient} |")
    return "\n".join(lines)


if __name__ == "__main__":
    domains = sorted({domain for domain, _ in RULES} - {"ai.graphcore"})
    tables = "\n\n".join(map(table, domains))
    graphcore = textwrap.fill(", ".join(ops_of("ai.graphcore")) + ".", 100)
    print(PAGE.format(oldest=OLDEST_OPSET, tables=tables, graphcore=graphcore), end="")
