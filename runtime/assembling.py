"""Turns a program's anchors into the outputs that are not plain tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..support.dtypes import STRING
from ..support.executable import Assembly


def assemble(results: dict[str, Any], assemblies: Iterable[Assembly]) -> None:
    for assembly in assemblies:
        results[assembly.output] = _assembled(assembly, *map(results.pop, assembly.anchors))


def _assembled(assembly: Assembly, *arrays: np.ndarray) -> object:
    match assembly.kind:
        case "codes":
            return arrays[0].view(np.dtype(assembly.dtype))
        case "strings":
            return np.array(assembly.labels, STRING)[arrays[0].ravel()].reshape(arrays[0].shape)
        case "maps":
            return [dict(zip(assembly.labels, row, strict=True)) for row in arrays[0].tolist()]
        case "sequence":
            return [stack[i, ...] for stack in arrays for i in range(len(stack))]
        case "absent":
            return None
