"""Links object code into the process with LLVM's ORC."""

import itertools
from collections.abc import Iterable
from functools import cache

import llvmlite.binding as llvm

_numbers = itertools.count()


@cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """Loaded code, which is unmapped when this is dropped."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._tracker = builder.link(_jit(), f"benday{next(_numbers)}")

    def __getitem__(self, symbol: str) -> int:
        return self._tracker[symbol]
