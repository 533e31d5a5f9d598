"""`benday export`."""

from typing import Annotated, Any

from typer import Option

from ...support.errors import InputError
from .common import (
    ModelPath,
    StepFlags,
    TargetName,
    TrainingFlags,
    assignments,
    require_unread,
    say,
)


def export(
    model: ModelPath,
    training: TrainingFlags,
    flags: StepFlags,
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR/NAME", help="NAME begins each function's name.")
    ],
    shapes: Annotated[
        list[str] | None,
        Option("--shape", metavar="NAME=1x?", help="Fix an input's sizes. May be repeated."),
    ] = None,
    examples: Annotated[
        list[str] | None,
        Option("--example", metavar="DIMENSION=SIZE", help="A size that the model takes."),
    ] = None,
    target: TargetName = None,
    fetch: Annotated[
        list[str] | None, Option(metavar="NAME", help="Any tensor, in place of the outputs.")
    ] = None,
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="With --loss: go on from this.")
    ] = None,
    shared: Annotated[bool, Option("--shared", help="Also link libNAME.so, with cc.")] = False,
) -> None:
    """Write a model, and with --loss its training step, as an object file with a C header."""
    from ..fit.training_session import TrainingSession
    from ..model.model import Model
    from ..ort.session import InferenceSession
    from .workload import parse_shapes

    options, given = flags.options(), parse_shapes(shapes, may_be_open=True)
    sizes = assignments(examples, "--example", "DIMENSION=SIZE")
    settings: dict[str, Any] = {"target": target, "shapes": given, "outputs": fetch}
    settings["examples"] = {name: int(n) if n.isdecimal() else n for name, n in sizes.items()}
    if training.loss is None:
        training.require_unused(options)
        if checkpoint:
            raise InputError("--checkpoint needs --loss")
        session = InferenceSession(model, options=options)
    else:
        session = TrainingSession(
            loaded := Model(model), options=options, **training.arguments(loaded)
        )
        if checkpoint:
            require_unread(f"{output}.weights", [checkpoint])
            session.load_checkpoint(checkpoint)
    for path in session.export(output, shared=shared, **settings):
        say(f"{path}: {path.stat().st_size:,} bytes")
