"""Which files a model may name as its external data."""

import os
import re
from pathlib import Path

from .errors import ModelError


def find_side_file(model: str, location: str) -> str:
    """The path of a side file, from that of the model and the location that it records."""
    # If the model is a link, its side files may be beside the link or beside its target.
    folders = [os.path.dirname(model), os.path.dirname(os.path.realpath(model))]
    paths = [os.path.join(folder, location) for folder in folders]
    path = next(filter(os.path.lexists, paths), paths[0])
    climbs = ".." in os.path.normpath(location).split(os.sep)
    if climbs or not any(lies_in(folder, path) for folder in folders):
        raise ModelError(f'"{location}" is outside the model\'s folder')
    return path


def entry_of(path: str) -> str:
    """The name in a folder that writing replaces. Unlike `realpath`, it may be that of a link."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def lies_in(folder: str, path: str) -> bool:
    """Whether a file is in or below a folder. Only a Hugging Face cache's links may lead out."""
    root, real = (Path(os.path.realpath(x)) for x in (folder, path))
    link = Path(entry_of(path)).parent
    return real.is_relative_to(root) or (link.is_relative_to(root) and _is_blob(root, real))


def _is_blob(folder: Path, file: Path) -> bool:
    """CACHE/REPOSITORY/snapshots/ links into the repository's blobs, and those into the cache's."""
    return any(
        file.parent == repository / "blobs"
        or re.fullmatch(r"blobs/(..)/\1[0-9a-f]{62}", os.path.relpath(file, repository.parent))
        for repository in (x.parent for x in folder.parents if x.name == "snapshots")
    )
