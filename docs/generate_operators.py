"""Prints operators.md from the registry: python docs/generate_operators.py > docs/operators.md"""

import textwrap

import onnx

from benday.frontend.coverage import OLDEST_OPSET
from benday.frontend.registry import RULES

NO_GRADIENT = """
    And ArgMax ArgMin Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow Constant ConstantOfShape DequantizePacked Equal EyeLike Greater GreaterOrEqual
    HammingWindow HannWindow Hardmax IsInf IsNaN Less LessOrEqual MelWeightMatrix Multinomial
    NonMaxSuppression NonZero Not Or Pack RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Shape Size TfIdfVectorizer Unpack Xor
    OptionalHasElement SequenceEmpty SequenceLength
"""
STRAIGHT_THROUGH = """
    ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul QuantizeLinear
"""
ON_CONTAINERS = """
    ConcatFromSequence Optional OptionalGetElement SequenceAt SequenceConstruct SequenceErase
    SequenceInsert SequenceMap SplitToSequence
"""
"""Every other op of the tables must have a finite-difference case in tests/frontend/ops."""

PAGE = """\
<!-- Written by generate_operators.py. Edit that, not this. -->
# Operators

Benday imports the `ai.onnx` domain from opset {oldest} on, most of `ai.onnx.ml`, and the ops that
ONNX Runtime's tools write. It computes in bool, 8- to 64-bit integers, float16, bfloat16, float32 and
float64. A model that needs anything else is refused when its session is created, with every such op
named. `benday.register_op` adds an op of your own.

## Not supported

- Complex numbers, inputs of strings or maps, and ops that compute on strings.
- ImageDecoder, and the Gradient op of `ai.onnx.preview.training`.
- In `ai.onnx.ml`: the support vector machines with a kernel, CastMap, CategoryMapper and
  DictVectorizer.
- Layouts for one processor, which ONNX Runtime saves at `ORT_ENABLE_ALL`. Save at
  `ORT_ENABLE_EXTENDED` instead.

## Other types

| Type | Is fed or returned as | Can be |
|---|---|---|
| Floats of 8, 6 and 4 bits, and integers of 4 and 2 bits | An array of that type from `ml_dtypes` | Cast, quantised, dequantised and moved |
| A sequence | A list of arrays | Used by every op on sequences, and carried by If and Loop |
| An optional | Its value, or `None` | Left out of the feed |
| Class labels that are strings | An array of `str` objects | Moved and returned |
| The result of ZipMap | A list of dictionaries | Returned |

## Random ops

Random ops draw anew at each call, from `Options(seed=...)` and the node's own `seed`. The numbers
are not those of ONNX Runtime or NumPy. A seed fixes the series of draws, also for Dropout.

## Half types

float16 and bfloat16 values stay float32 between ops, as in ONNX Runtime on a CPU, and so do their
gradients. They are rounded in outputs, fetched tensors and stored weights, by a Cast or CastLike to
a half type, and in the operands of products under `Options(precision=...)`. Fetching a tensor does
not change what later ops read. `popart` rounds after every op, as an IPU does.

## Gradients of lengths

A norm, a standard deviation or a distance of zero has the gradient zero, as in PyTorch. This holds
for ReduceL2 and the Lp ops, and for a Sqrt, or a Pow with a constant exponent between 0 and 1, whose
operand is a weighted sum of squares or is clipped at zero. Any other root has an infinite slope at
zero.

## Gradients through quantisation

Gradients pass straight through the rounding, as with PyTorch's `fake_quantize` functions.

| The gradient meets | It |
|---|---|
| QuantizeLinear, or the result of QLinearMatMul or QLinearConv | Passes, but is zero where the value was clipped |
| DynamicQuantizeLinear | Passes to every element, and none goes through the range |
| Codes that are moved, clipped, pooled, resized, added, multiplied or cast | Passes as it would on floats |
| Codes that are divided, read as bits or indices, or passed as a loop's inputs or outputs | Is refused with an `UnsupportedError` that names the node |
| A comparison, or a Cast from floats to integers | Is zero, as in PyTorch |

## Where ONNX Runtime and the standard differ

Benday follows ONNX Runtime here, and `popart` does not.

- Squeeze with an empty list of axes removes every axis of size one.
- Resize and Upsample return the input if the shape stays the same, and leave an axis of scale 1 as
  it is. `tf_crop_and_resize` always crops.

## Limits

A node past one of these limits is refused by name. The error is a `ResourceError` for a tensor or
a table that is too large, and otherwise a `ModelError`.

| Limit | |
|---|---|
| Elements in a tensor, even one that takes no memory | 2^40 |
| Axes of a result | 64 |
| Entries in a table that is made while compiling: a Range, the positions along one axis, the taps of a Resize, an axis that Pad fills from itself | 2^27 |
| Length of a Fourier transform | 2^24 |
| Elements in a list of sizes or axes | 2^20 |
| Elements in the padded input of a convolution or pool, or in all windows of a pool, if 99.9% are padding | 2^28 |
| Steps of a Loop or Scan whose shapes change from step to step, if their number is a constant or [each number is a program](sizes.md#when-a-session-compiles-again) | 10,000 |

A program that needs more memory than the machine has is refused before it runs, with a
`ResourceError` that names the node with the largest tensors.

## Conformance

`benday.backend` is an `onnx.backend` module. `pytest tests/conformance --full` runs ONNX's node
tests and its nine light models through it, at their own tolerances; without `--full` it runs a
sample. Every case passes, except for these:

| Cases | What happens | Why |
|---|---|---|
| `image_decoder_*`, and those with an input of strings | Refused | They are not supported. |
| `bernoulli*` (6) | The mean of many draws is checked | They expect one particular draw from NumPy's generator. |
| `training_dropout*`, but for `zero_ratio` (4) | Each result is checked against its own mask, and the mean of many masks against the ratio | They expect one particular mask from NumPy's generator. |
| `dft_inverse`, `dft_inverse_opset19`, `attention_4d_causal_fp16_expanded` | Checked against each node computed in float64 and rounded once, at the same tolerances | That answer itself fails them: they expect the rounding errors of NumPy's narrower arithmetic. |
| `logsoftmax_small_log_probability_*_expanded`, before opset 29 (18) | Left out | The expanded graph cannot give the digits that they expect. The op itself passes. |
| `averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True` | Left out | Benday divides as PyTorch and ONNX Runtime do. |

## Public models

`python benchmarks/public_models.py` exports public models with symbolic dimensions, runs each on
two shapes, and asks for ONNX Runtime's outputs to within 1e-4 of the largest. distilgpt2 and Whisper
(by the dynamo exporter), and DistilBERT, T5, DINOv2, DETR and wav2vec2 (by TorchScript) agree.

Piper's published text-to-speech file misses that, because it amplifies rounding. Both engines
compute its text encoder to within 1.3e-6 of a float64 run, and the layers after that magnify this
40 to 1,600 times. Over three inputs, Benday's audio was at most 5.1e-4 from the float64 run, and
ONNX Runtime's 1.1e-3. ONNX Runtime differs from itself by up to 7.1e-4 when its optimisations are
turned off.

`python benchmarks/tool_outputs.py` puts MiniLM, a decoder and ResNet-50 through ONNX Runtime's
transformers optimiser, its graph optimiser, and its dynamic, static and 4-bit quantisers. The float
and 4-bit files agree to 1e-5. In an 8-bit file, a value that rounds to the next code in one engine
changes all that follows, so the engines are asked to differ by less than quantising changes the model.

Kokoro's quantised file does that so readily that its speech differs between the engines, in length
too. Given the same values wherever it quantises, they agree to 1e-3, apart from phases that are pi in
one engine and -pi in the other.

## How to read the tables

*Versions* gives the first opset in which the op is supported, and then each opset from which a
separate rule imports it. The last holds up to the newest opset. *Gradient* is "yes" if gradients
flow to the op's float inputs; each such op is checked against float64 finite differences. Those
marked "straight through" are checked against PyTorch or the float op. The other ops give integers,
booleans, constants or random draws, or read packed data.

{tables}

## ai.onnx.ml

{ml}

They follow ONNX Runtime, and are checked against it on what skl2onnx writes. Their coefficients are
attributes, so training does not change them. In two corners they follow the standard instead: a NaN
key of LabelEncoder matches NaN, and a target that no tree votes for still gets its base value.

## com.microsoft

{microsoft}

SimplifiedLayerNormalization, which ONNX Runtime writes into the standard domain, belongs with these.
Each is checked against ONNX Runtime's kernel. Gradients flow to their float inputs, and straight
through 8-bit codes, so an optimised or quantised file can be fine-tuned.

- `accuracy_level` of MatMulNBits has no effect: the product is always computed in float32.
- Options for beam search, for a quantised or sliding cache, and for GPUs are refused by name.
- An 8-bit result may differ from ONNX Runtime's by one step, as the two round ties differently.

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
    own = (op_type for its_domain, op_type in RULES if its_domain == domain)
    return sorted(op_type for op_type in own if op_type != "SimplifiedLayerNormalization")


def table(domain: str) -> str:
    lines = [f"## {domain or 'ai.onnx'}", "", "| Op | Versions | Gradient |", "|---|---|---|"]
    for op_type in ops_of(domain):
        gradient = "no" if op_type in NO_GRADIENT.split() else "yes"
        if op_type in STRAIGHT_THROUGH.split():
            gradient = "straight through"
        if op_type in ON_CONTAINERS.split():
            gradient = "passes it on"
        lines.append(f"| {op_type} | {versions(domain, op_type)} | {gradient} |")
    return "\n".join(lines)


if __name__ == "__main__":
    listed = {"ml": "ai.onnx.ml", "microsoft": "com.microsoft", "graphcore": "ai.graphcore"}
    tables = "\n\n".join(map(table, sorted({domain for domain, _ in RULES} - {*listed.values()})))
    lists = {key: textwrap.fill(", ".join(ops_of(x)) + ".", 100) for key, x in listed.items()}
    print(PAGE.format(oldest=OLDEST_OPSET, tables=tables, **lists), end="")
