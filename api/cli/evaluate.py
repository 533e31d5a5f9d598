"""`benday evaluate`."""

from typing import Annotated

from typer import Option

from . import data as given
from .common import LossFlags, Metrics, ModelPath, RunFlags, say
from .data import EncodingFlags


def evaluate(
    model: ModelPath,
    loss: LossFlags,
    encoding: EncodingFlags,
    flags: RunFlags,
    data: Annotated[list[str], Option(metavar="FILE", help=given.HELP)],
    metrics: Metrics = None,
    batch_size: Annotated[int | None, Option(help="Rows at a time. Default: 32.")] = None,
) -> None:
    """Print a model's loss and metrics on some data."""
    from ..fit.training_session import TrainingSession
    from ..model.model import Model

    loaded = Model(model)
    rows = given.read(data, loaded)
    loss = given.completed(loss, rows, loaded, encoding)
    session = TrainingSession(loaded, loss.make_loss(loaded), trainable=[], options=flags.options())
    encoding.apply(session)
    for name, value in session.evaluate(rows, batch_size=batch_size, metrics=metrics or ()).items():
        say(f"{name} {value:.6g}")
