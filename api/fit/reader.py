"""Turns the forms in which people hold their rows into a column for each of a model's inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...frontend.inference import infer_ports
from ...support.errors import InputError, quoted
from ..session.decoders import MASK, TOKENS
from ..training.function_loss import FunctionLoss
from ..training.losses import CLASSIFYING, BinaryCrossEntropy, CrossEntropy, Loss
from ..training.trainer import Trainer
from .columns import Column, Ragged, column, names_in
from .csv_files import CsvColumn
from .encoding import Encoding, classes_in, spelling
from .image_folders import ImageFolder, ImageFormat, Images
from .tables import features, inputs_in


def _are_integers(labels: Any) -> bool:
    """One for each row."""
    is_listed = isinstance(labels, list | tuple) and not all(np.size(x) == 1 for x in labels)
    return not is_listed and (x := np.asarray(labels)).dtype.kind in "iu" and x.size == len(x)


class Reader:
    def __init__(self, trainer: Trainer, encoding: Encoding, reads: set[str] | None = None) -> None:
        """`reads` are the tensors that are needed, if they are not those of the loss."""
        self._trainer, self.encoding = trainer, encoding
        self._ports, loss = trainer.runner.feeds.ports, trainer.loss
        self.labels = loss.labels if isinstance(loss, Loss) else None
        self._reads = trainer.reads if reads is None else reads
        self._inputs = [x for x in trainer.runner.feeds.required if x not in trainer.implied]
        self._needed = [name for name in self._inputs if name in self._reads]
        self.ignored: list[str] = []
        """The arrays that neither the model nor the loss reads."""

    def named(self, table: Any) -> Any:
        """The members of a tuple are the inputs in order, with the labels last."""
        if isinstance(table, ImageFolder):
            return self._images(table)
        if hasattr(table, "columns"):
            needed = [x for x in self._needed if x != MASK or TOKENS not in self._needed]
            inputs, self.ignored = inputs_in(table, self._ports, needed, self.encoding)
            return inputs
        if not isinstance(table, tuple | list):
            return table
        if len(table) == 2 and isinstance(table[0], Mapping) and self.labels:
            return {**table[0], self.labels: table[1]}
        required = self._trainer.runner.feeds.required
        unmasked = [name for name in self._needed if name != MASK]
        for names in required, self._inputs, self._needed, unmasked:
            if len(names) == len(table):
                return dict(zip(names, table, strict=True))
        raise InputError(
            f"the data has {len(table)} arrays, but the inputs are {quoted(self._needed)}"
        )

    def _images(self, folder: ImageFolder) -> dict[str, Any]:
        if len(inputs := [name for name in self._needed if name != self.labels]) != 1:
            raise InputError(f"{folder.path} has images, but the inputs are {quoted(inputs)}")
        format = self.encoding.images or ImageFormat()
        table = {inputs[0]: Images(folder.files, self._ports[inputs[0]], format)}
        return table | {name: folder.labels for name in self._needed if name == self.labels}

    def columns(self, table: Mapping[str, Any], *, learns: bool = False) -> dict[str, Column]:
        """If it `learns`, the table has every class. Arrays stay as they are, perhaps on disk."""
        self.ignored += [str(x) for x in table if x not in self._ports and x not in self.ignored]
        is_unused = lambda name: name == self.labels and name not in self._reads
        given = (name for name in table if name in self._ports and not is_unused(name))
        columns = {name: self._column(name, table[name], learns) for name in given}
        tokens = next((x for x in columns.values() if isinstance(x, Ragged)), None)
        if tokens and MASK in self._ports:
            columns.setdefault(MASK, tokens.mask())
        self._trainer.runner.feeds.require(
            [*columns, *self.ignored, *self._trainer.implied], self._reads
        )
        return columns

    def batch(self, given: Any) -> Any:
        """One that the user has made. Only what needs it is converted."""
        table = self.named(given)
        is_plain = lambda x: not isinstance(x, list | tuple) and names_in(x) is None
        is_ready = table is given and not self.encoding.has_numbers_as_names
        if not isinstance(table, Mapping) or (is_ready and all(map(is_plain, table.values()))):
            return table
        return {name: x[:] if x.shape else x for name, x in self.columns(table).items()}

    def _column(self, name: str, value: Any, learns: bool) -> Column:
        loss, port = self._trainer.loss, self._ports[name]
        if isinstance(value, Images):
            return value
        if hasattr(value, "columns") and len(port.shape or ()) == 2 and name != self.labels:
            value, _ = features(value, list(value.columns), port, self.encoding)
        if name == self.labels and isinstance(loss, CLASSIFYING | FunctionLoss):
            value = self._class_numbers(value, learns)
        if isinstance(value, CsvColumn):
            value = value.numbers()
        is_new = name == self.labels and name not in self._trainer.runner.network.inputs
        fill = loss.ignore_index if is_new and isinstance(loss, CrossEntropy) else 0
        return column(value, port, fill, are_tokens=name == TOKENS)

    def _class_numbers(self, labels: Any, learns: bool) -> Any:
        """Labels that are not names come back as they are."""
        place = lambda row: f'row {row} of "{self.labels}"'
        if isinstance(labels, CsvColumn):
            known = {spelling(x) for x in self.encoding.classes or ()}
            if not (labels.is_text or known.intersection(map(spelling, labels.cells))):
                return labels
            place, labels = labels.place, labels.texts()
        elif self.encoding.has_numbers_as_names and _are_integers(labels):
            labels = np.asarray(labels).astype(str).astype(object)
        if (rows := names_in(labels)) is None:
            return labels
        if learns and self.encoding.classes is None:
            self.learn([name for row in rows for name in np.ravel(row)])
        if isinstance(rows, np.ndarray):
            return self.encoding.class_numbers(rows, place)
        numbers = self.encoding.class_numbers
        return [numbers(row, lambda _, i=i: place(i)) for i, row in enumerate(rows)]

    def remarks_on(self, columns: Mapping[str, Column]) -> list[str]:
        """A head that was made for another task trains without an error, but badly."""
        labels = columns.get(self.labels or "")
        if not (isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu"):
            return []
        if not isinstance(self._trainer.loss, CrossEntropy) or not self.outputs:
            return []
        if (highest := int(labels.max())) >= self.outputs // 2 or len(labels) < 4 * (highest + 1):
            return []
        return [
            f"the labels go up to {highest}, but the model tells {self.outputs} classes apart: "
            "--new-head or Model.replace_head gives it a head that fits"
        ]

    def learn(self, names: Sequence[Any]) -> None:
        classes = classes_in(names, f'"{self.labels}"')
        self.require_outputs(classes)
        self.encoding.classes = classes

    @cached_property
    def outputs(self) -> int | None:
        """How many classes the model tells apart, if that is known."""
        loss, network = self._trainer.loss, self._trainer.runner.network
        if isinstance(loss, BinaryCrossEntropy):
            return 2
        if not isinstance(loss, CrossEntropy):
            return None
        port = infer_ports(network.proto).get(loss.prediction)
        shape = (port and port.shape) or []
        size = shape[loss.axis] if -len(shape) <= loss.axis < len(shape) else None
        return size if isinstance(size, int) else None

    def require_outputs(self, classes: Sequence[str]) -> None:
        if self.outputs not in (None, len(classes)):
            raise InputError(
                f"there are {len(classes)} classes, {quoted(classes)}, but the model tells "
                f"{self.outputs} apart: give it a new head with --new-head or Model.replace_head, "
                "or list all of its classes in order"
            )
