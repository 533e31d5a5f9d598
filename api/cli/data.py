"""The data that `train` and `evaluate` are given, and what it says about the model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from ...support.errors import InputError, quoted
from .common import LossFlags

if TYPE_CHECKING:
    from ..fit.training_session import TrainingSession
    from ..model.model import Model

FlagsT = TypeVar("FlagsT", bound=LossFlags)
HELP = (
    "A CSV file, a folder of images for each class, an .npz file, a folder of .npy files, or "
    "NAME=FILE.npy. Arrays may be repeated."
)
_USUAL_LABELS = "labels", "label", "target", "class"
_MOST_CLASSES = 1 << 20


@dataclass
class EncodingFlags:
    """A trained model remembers these."""

    features: Annotated[
        str | None, Option(metavar="A,B", help="The columns of a CSV file that the model reads.")
    ] = None
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Their names, in order. Default: sorted.")
    ] = None
    image_size: Annotated[
        int | None, Option(help="Where the model leaves it open. Default: 224.")
    ] = None
    image_mean: Annotated[
        str | None, Option(metavar="R,G,B", help="Of pixels from 0 to 1. Default: ImageNet's.")
    ] = None
    image_std: Annotated[str | None, Option(metavar="R,G,B", help="Default: ImageNet's.")] = None

    def apply(self, session: "TrainingSession") -> None:
        if self.features is not None:
            session.features = listed(self.features)
        if self.classes is not None:
            session.classes = listed(self.classes)
        images: dict[str, Any] = {} if self.image_size is None else {"size": self.image_size}
        for name, text in ("mean", self.image_mean), ("std", self.image_std):
            try:
                images |= {} if text is None else {name: list(map(float, listed(text)))}
            except ValueError:
                raise InputError(f'--image-{name} takes numbers, not "{text}"') from None
        if images:
            session.images = replace(session.images, **images)


def listed(text: str) -> list[str]:
    """A name that has a comma goes in double quotes."""
    import csv

    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def read(texts: list[str], model: "Model") -> Any:
    from ..fit.data_files import read_data
    from .sources import parse_source, read_sources

    name, path = parse_source(texts[0], model)
    return read_data(path) if name is None and len(texts) == 1 else read_sources(texts, model)


def completed(loss: FlagsT, data: Any, model: "Model", flags: EncodingFlags) -> FlagsT:
    """With the name of the labels, and the loss if the data or the model has classes."""
    from ...frontend.files.protos import metadata
    from ...frontend.notes import CLASSES
    from ..fit.image_folders import ImageFolder
    from ..training.losses import BY_NAME

    has_classes = isinstance(data, ImageFolder) or CLASSES in metadata(model.network().proto)
    if loss.loss is None and has_classes:
        loss = replace(loss, loss="cross-entropy")
    if loss.labels is None and loss.loss in BY_NAME:
        loss = replace(loss, labels=_label_name(data, model, flags))
    return loss


def _label_name(data: Any, model: "Model", flags: EncodingFlags) -> str | None:
    """The one array or column that the model does not read, or else one with a usual name."""
    from ...frontend.files.protos import metadata
    from ..fit.csv_files import CsvTable
    from ..fit.encoding import Encoding, spelling
    from ..fit.tables import find_column

    if not isinstance(data, CsvTable):
        unknown = [name for name in data if name not in model] if isinstance(data, dict) else []
        return unknown[0] if len(unknown) == 1 else None
    remembered = Encoding.of(metadata(model.network().proto)).features or ()
    features = remembered if flags.features is None else listed(flags.features)
    used = {"", *map(spelling, [*features, *model.inputs])}
    unknown = [name for name in data.columns if spelling(name) not in used]
    usual = [x for name in _USUAL_LABELS if (x := find_column(data, name)) in unknown]
    if len(found := usual or unknown) != 1:
        raise InputError(
            f"--labels must say which column of {data.path} has the labels: {quoted(data.columns)}"
        )
    return found[0]


def head_size(data: Any, labels: str, loss: str | None, flags: EncodingFlags) -> int:
    """How many outputs a model needs for these labels."""
    import numpy as np

    from ..fit.csv_files import CsvTable
    from ..fit.encoding import classes_in
    from ..fit.image_folders import ImageFolder
    from ..fit.tables import find_column

    if isinstance(data, ImageFolder):
        values = np.array(data.labels, object)
    elif isinstance(data, CsvTable) and (heading := find_column(data, labels)) is not None:
        values = column.texts() if (column := data[heading]).is_text else column.numbers()
    elif isinstance(data, dict) and labels in data and len(data[labels]):
        values = data[labels]
    else:
        raise InputError(f'--new-head needs labels, and the data has no "{labels}"')
    is_soft = values.shape[1:] not in ((), (1,)) and values.dtype.kind == "f"
    if loss != "cross-entropy" or is_soft:
        return values.shape[-1] if values.ndim > 1 else 1
    if flags.classes is not None:
        return len(listed(flags.classes))
    if values.dtype.kind in "OU":
        return len(classes_in(values.ravel().tolist(), f'"{labels}"'))
    if not (highest := values.max()) < _MOST_CLASSES:
        raise InputError(
            f'"{labels}" has {highest}, but a new head has at most {_MOST_CLASSES:,} classes'
        )
    return int(highest) + 1
