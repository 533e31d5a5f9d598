"""Where a session's programs come from: a `.popef` file, the engine cache or the compiler."""

import hashlib
import json
import os
from pathlib import Path

from benday.api.extend.models import node_name
from benday.api.extend.programs import Executable, Folder, compile, decode, encode, key_of, recall
from benday.api.extend.tensors import infos_of

from ..errors import popart_exception
from ..files import popef
from ..logs import getLogger
from ..lowering.nodes import all_nodes
from ..lowering.translation import MAIN, Translation
from .stepio import Arrays

_log = getLogger("session")


class Programs:
    def __init__(self, translation: Translation) -> None:
        self._translation = translation
        self.executables: dict[str, Executable] = {}
        """By handle."""
        self.are_from_file = False

    def obtain(self) -> dict[str, Executable]:
        specs, folder = self._translation.specs, self._cache_folder()
        if folder and not self.executables:
            found = {handle: recall(key_of(spec), folder) for handle, spec in specs.items()}
            if all(found.values()):
                self._adopt(found, folder.path)
        if not self.executables:
            _log.info("Starting compilation")
            begun = {MAIN: self._translation.compilation}
            self.executables = {
                handle: compile(spec, cached=bool(folder), folder=folder, begun=begun.get(handle))
                for handle, spec in specs.items()
            }
        return self.executables

    def _cache_folder(self) -> Folder | None:
        config = self._translation.config
        own = config.options.enableEngineCaching and config.options.cachePath
        path = config.is_hardware and (own or os.environ.get("POPART_CACHE_DIR"))
        return Folder(os.path.expanduser(path), ".popef") if path else None

    def _adopt(self, executables: dict[str, Executable], source: str | Path) -> None:
        _log.info(f"Loading serialized PopART executable from {source}")
        self.executables, self.are_from_file = executables, True

    def save(self, path: Path, variables: Arrays, *, with_programs: bool) -> None:
        code = self._translation.code_key() if with_programs else None
        programs = encode(self.executables) if code else b""
        popef.save(path, popef.Popef(variables, self._model_hash(), code, programs))

    def load(self, path: Path, variables: Arrays) -> Arrays:
        """The file's values for the variables. Its programs are used if they are still valid."""
        file = popef.load(path)
        is_same = file.model == self._model_hash() if file.model else self._has_all(file.names)
        # No inference changes a constant weight, so a file need not have it.
        config = self._translation.config
        given = variables | file.variables if config.has_constant_weights else file.variables
        if not is_same or (file.variables and infos_of(given) != infos_of(variables)):
            raise popart_exception(
                f"{path} was compiled for another model, other anchors or another optimizer"
            )
        if file.code and file.code == self._translation.code_key():
            self._adopt(decode(file.programs), path)
        elif file.programs or file.names:
            _log.warn(
                f"The programs in {path} were made for other options, another processor or "
                "another version of Benday, so they will be compiled again"
            )
        return file.variables

    def _model_hash(self) -> str:
        """Files hold this, so it must never change."""
        model, config = self._translation.model, self._translation.config
        inputs = sorted([name, x.dtype.name, x.shape] for name, x in model.inputs.items())
        parts = [model.network.structure, inputs, config.flow.anchors(), config.loss]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _has_all(self, names: frozenset[str]) -> bool:
        """Whether this session has the tensors and nodes that a file of format 1 mentions."""
        translation = self._translation
        nodes = tuple(map(node_name, all_nodes(translation.model.network.nodes)))
        unknown = names - {"", *nodes, *translation.table.infos}
        # The others are derived tensors, and nodes of functions, which are named after their call.
        return all("___" in name or name.startswith(nodes) for name in unknown)
