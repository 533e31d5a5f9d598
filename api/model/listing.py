"""What a `Model` shows of its nodes and weights."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from ...frontend.editing import Editor
from ...frontend.files import protos
from ...support.errors import InputError, unknown_name


class UnknownWeight(InputError, KeyError):
    __str__ = InputError.__str__


class Node(NamedTuple):
    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    @staticmethod
    def of(node: onnx.NodeProto) -> "Node":
        own = protos.copied(node).attribute
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in own}
        return Node(node.name, node.op_type, tuple(node.input), tuple(node.output), attributes)


class Initializers(Mapping[str, np.ndarray]):
    """Each is read when it is asked for, and is read-only."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor

    def __getitem__(self, name: str) -> np.ndarray:
        contents = self._editor.contents
        if name not in self:
            raise UnknownWeight(unknown_name("weight", name, self))
        array = contents.read(name).view()
        array.flags.writeable = False
        return array

    def __contains__(self, name: object) -> bool:
        contents = self._editor.contents
        return name in contents.initializers and name not in contents.constants

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._editor.contents.initializers)

    def __len__(self) -> int:
        return sum(1 for _ in self)
