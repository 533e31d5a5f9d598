"""An executable, loaded and bound to a store."""

import ctypes
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from ..support.dtypes import INT64, UINT8, TensorInfo
from ..support.errors import InputError, ResourceError
from ..support.executable import CANCELLED, RECORD_WORDS, TRACE_RECORDS, Argument, Executable
from .loader import Library
from .machine import address, allocate_together, require_memory, return_free_memory
from .pool import Callback, Pool
from .store import Derived, Store

HostFunctions = Mapping[str, Callable[..., None]]
"""Each is called with the op's argument and then its arrays."""
_RELEASED_AT_ONCE = 4 << 20
"""Raw weights go back to the system as their packed forms fill, so the two are never both whole."""


class Program:
    def __init__(self, executable: Executable, store: Store, functions: HostFunctions) -> None:
        self.executable, self._store, self._functions = executable, store, functions
        size = executable.arena + sum(a.info.nbytes for a in executable.arguments)
        require_memory(size, _with_largest_node(executable))
        symbols = {"step", *(preparation.function for preparation in executable.preparations)}
        self._library = Library(executable.objects, symbols)
        self._entry = self._library["step"]
        self._arguments = list(enumerate(executable.arguments, 2))
        of_kind = lambda kind: [(i, a) for i, a in self._arguments if a.kind == kind]
        self._streams = [(i, a.name, a.info.nbytes) for i, a in of_kind("stream")]
        self._anchors = [(i, a.name, a.info.dtype, a.info.shape) for i, a in of_kind("anchor")]
        self._written = [a.name for _, a in of_kind("variable") if a.written]
        self._scalars = {a.name: store.writable(a.name, a.info) for _, a in of_kind("scalar")}
        self._table_type = ctypes.c_void_p * (len(self._arguments) + 2)
        self._table = self._table_type()
        self._held: dict[int, np.ndarray | Derived] = {}
        self._seen_changes = self._seen_moves = -1
        self._needs_care = bool(self._written or executable.host_calls or executable.may_be_long)
        self._call = Pool.run if executable.is_parallel else Pool.run_alone
        self._reads_derived_weights = any(p.weights for p in executable.preparations)

    def set_scalars(self, values: Mapping[str, float]) -> None:
        for name, array in self._scalars.items():
            array[...] = values[name]

    def _bind(self) -> None:
        store = self._store
        for _, argument in self._arguments:
            if argument.kind == "variable" and argument.written:
                store.writable(argument.name, argument.info)
        derived = {a.name: a.info for _, a in self._arguments if a.kind == "derived"}
        found = {name: x for name in derived if (x := store.derived.get(name))}
        missing = [name for name in derived if name not in found]
        arrays = allocate_together([derived[name] for name in missing], "the packed weights")
        found |= zip(missing, map(Derived, arrays), strict=True)
        store.derived.update(found)
        for number, argument in self._arguments:
            if (held := self._memory(argument)) is not None:
                self._held[number] = held
                self._table[number] = address(held.array if isinstance(held, Derived) else held)

    def _memory(self, argument: Argument) -> np.ndarray | Derived | None:
        match argument.kind:
            case "variable" | "scalar" if argument.in_step:
                return self._store.bind(argument.name, argument.info, written=argument.written)
            case "constant":
                return np.frombuffer(argument.data, UINT8)
            case "derived":
                return self._store.derived[argument.name]
            case _:
                return None

    def prepare(self, pool: Pool) -> None:
        """Bring addresses and derived tensors up to date with the store."""
        store = self._store
        with store.lock:
            if self._seen_moves != store.moves:
                self._bind()
            stale = [
                (preparation, derived)
                for preparation in self.executable.preparations
                if (derived := store.derived[preparation.derived]).versions
                != store.versions(preparation.weights)
            ]
            readers = Counter(name for preparation, _ in stale for name in preparation.weights)
            table = self._table_type.from_buffer_copy(self._table)
            table[0] = pool.arena(max((preparation.arena for preparation, _ in stale), default=0))
            released = 0
            for preparation, derived in stale:
                arrays = derived.array, *(store[name] for name in preparation.weights)
                for entry, array in zip(preparation.entries, arrays, strict=True):
                    table[entry] = address(array)
                pool.run(self._library[preparation.function], table)
                derived.versions = store.versions(preparation.weights)
                readers.subtract(preparation.weights)
                for name in (name for name in preparation.weights if not readers[name]):
                    released += store.release(name)
                if released >= _RELEASED_AT_ONCE or (released and derived is stale[-1][1]):
                    return_free_memory()
                    released = 0
            # Only now may other calls, or a later one after a failure here, skip this.
            self._seen_changes, self._seen_moves = store.changes, store.moves

    def run(
        self,
        pool: Pool,
        feeds: Mapping[str, np.ndarray],
        into: Mapping[str, np.ndarray] | None = None,
        trace: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Run the step on C-contiguous arrays. Anchors go to new arrays, or to those in `into`."""
        store, executable = self._store, self.executable
        if self._seen_moves != store.moves or (
            self._reads_derived_weights and self._seen_changes != store.changes
        ):
            self.prepare(pool)
        table = self._table_type.from_buffer_copy(self._table)
        table[0] = pool.arena(executable.arena)
        for number, name, size in self._streams:
            if (array := feeds[name]).nbytes != size:
                raise InputError(f'input "{name}" has {array.nbytes} bytes, and must have {size}')
            table[number] = address(array)
        results: dict[str, np.ndarray] = {}
        for number, name, dtype, shape in self._anchors:
            results[name] = array = _anchor(name, dtype, shape, into)
            table[number] = address(array)
        if trace is not None:
            table[1] = address(trace)
        if self._needs_care:
            self._run_with_care(pool, table)
        elif status := self._call(pool, self._entry, table):
            raise InputError(executable.checks[status - 1])
        return results

    def _run_with_care(self, pool: Pool, table: ctypes.Array) -> None:
        failures: list[BaseException] = []

        def call_host(number: int, pointers: "ctypes._Pointer[ctypes.c_void_p]") -> None:
            function, argument, buffers = self.executable.host_calls[number]
            try:
                arrays = [_array_at(pointers[i], info) for i, info in enumerate(buffers)]
                self._functions[function](argument, *arrays)
            except BaseException as failure:
                failures.append(failure)
                pool.fail(CANCELLED)

        callback = Callback(call_host) if self.executable.host_calls else None
        if callback:
            pool.set_callback(callback)
        self._store.touch(self._written)
        status = pool.run_interruptibly(self._entry, table)
        if failures:
            raise failures[0]
        if status == CANCELLED:
            raise KeyboardInterrupt
        if status:
            raise InputError(self.executable.checks[status - 1])


def new_trace(tiles: int) -> np.ndarray:
    """Memory for a traced step: for each tile a count, then its records."""
    return np.zeros((tiles, 1 + RECORD_WORDS * TRACE_RECORDS), INT64)


def _anchor(
    name: str, dtype: np.dtype, shape: tuple[int, ...], into: Mapping[str, np.ndarray] | None
) -> np.ndarray:
    if into and name in into:
        array, size = into[name], TensorInfo(dtype, shape).nbytes
        if array.nbytes != size or not (array.flags.c_contiguous and array.flags.writeable):
            raise InputError(f'the array for "{name}" must be {size} contiguous, writable bytes')
        return array
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise ResourceError(f'there is not enough memory for the output "{name}"') from None


def _with_largest_node(executable: Executable) -> str:
    """The model, for a message about memory: one wrong attribute is often the cause."""
    named = (kernel for kernel in executable.kernels if kernel.node)
    if (most := max(named, key=lambda kernel: kernel.bytes, default=None)) is None:
        return "the model"
    return f'the model, whose largest tensors are those of node "{most.node}" ({most.op_type}),'


def _array_at(pointer: int, info: TensorInfo) -> np.ndarray:
    memory = (ctypes.c_char * info.nbytes).from_address(pointer)
    return np.frombuffer(memoryview(memory), info.dtype).reshape(info.shape)
