"""One call of a program: its table of pointers, and what it asks of Python while it runs."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from ..support.dtypes import TensorInfo
from ..support.errors import InputError, ResourceError, UnsupportedError
from ..support.executable import CANCELLED, FETCH_ROWS, HOLD_ROWS, MEASURE, PAUSE, Executable
from .machine import address, array_at
from .planning import CallPlan, Planner, Sizes
from .pool import Callback, Pool

Arrays = Mapping[str, np.ndarray]
HostFunctions = Mapping[str, Callable[..., None]]
"""Each is called with the op's argument and then its arrays."""


class Mismatch(Exception):
    """A program measured sizes for which it was not compiled, and stopped. It changed nothing."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes


def add_anchors(
    plan: CallPlan, table: ctypes.Array, results: dict[str, np.ndarray], into: Arrays | None
) -> None:
    """Those that are not among the `results` yet go to new arrays, or to those in `into`."""
    for entry, name, dtype, shape in plan.anchors:
        if name in results:
            array = results[name]
        elif into and name in into:
            array, size = into[name], TensorInfo(dtype, shape).nbytes
            if array.nbytes != size or not (array.flags.c_contiguous and array.flags.writeable):
                raise InputError(
                    f'the array for "{name}" must be {size} contiguous, writable bytes'
                )
        else:
            try:
                array = np.empty(shape, dtype)
            except MemoryError:
                raise ResourceError(f'there is not enough memory for the output "{name}"') from None
        results[name], table[entry] = array, address(array)


class AttendedCall:
    """A call that may call back, and that Ctrl-C can end."""

    def __init__(
        self,
        executable: Executable,
        planner: Planner,
        functions: HostFunctions,
        pool: Pool,
        table: ctypes.Array,
        sizes: Sizes,
        results: dict[str, np.ndarray],
    ) -> None:
        self.executable, self.planner, self.functions = executable, planner, functions
        self.pool, self.table, self.results = pool, table, results
        self.sizes = dict(sizes)
        """With those that it has measured."""
        self._plans: dict[int, CallPlan | None] = {}
        """Of each part that it has reached. It is None for one whose guards failed."""
        self._bases: dict[int, list[int | None]] = {}
        """The measured sizes that each plan was made for."""
        self._held = defaultdict[str, bytearray](bytearray)
        self._failures: list[BaseException] = []

    def run(self, entry: int) -> None:
        callback = Callback(self._call_host) if self.executable.host_calls else None
        if callback:
            self.pool.set_callback(callback)
        status = self.pool.run_interruptibly(entry, self.table)
        self.results = {}  # The callback outlives the call, and must not keep its outputs alive.
        if self._failures:
            raise self._failures[0]
        if None in self._plans.values():
            # The last step of a loop that ran to its end says nothing about the next program.
            parts = (self.executable.parts[number] for number, x in self._plans.items() if x)
            passing = {name for part in parts if part.repeats for name in part.symbols}
            raise Mismatch({name: n for name, n in self.sizes.items() if name not in passing})
        if status == CANCELLED:
            raise KeyboardInterrupt
        if status:
            raise InputError(self.executable.checks[status - 1])

    def _call_host(self, number: int, pointers: "ctypes._Pointer[ctypes.c_void_p]") -> None:
        function, argument, buffers = self.executable.host_calls[number]
        try:
            if function == MEASURE:
                values = (ctypes.c_int64 * buffers[0].size).from_address(pointers[0])
                self._measure(int(argument), list(values))
                return
            arrays = [array_at(pointers[i], x.at(self.sizes)) for i, x in enumerate(buffers)]
            if function == HOLD_ROWS:
                self._held[argument] += arrays[0].tobytes()
            elif function == FETCH_ROWS:
                rows = self._held.pop(argument, b"")
                if not self.pool.has_failed:
                    arrays[0].reshape(-1)[:] = np.frombuffer(rows, arrays[0].dtype)
            elif not (function == PAUSE and self.pool.has_failed):
                self.functions[function](argument, *arrays)
        except BaseException as failure:
            self._failures.append(failure)
            self.pool.fail(CANCELLED)

    def _measure(self, number: int, values: list[int]) -> None:
        """Take in the sizes at the start of a part, and give that part its memory."""
        part, is_again = self.executable.parts[number], number in self._plans
        old = self._plans.get(number)
        if self.pool.has_failed and not (is_again and old is None):
            return  # After a failure, the values mean nothing.
        self.sizes.update(zip(part.symbols, values, strict=True))
        # A plan depends on what earlier parts measured, too.
        so_far = self.executable.parts[1 : number + 1]
        basis = [self.sizes.get(name) for earlier in so_far for name in earlier.symbols]
        if self._bases.get(number) == basis:
            return
        self._bases[number] = basis
        is_awaited = part.symbols == self.executable.conditions.awaited
        fits = not is_awaited and self.planner.passes(self.sizes, number)
        plan = self._plans[number] = self.planner.plan(self.sizes, number) if fits else None
        if is_again and not part.repeats and not (old and plan and old.anchors == plan.anchors):
            raise UnsupportedError(
                f"{part.node}: its shape depends on data, and differs between micro-batches"
            )
        if plan is None:
            return self.pool.fail(CANCELLED)
        self.planner.install(plan, self.table, self.pool.later_arena(number, plan.arena))
        add_anchors(plan, self.table, self.results, None)
