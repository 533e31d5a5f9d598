"""`benday run`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...support.errors import InputError
from .common import ModelPath, RunFlags, Shapes, assignments, say

if TYPE_CHECKING:
    import numpy as np


def run(
    model: ModelPath,
    flags: RunFlags,
    inputs: Annotated[
        str | None, Option(metavar="FILE.npz", help="The inputs, under their names.")
    ] = None,
    input: Annotated[
        list[str] | None, Option(metavar="NAME=FILE.npy", help="One input. May be repeated.")
    ] = None,
    random: Annotated[bool, Option("--random", help="Make up the inputs not given.")] = False,
    shapes: Shapes = None,
    fetch: Annotated[
        list[str] | None, Option(metavar="NAME", help="Any tensor, in place of the outputs.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="OUT.npz", help="Write the results here.")
    ] = None,
) -> None:
    """Run a model once, and show its outputs."""
    from ...support.files import check_destination
    from ..arrays import read_array, read_arrays, write_arrays
    from ..inference import InferenceSession

    if shapes and not random:
        raise InputError("--shape needs --random: files have shapes of their own")
    if output is not None:
        check_destination(output)
    session = InferenceSession(model, options=flags.options())
    if not (inputs or input or random) and session.get_inputs():
        raise InputError("give --inputs FILE.npz, --input NAME=FILE.npy or --random")
    feed = read_arrays(inputs) if inputs else {}
    for name, path in assignments(input, "--input", "NAME=FILE.npy").items():
        feed[name] = read_array(path)
    if random:
        from .workload import input_types, parse_shapes, random_feed

        given = parse_shapes(shapes) | {name: x.shape for name, x in feed.items()}
        feed = random_feed(input_types(session, given), flags.seed) | feed
    names = fetch or [port.name for port in session.get_outputs()]
    results = dict(zip(names, session.run(names, feed), strict=True))
    if output is not None:
        write_arrays(output, results)
    for name, array in results.items():
        say(f"{name}: {array.dtype.name}{list(array.shape)}")
        if output is None:
            say(_excerpt(array))


def _excerpt(array: "np.ndarray") -> str:
    import numpy as np

    return np.array2string(array, threshold=100, edgeitems=3, max_line_width=100)
