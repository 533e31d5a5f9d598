"""The C header of an exported model, which is also its manual."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from ...support.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, DType, TensorInfo, stored_as
from ...support.exported import MESSAGES, Call, Exported
from ..session.feeds import Identifiers

_TEMPLATE = """\
/* {summary} */

#ifndef NAME_BENDAY_H
#define NAME_BENDAY_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{sections}

/* A function that fails returns one of these, or a lower code for a fault that a node of the model
 * found. NAME_error describes each. */
{errors}

enum {{ NAME_MAX_THREADS = {tiles}, NAME_MAX_RANK = {rank} }};

typedef struct NAME_model NAME_model;

/* Loads a weights file, and starts up to NAME_MAX_THREADS threads, counting the caller's. 0 takes
 * one for each processor. Handles are independent, and calls on one handle take turns. */
int NAME_create(const char *weights, int threads, NAME_model **model);

/* Runs the model. You own all the arrays. They are dense and row-major, and no output may overlap
 * another array. */
int NAME_run(NAME_model *model, const int64_t *dims, const void *const *inputs,
    void *const *outputs);

/* Returns the rank of an output, or an error. Writes its sizes, of which there are at most
 * NAME_MAX_RANK, to `shape`, unless that is null. */
int NAME_output_shape(const int64_t *dims, int output, int64_t *shape);
{training}
/* Says what a code means. The text is never freed. */
const char *NAME_error(int code);

/* Stops the threads and frees the memory. It accepts null. */
void NAME_destroy(NAME_model *model);

#ifdef __cplusplus
}}
#endif

#endif
"""
_TRAINING = """
/* Makes one update, and gives the loss from before it. A step that fails changes nothing. */
int NAME_step(NAME_model *model, const int64_t *dims, const void *const *inputs, float lr,
    float *loss);

/* Writes the weights and the optimizer's state, for NAME_create or Python's load_checkpoint. The
 * file is either replaced whole or left as it was. */
int NAME_save(NAME_model *model, const char *checkpoint);
"""
_C_TYPES = {FLOAT32: "float", FLOAT64: "double", BOOL: "uint8_t (0 or 1)"}


def _text(words: str) -> str:
    """Nothing in it can end a comment, begin one, join lines, form a trigraph or hide."""
    escaped = "".join(c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in words)
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r"\\\g<0>", escaped)


def _c_type(dtype: DType) -> str:
    if dtype in HALVES or stored_as(dtype) != dtype:
        return f"uint{8 * dtype.itemsize}_t (the bits of a {dtype.name})"
    return _C_TYPES.get(dtype, f"{dtype.name}_t")


def _described(forms: list[TensorInfo]) -> str:
    """Programs for different sizes may give it different shapes."""
    shapes = dict.fromkeys(f"[{', '.join(map(str, x.shape))}]" for x in forms)
    return f"{_c_type(forms[0].dtype)} {' or '.join(shapes)}"


def _input(for_run: TensorInfo | None, for_step: TensorInfo | None) -> str:
    run, step = (x and _described([x]) for x in (for_run, for_step))
    if not step or run == step:
        return str(run)
    return f"{run}, and for a step {step}" if run else f"{step}, for a step only"


def _forms(call: Call, kind: str, name: str) -> list[TensorInfo]:
    arguments = (x for variant in call.variants for _, x in variant.executable.entries(kind))
    return [x.info for x in arguments if x.name == name]


class _Header:
    def __init__(self, exported: Exported) -> None:
        self.exported, self.name = exported, exported.name

    def enum(self, title: str, kind: str, members: Iterable[tuple[str, str]]) -> str:
        names, lines = Identifiers(), [f"/* {title} */", "enum {"]
        for number, (label, comment) in enumerate(members):
            member = f"{self.name}_{kind}_{names.new(label, f'number_{number}')}"
            lines.append(f"    {member} = {number}, /* {_text(comment)} */")
        return "\n".join([*lines, f"    {self.name}_{kind}S = {len(lines) - 2}", "};"])

    def conditions(self, function: str, call: Call) -> Iterator[str]:
        lines = [f"{name} is a multiple of {n}." for name, n in call.cuts.items() if n > 1]
        ways = [" and ".join(map(str, x.executable.conditions.guards)) for x in call.variants]
        if lines and any(ways):
            lines.append("With the size of one micro-batch in its place:")
        lines += [f"{'or ' * bool(i)}{way}" for i, way in enumerate(ways) if way]
        if lines:
            wrapped = (x for line in lines for x in textwrap.wrap(_text(line), 95))
            title = f"/* {self.name}_{function} needs (div rounds down):"
            yield "\n *   ".join([title, *wrapped]) + " */"


def header(
    exported: Exported,
    summary: str,
    labels: Mapping[str, str],
    run_inputs: Mapping[str, TensorInfo],
    step_inputs: Mapping[str, TensorInfo],
) -> str:
    """`labels` are the model's names for the dimensions."""
    made, run, step = _Header(exported), exported.run, exported.step
    outputs = ((x, f'"{x}": {_described(_forms(run, "anchor", x))}') for x in run.outputs)
    inputs = (
        (x, f'"{x}": {_input(run_inputs.get(x), step_inputs.get(x))}') for x in exported.inputs
    )
    sections = [
        made.enum("Positions in `dims`", "DIM", ((x, f'{x}: "{y}"') for x, y in labels.items())),
        *made.conditions("run", run),
        *(made.conditions("step", step) if step else ()),
        made.enum("Positions in `inputs`", "INPUT", inputs),
        made.enum("Positions in `outputs`", "OUTPUT", outputs),
    ]
    name, last = exported.name, list(MESSAGES)[-1]
    errors = [
        f"    {name}_ERROR_{code.name} = {code.value}{',' * (code != last)} /* {text} */"
        for code, text in MESSAGES.items()
    ]
    named = lambda text: text.replace("NAME", name)
    return named(_TEMPLATE).format(
        summary="\n * ".join(textwrap.wrap(_text(summary), 95)),
        sections="\n\n".join(sections),
        errors="\n".join(["enum {", *errors, "};"]),
        tiles=exported.tiles,
        rank=max([1, *(x.rank for output in run.outputs for x in _forms(run, "anchor", output))]),
        training=named(_TRAINING) if step else "",
    )
