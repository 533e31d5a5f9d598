"""Links object code into the process with LLVM's ORC."""

import os
from collections.abc import Iterable

import llvmlite.binding as llvm

# A fork while another thread is in LLVM, if only to unload code, would leave it locked for ever.
_llvm_lock = llvm.ffi.lib._lock
_unlock = lambda: _llvm_lock.__exit__(None, None, None)
os.register_at_fork(before=_llvm_lock.__enter__, after_in_parent=_unlock, after_in_child=_unlock)


class Library:
    """Loaded code, which is unmapped when this is dropped."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A shared JIT would keep 10 KB of each library for ever. The tracker keeps this one alive.
        self._tracker = builder.link(llvm.create_lljit_compiler(use_jit_link=True), "benday")

    def __getitem__(self, symbol: str) -> int:
        return self._tracker[symbol]
