"""How a model's data becomes numbers. It is learned once, and is saved with the model."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...frontend import notes
from ...support.dtypes import INT64
from ...support.errors import InputError, quoted
from .image_folders import ImageFormat


@dataclass
class Encoding:
    classes: list[str] | None = None
    features: list[str] | None = None
    """The columns of a table that make up one input."""
    images: ImageFormat | None = None

    @staticmethod
    def of(metadata: Mapping[str, str]) -> Encoding:
        def read(key: str, parse: Callable[[Any], Any]) -> Any:
            with suppress(LookupError, TypeError, ValueError):  # Other tools write these too.
                return parse(json.loads(metadata[key]))

        classes = read(notes.CLASSES, lambda x: [str(x[str(i)]) for i in range(len(x))])
        features = read(notes.FEATURES, lambda x: list(map(str, x)))
        return Encoding(classes, features, read(notes.IMAGES, lambda x: ImageFormat(**x)))

    def update(self, other: Encoding) -> None:
        vars(self).update({name: x for name, x in vars(other).items() if x is not None})

    def metadata(self) -> dict[str, str]:
        values = {
            notes.CLASSES: self.classes and dict(enumerate(self.classes)),
            notes.FEATURES: self.features,
            notes.IMAGES: self.images and asdict(self.images),
        }
        return {key: json.dumps(x, default=np.ndarray.tolist) for key, x in values.items() if x}

    @property
    def has_numbers_as_names(self) -> bool:
        """Then a label of 1 means the class that is called so, wherever the data comes from."""
        names = self.classes or ()
        return all(map(str.isdecimal, names)) and any(x != str(i) for i, x in enumerate(names))

    @contextmanager
    def on_trial(self, has_been_used: Callable[[], bool]) -> Iterator[None]:
        """Forget what is learned from data that fails before it has been trained on."""
        before = dict(vars(self))
        try:
            yield
        except Exception:
            if not has_been_used():
                vars(self).update(before)
            raise

    def class_numbers(self, names: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """Letter case counts only where it tells two classes apart."""
        if self.classes is None:
            raise InputError(
                f'{place(0)} has "{names.flat[0]}", but the classes have no names yet: fit on all '
                "the rows at once, or assign them in order to the session's classes"
            )
        spellings = Counter(map(spelling, self.classes))
        numbers = {
            spelling(x): i for i, x in enumerate(self.classes) if spellings[spelling(x)] == 1
        }
        numbers |= {name: number for number, name in enumerate(self.classes)}
        found = [numbers.get(x, numbers.get(spelling(x), -1)) for x in names.flat]
        if -1 in found:
            index = found.index(-1)
            row = int(np.unravel_index(index, names.shape)[0])
            raise InputError(
                f'{place(row)} has "{names.flat[index]}", which is none of the classes '
                f"{quoted(self.classes)}"
            )
        return np.array(found, INT64).reshape(names.shape)


def spelling(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def classes_in(names: Iterable[Any], source: str) -> list[str]:
    """In alphabetical order, or by their value if all are numbers."""
    classes, seen = sorted({str(x) for x in names if isinstance(x, str)}), dict[str, str]()
    for name in classes:
        # Single letters are often classes in both cases.
        if (other := seen.setdefault(spelling(name), name)) != name and len(name) > 1:
            raise InputError(
                f'{source} has both "{other}" and "{name}": spell them alike or, if they are two '
                "classes, list all the classes in order"
            )
    return sorted(classes, key=int if all(x.isdecimal() for x in classes) else str.casefold)


def distinct_names(names: Any, what: str) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    if not listed or not all(isinstance(x, str) for x in listed) or len({*listed}) < len(listed):
        raise InputError(f"{what} must be a list of different names, not {names!r:.80}")
    return list(map(str, listed))
