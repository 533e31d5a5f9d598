"""Compiled programs and variables in files, for export and for the engine cache.

A file is a line that names the format, a checksum, and then plain values: it holds no pickle.
"""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import benday
from benday.frontend import protos
from benday.runtime.encoding import decode, encode
from benday.support.executable import Executable
from benday.support.target import Target

from ..config.optimizers import Optimizer, OptimizerValue
from ..errors import popart_exception
from ..lowering.translation import Translation
from .writing import make_folder_for, writing

FORMAT = b"Benday executable, format 1\n"
_CHECKSUM_BYTES = 32
_NOT_COMPILED_IN = ("cachePath", "enableEngineCaching", "logDir", "compilationProgressLogger")


class Export(NamedTuple):
    identity: str
    programs: dict[str, Executable]
    variables: dict[str, np.ndarray]


def _plain(x: object) -> object:
    """A value whose `repr` is alike in every process, without what may change at run time."""
    if isinstance(x, OptimizerValue):
        return x.val() if x.isConst() else None
    if isinstance(x, Optimizer):
        return x.FAMILY, _plain(vars(x))
    if isinstance(x, Mapping):
        return sorted((key, _plain(value)) for key, value in x.items())
    return sorted(map(repr, x)) if isinstance(x, set) else x


def identity(translation: Translation, target: Target, tiles: int) -> str:
    """A hash of all that decides a session's programs."""
    model, config = translation.model, translation.config
    graph = protos.copied(model.network.proto.graph, "initializer")
    for body in protos.bodies(graph):
        body.name = ""
        for node in body.node:
            kept = [protos.copied(a) for a in node.attribute if a.name != "__debug_info_id"]
            protos.replace_all(node.attribute, kept)
    fields = (field.name for field in dataclasses.fields(config.options))
    settings = [
        {name: getattr(config.options, name) for name in fields if name not in _NOT_COMPILED_IN},
        {name: vars(config.flow.art(name)) for name in config.flow.anchors()},
        {name: (x.dtype.name, x.shape) for name, x in model.initial.items()},
        {name: vars(x) for name, x in model.settings.items()},
        (config.batches, config.loss, config.patterns, config.device.numIpus, model.broadcast),
        (benday.__version__, target, tiles, config.is_hardware, model.inputs, model.network.opsets),
        config.optimizer,
    ]
    digest = hashlib.sha256(graph.SerializeToString(deterministic=True))
    digest.update(repr(list(map(_plain, settings))).encode())
    for name in sorted(translation.compilation.importer.baked | model.network.constants):
        digest.update(model.initial[name].tobytes())
    return digest.hexdigest()


def cache_file(translation: Translation, identity: str) -> Path | None:
    """Where the engine cache keeps a session's programs, if the session uses it."""
    config = translation.config
    own = config.options.enableEngineCaching and config.options.cachePath
    if not config.is_hardware or not (folder := own or os.environ.get("POPART_CACHE_DIR")):
        return None
    digest = hashlib.sha256(identity.encode())
    for _, weight in sorted(translation.model.initial.items()):
        digest.update(weight.tobytes())
    return Path(folder).expanduser() / f"{int.from_bytes(digest.digest()[:8])}.popef"


def file_for(path: str | os.PathLike, default_name: str) -> Path:
    file = Path(path).expanduser()
    return file / default_name if file.is_dir() or os.fspath(path).endswith(os.sep) else file


def serialise(export: Export) -> list[bytes]:
    arrays = {name: (x.dtype, x.shape, x.tobytes()) for name, x in export.variables.items()}
    content = encode((export.identity, export.programs, arrays))
    return [FORMAT, hashlib.sha256(content).digest(), content]


def save(path: Path, export: Export) -> None:
    make_folder_for(path)
    with writing(path) as file:
        file.writelines(serialise(export))


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise popart_exception(f"Could not open file {path}: {error.strerror}") from None


def parse(data: bytes, path: Path, identity: str) -> Export:
    start = len(FORMAT) + _CHECKSUM_BYTES
    if data[:start] != FORMAT + hashlib.sha256(data[start:]).digest():
        raise popart_exception(f"{path} is damaged, or is not an executable in Benday's format")
    try:
        found, programs, arrays = decode(data[start:])
    except (LookupError, TypeError, ValueError):
        found, programs, arrays = None, {}, {}
    if found != identity:
        raise popart_exception(
            f"{path} was compiled for another model, other options, another processor "
            "or by another version of Benday"
        )
    variables = {
        name: np.frombuffer(raw, dtype).reshape(shape)
        for name, (dtype, shape, raw) in arrays.items()
    }
    return Export(identity, programs, variables)
