"""`benday run`."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ...support.errors import InputError
from .common import ModelPath, RunFlags, Shapes, note, require_unread, say

if TYPE_CHECKING:
    import numpy as np

    from ..session.feeds import Feeds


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
        str | None, Option("--output", "-o", metavar="OUT.npz", help="Or OUT.npy, for one result.")
    ] = None,
) -> None:
    """Run a model once, and show its outputs."""
    from ...support.files import check_destination
    from ..fit.array_files import array_files, read_array, read_arrays, write_array, write_arrays
    from ..session.runner import Runner
    from .sources import parse_source

    if shapes and not random:
        raise InputError("--shape needs --random: files have shapes of their own")
    if output is not None:
        check_destination(output)
    runner = Runner.for_inference(model, flags.options())
    if not (inputs or input or random) and runner.feeds.required:
        raise InputError("give --inputs FILE.npz, --input NAME=FILE.npy or --random")
    files: dict[str, str] = {}
    for text in input or ():
        name, path = parse_source(text, runner.feeds.ports)
        if name is None:
            raise InputError(f'--input takes NAME=FILE.npy, not "{text}"')
        files[name] = path
    names = fetch or list(runner.outputs)
    is_npy = output is not None and output.lower().endswith(".npy")
    if is_npy and (count := len(set(names))) != 1:
        raise InputError(
            f"{output} can hold one array, but there are {count} results: "
            "write an .npz file, or choose one with --fetch"
        )
    if output is not None:
        read = *runner.base.model.paths, *files.values(), *(array_files(inputs) if inputs else ())
        require_unread(output, read)
    feed = {name: read_array(path) for name, path in files.items()}
    if inputs:
        feed = _inputs_among(read_arrays(inputs), inputs, runner.feeds, feed) | feed
    if random:
        from .workload import input_types, parse_shapes, random_feed

        given = parse_shapes(shapes) | {name: x.shape for name, x in feed.items()}
        feed = random_feed(input_types(runner, given), flags.seed) | feed
    results = dict(_as_arrays(zip(names, runner.run(names, feed), strict=True)))
    if output is not None and is_npy:
        if names[0] not in results:
            raise InputError(f'{output} can hold one array, which "{names[0]}" is not')
        write_array(output, results[names[0]])
    elif output is not None:
        write_arrays(output, results)
    for name, array in results.items():
        say(f"{name}: {array.dtype.name}{list(array.shape)}")
        if output is None:
            say(_excerpt(array))


def _inputs_among(
    arrays: "dict[str, np.ndarray]", path: str, feeds: "Feeds", given: Collection[str]
) -> "dict[str, np.ndarray]":
    """The arrays of a file that are inputs. Others, such as labels, are left out."""
    from ...support.errors import quoted, unknown_name

    found = {name: x for name, x in arrays.items() if name in feeds.ports}
    extra = [name for name in arrays if name not in found]
    lacking = [name for name in feeds.ports if name not in found and name not in given]
    needed = [name for name in feeds.required if name in lacking]
    # Nobody named the array of np.save, or the first of np.savez(path, x, labels).
    if extra and not found and (extra[0] == "arr_0" or path.endswith(".npy")):
        if len(needed) != 1:
            raise InputError(
                f"{path} does not say which input is which: give each with --input NAME=FILE.npy, "
                f"or save them with np.savez under the names {quoted(feeds.required)}"
            )
        found[needed[0]] = arrays[extra.pop(0)]
        lacking.remove(needed[0])
    for name in extra:
        # A misspelt input must not give way to its default, or to random numbers.
        if not found or difflib.get_close_matches(name.lower(), [x.lower() for x in lacking]):
            raise InputError(f"{path}: {unknown_name('input', name, feeds.ports)}")
    if extra:
        note(f"{path}: ignoring {quoted(extra)}, which the model has no input for")
    return found


def _as_arrays(results: Iterable[tuple[str, Any]]) -> "Iterator[tuple[str, np.ndarray]]":
    """In the types that NumPy's files hold. Maps become a table with a column for each key."""
    import numpy as np

    from ...support.dtypes import FLOAT32, NARROW, STRING
    from ...support.signature import element_name

    for name, value in results:
        match value:
            case [dict() as first, *_]:
                columns = [(str(key), FLOAT32) for key in first]
                yield name, np.array([tuple(row.values()) for row in value], columns)
            case list():
                yield from ((element_name(name, number), x) for number, x in enumerate(value))
            case np.ndarray() if value.dtype in (*NARROW, STRING):
                yield name, value.astype(FLOAT32 if value.dtype in NARROW else str)
            case np.ndarray():
                yield name, value


def _excerpt(array: "np.ndarray") -> str:
    import numpy as np

    return np.array2string(array, threshold=100, edgeitems=3, max_line_width=100)
