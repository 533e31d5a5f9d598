"""Names and source locations that a program attaches to what it builds."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import popart_exception
from ..files.writing import write_file

_ids = itertools.count(1)


@dataclass(frozen=True)
class SourceLocation:
    functionName: str = ""
    fileName: str = ""
    lineNumber: int = 0


class DebugContext:
    def __init__(self, name: str | DebugInfo = "", *details: str | SourceLocation) -> None:
        """A `DebugInfo` may come first, as the parent of the name that follows it."""
        parts = [name.name if isinstance(name, DebugInfo) else name, *details]
        self.name = "/".join(part for part in parts if part and isinstance(part, str))


Named = str | DebugContext


def name_of(context: Named) -> str:
    return context if isinstance(context, str) else context.name


class DebugInfo:
    """A numbered record, which is kept if `initializePoplarDebugInfo` has named a file."""

    def __init__(self, debugContext: Named, layer: str) -> None:
        self.name = name_of(debugContext)
        self._record: dict[str, Any] = {"id": next(_ids), "name": self.name, "layer": layer}
        for records in _open_files.values():
            records.append(self._record)

    def getId(self) -> int:
        return self._record["id"]

    def setValue(self, name: str, value: Any) -> None:
        self._record[name] = value


_open_files: dict[Path, list[dict[str, Any]]] = {}


def initializePoplarDebugInfo(filename: str, format: str = "json") -> None:
    """Keep records until `closePoplarDebugInfo`, which writes them as JSON in either format."""
    if format not in ("json", "cbor"):
        raise popart_exception(f"Unknown debug info format '{format}'")
    closePoplarDebugInfo()
    _open_files[Path(filename).absolute()] = []


def closePoplarDebugInfo() -> None:
    while _open_files:
        path, records = _open_files.popitem()
        write_file(path, json.dumps({"contexts": records}, default=str).encode())
