"""Stand-ins for the modules that only `popxl` needs. They import, and any use of them fails."""

import sys
from types import ModuleType
from typing import NoReturn

from .errors import popart_exception


class OutOfScope(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__ = []
        sys.modules[name] = self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise popart_exception(
            f"{self.__name__}.{name} is part of popxl's API, which Benday does not provide. "
            "Build the model with popart.Builder, or load it from an ONNX file"
        )


ir = OutOfScope("popart.ir")
_internal = OutOfScope("popart._internal")
vars(_internal)["ir"] = OutOfScope("popart._internal.ir")
