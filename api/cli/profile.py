"""`benday profile`."""

from typing import Annotated

from typer import Option

from .common import ModelPath, Shapes, StepFlags, TrainingFlags, require_unread, say


def profile(
    model: ModelPath,
    training: TrainingFlags,
    flags: StepFlags,
    shapes: Shapes = None,
    runs: Annotated[int, Option(help="Take the median of this many.")] = 9,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a report with charts and every kernel.")
    ] = None,
    trace: Annotated[
        str | None, Option(metavar="FILE.json", help="Write a Chrome trace, for Perfetto.")
    ] = None,
) -> None:
    """Time each kernel of a run on random inputs or, with --loss, of a training step."""
    from ...support.files import check_destination
    from ..profile.profiler import profile
    from .workload import random_feed, workload

    work = workload(model, shapes, training, flags)
    for path in filter(None, (html, trace)):
        check_destination(path)
        require_unread(path, [model, *work.spec.model.paths])
    feed = random_feed(work.inputs, flags.seed)
    found = profile(work.runner.engine, work.spec, feed, runs, work.scalars)
    if html:
        found.save_html(html)
    if trace:
        found.save_trace(trace)
    say(str(found))
