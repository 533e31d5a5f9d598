"""What a path holds: arrays, a table or images."""

import os
from pathlib import Path

import numpy as np

from ...support.errors import InputError
from ...support.files import FilePath
from . import csv_files
from .array_files import array_files, read_arrays
from .csv_files import CsvTable
from .image_folders import ImageFolder


def read_data(path: FilePath) -> dict[str, np.ndarray] | CsvTable | ImageFolder:
    if not os.path.isdir(path):
        suffix = Path(path).suffix.lower()
        if suffix in (".xls", ".xlsx", ".ods"):
            raise InputError(f'{path} is a workbook: save the sheet as "CSV UTF-8"')
        return CsvTable(path) if suffix in csv_files.SUFFIXES else read_arrays(path)
    if array_files(path):
        return read_arrays(path)
    if not (images := ImageFolder(path)).files:
        raise InputError(
            f"the folder {path} has no .npy files, and no folders of images, one for each class"
        )
    return images
