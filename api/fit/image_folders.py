"""Image files in a folder for each class, which are decoded a batch at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...support.arguments import require_count
from ...support.dtypes import FLOAT32, FLOATS
from ...support.errors import InputError, UnsupportedError
from ...support.files import FilePath
from ...support.signature import Port

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
)
USUAL_SIDE = 224
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ImageFormat:
    """How a picture becomes an input: it is scaled and cropped to `size`, and its pixels, from
    0 to 1, have `mean` taken off and are divided by `std`."""

    size: int | None = None
    """For the axes that the model leaves open."""
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    """By default ImageNet's for colour, and none for grey."""


def _visible(folder: Path, pattern: str) -> list[Path]:
    is_hidden = lambda path: any(x.startswith((".", "__")) for x in path.relative_to(folder).parts)
    return sorted(path for path in folder.glob(pattern) if not is_hidden(path))


class ImageFolder:
    def __init__(self, path: FilePath) -> None:
        self.path, self.files, self.labels = os.fspath(path), list[Path](), list[str]()
        for folder in _visible(Path(path), "*/"):
            files = [x for x in _visible(folder, "**/*") if x.suffix.lower() in SUFFIXES]
            self.files += files
            self.labels += [folder.name] * len(files)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError(
            f"reading {path} needs the extra: pip install 'benday[images]'"
        ) from None
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


class Images:
    """The column of one input."""

    def __init__(self, files: Sequence[Path], port: Port, format: ImageFormat) -> None:
        shape = port.shape or []
        self._is_planar = len(shape) == 4 and shape[1] in (1, 3)
        if not (self._is_planar or (len(shape) == 4 and shape[3] in (1, 3))):
            raise InputError(f'input "{port.name}" is {port}, and so takes no images')
        channels, *sides = shape[1:] if self._is_planar else (shape[3], *shape[1:3])
        free = USUAL_SIDE if format.size is None else require_count("the images' size", format.size)
        height, width = (n if isinstance(n, int) else free for n in sides)
        if format.size not in (None, height, width):
            raise InputError(f'input "{port.name}" is {port}, so the size cannot be {format.size}')
        usual = (IMAGENET_MEAN, IMAGENET_STD) if channels == 3 else ((0,), (1,))
        given = zip((format.mean, format.std), usual, strict=True)
        self._mean, self._std = (np.array(y if x is None else x, FLOAT32).ravel() for x, y in given)
        if {self._mean.size, self._std.size} - {1, channels} or not (self._std > 0).all():
            raise InputError(
                f"mean and std need 1 or {channels} numbers, and std above 0: {format}"
            )
        self._files, self._size = files, (width, height)
        self._mode = "L" if channels == 1 else "RGB"
        self._is_scaled, self.shape = port.dtype in FLOATS, (len(files), 0)
        for file in files:
            with _opened(file):  # This reads only the header.
                pass

    def __getitem__(self, which: slice | np.ndarray) -> np.ndarray:
        numbers = range(len(self._files))[which] if isinstance(which, slice) else which
        x = np.stack([self._pixels(self._files[number]) for number in numbers])
        x = (x.astype(FLOAT32) / 255 - self._mean) / self._std if self._is_scaled else x
        return x.transpose(0, 3, 1, 2) if self._is_planar else x

    def _pixels(self, file: Path) -> np.ndarray:
        with _opened(file) as image:
            from PIL import Image, ImageOps

            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # Converting would clip 16 bits, and not scale them.
                image = image.point(lambda value: value / 257)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            fitted = ImageOps.fit(image.convert(self._mode), self._size, Image.Resampling.BILINEAR)
            return np.atleast_3d(np.asarray(fitted))
