"""The functions that an exported object offers to C. Its header says what each does."""

import math

import numpy as np

from ...support.dtypes import FLOAT32, FLOAT64, INT64
from ...support.errors import printable
from ...support.exported import Call, Exported, Failure
from ..threads.pool import Start
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Pointer, Vector, smaller
from .calls import Execute, Messages, fitting
from .handle import Allocate, Derive, Destroy, Field, Memories, field, succeed
from .processor import require_instructions
from .weights_file import Load, Save


class _Offered(NamedRoutine):
    ending: str
    returns = "n"

    def __init__(self, memories: Memories, messages: Messages) -> None:
        self.memories, self.messages, self.exported = memories, messages, memories.exported
        self.kind = f"{self.exported.name}_{self.ending}"

    def execute(
        self, fn: Function, call: Call, handle: Pointer, dims: Pointer, *arguments: Pointer
    ) -> None:
        """Leave the function with the call's code."""
        fn.leave_if(handle.is_null, Failure.ARGUMENT)
        for variant, words in fitting(fn, self.exported, self.messages, call, dims):
            routine = Execute(self.memories, self.messages, call, variant)
            fn.leave(_alone(fn, handle, routine, words, *arguments))


def _alone(fn: Function, handle: Pointer, routine: NamedRoutine, *arguments: Pointer) -> Vector:
    """Threads that share a handle take turns."""
    libc(fn, "pthread_mutex_lock", mutex := field(handle, Field.MUTEX))
    code = fn.call(routine, handle, *arguments)
    libc(fn, "pthread_mutex_unlock", mutex)
    return code


class _Open(_Offered):
    """All that `Create` must undo if it fails."""

    ending, parameters, returns = "create.open", "ppi", "i"

    def emit(self, fn: Function, handle: Pointer, path: Pointer, threads: Vector) -> Vector:
        libc(fn, "pthread_mutex_init", field(handle, Field.MUTEX), None)
        total = libc(fn, "get_phys_pages") * libc(fn, "getpagesize")
        field(handle, Field.TOTAL_MEMORY).store(total)
        fn.leave_if(total < sum(x.size for x in self.exported.file.tensors), Failure.MEMORY)
        succeed(fn, fn.call(Load(self.exported.file), handle, path))
        succeed(fn, fn.call(Allocate(), field(handle, Field.DERIVED), self.memories.derived_size))
        wanted = threads.equals(0).select(libc(fn, "get_nprocs"), threads)
        failure = fn.call(Start(), smaller(wanted, self.exported.tiles), field(handle, Field.POOL))
        fn.leave_if(failure.differs(0), Failure.THREADS)
        return fn.call(Derive(self.memories, is_first=True), handle)


class Create(_Offered):
    ending, parameters = "create", "pnp"

    def emit(self, fn: Function, path: Pointer, threads: Vector, result: Pointer) -> Vector:
        fn.leave_if(result.is_null, Failure.ARGUMENT)
        result.store_pointer(fn.address(None))
        fn.leave_if(path.is_null | (threads < 0), Failure.ARGUMENT)
        require_instructions(fn, Failure.PROCESSOR)
        handle = libc(fn, "calloc", Field.TENSORS + len(self.exported.file.tensors), 8)
        fn.leave_if(handle.is_null, Failure.MEMORY)
        code = fn.call(_Open(self.memories, self.messages), handle, path, threads)
        with fn.when(code.differs(0)):
            fn.call(Destroy(self.exported), handle)
            fn.leave(code)
        result.store_pointer(handle)
        return code


class Run(_Offered):
    ending, parameters = "run", "pppp"

    def emit(
        self, fn: Function, handle: Pointer, dims: Pointer, inputs: Pointer, outputs: Pointer
    ) -> int:
        self.execute(fn, self.exported.run, handle, dims, inputs, outputs, fn.address(None))
        return Failure.SIZE


class OutputShape(_Offered):
    ending, parameters = "output_shape", "pnp"

    def emit(self, fn: Function, dims: Pointer, output: Vector, shape: Pointer) -> int:
        call = self.exported.run
        for variant, words in fitting(fn, self.exported, self.messages, call, dims):
            for _, argument, start in variant.executable.ends(0):
                if argument.kind != "anchor":
                    continue
                with fn.when(output.equals(call.outputs.index(argument.name))):
                    with fn.when(~shape.is_null):
                        libc(fn, "memmove", shape, words + start, 8 * argument.info.rank)
                    fn.leave(argument.info.rank)
            fn.leave(Failure.ARGUMENT)
        return Failure.SIZE


class _Update(_Offered):
    ending, parameters, returns = "step.update", "ppppp", "i"

    def emit(
        self,
        fn: Function,
        handle: Pointer,
        dims: Pointer,
        inputs: Pointer,
        outputs: Pointer,
        rate: Pointer,
    ) -> int:
        assert self.exported.step
        self.execute(fn, self.exported.step, handle, dims, inputs, outputs, rate)
        return Failure.SIZE


class Step(_Offered):
    ending, parameters = "step", "pppfp"

    def emit(
        self,
        fn: Function,
        handle: Pointer,
        dims: Pointer,
        inputs: Pointer,
        lr: Vector,
        loss: Pointer,
    ) -> int:
        assert self.exported.step
        fn.leave_if(~((lr >= 0) & (lr < math.inf)), Failure.RATE)
        rate, result, outputs = (fn.local(1) for _ in range(3))
        rate.to(FLOAT32).store(lr)
        outputs.store_pointer(result)
        update = _Update(self.memories, self.messages)
        succeed(fn, fn.call(update, handle, dims, inputs, outputs, rate))
        ((_, anchor),) = self.exported.step.variants[0].executable.entries("anchor")
        with fn.when(~loss.is_null):
            found = result.to(anchor.info.dtype).load()
            is_wide = found.dtype == FLOAT64
            loss.to(FLOAT32).store(found.convert("fptrunc", FLOAT32) if is_wide else found)
        return 0


class SaveCheckpoint(_Offered):
    ending, parameters = "save", "pp"

    def emit(self, fn: Function, handle: Pointer, path: Pointer) -> Vector:
        fn.leave_if(handle.is_null | path.is_null, Failure.ARGUMENT)
        return _alone(fn, handle, Save(self.exported.file), path)


class Error(_Offered):
    ending, parameters, returns = "error", "n", "p"

    def emit(self, fn: Function, code: Vector) -> Pointer:
        texts = [printable(x).encode() + b"\0" for x in (*self.messages.texts, "unknown error")]
        starts = fn.data(np.cumsum([0, *map(len, texts)], dtype=INT64).tobytes(), INT64)
        number = (code > 0).select(len(texts) - 1, smaller(-code, len(texts) - 1))
        return fn.data(b"".join(texts)) + (starts + number).load()


def c_functions(exported: Exported) -> list[NamedRoutine]:
    kinds = [Create, Run, OutputShape, Error, *([Step, SaveCheckpoint] if exported.step else [])]
    shared = Memories(exported), Messages(exported)
    return [*(kind(*shared) for kind in kinds), Destroy(exported)]
