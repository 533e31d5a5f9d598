"""One call of an exported model: from its dimensions to a plan, and from that to a run."""

from collections.abc import Iterator

from ...support.dtypes import FLOAT32, FLOAT64, INT64
from ...support.executable import PARALLEL_WORK, TOO_LARGE, PlanField
from ...support.exported import MESSAGES, Call, Exported, Failure, Variant
from ..host.planning import CheckedSizes
from ..vector.function import Function, NamedRoutine
from ..vector.values import Pointer, Vector
from .handle import Derive, Field, Memories, field, new_table, reserve, run_on_pool, succeed, tensor


class Messages:
    """What each error code means. The position in `texts` is the negated code."""

    def __init__(self, exported: Exported) -> None:
        self.texts = ["no error", *(MESSAGES[code] for code in Failure)]
        self.before_guards: dict[str, int] = {}
        self.before_checks: dict[str, int] = {}
        for prefix, executable in exported.variants:
            self.before_guards[prefix] = 1 - len(self.texts)
            self.texts += (
                f"the sizes do not fit: {guard.cause or 'the model'} needs {guard}"
                for guard in executable.conditions.guards
            )
            self.before_checks[prefix] = 1 - len(self.texts)
            self.texts += executable.checks


class _Fit(NamedRoutine):
    """Plans a variant for some dimensions. Returns 0, or why it does not serve them."""

    parameters, returns = "pp", "i"

    def __init__(
        self, exported: Exported, messages: Messages, call: Call, variant: Variant
    ) -> None:
        self.kind, self._variant = f"{variant.prefix}fit", variant
        self._dims, self._cuts = exported.dims, call.cuts
        self._before_guards = messages.before_guards[variant.prefix]

    def emit(self, fn: Function, dims: Pointer, words: Pointer) -> Vector:
        (prefix, executable), values = self._variant, dict[str, Vector]()
        for number, name in enumerate(self._dims):
            whole, cuts = (dims.to(INT64) + number).load(), self._cuts.get(name, 1)
            fn.leave_if((whole < 0) | (whole % cuts).differs(0), Failure.SIZE)
            values[name] = whole // cuts
        size = CheckedSizes(fn, values)
        for growth in executable.growths:  # The caller's arrays have no room to spare.
            values |= {growth.room: size(growth.rows), growth.kept: fn.index(0)}
        fn.leave_if(size.has_overflowed, Failure.SIZE)
        symbols = fn.local(len(executable.symbols) or 1)
        for number, name in enumerate(executable.symbols):
            (symbols + number).store(values[name])
        status = fn.call_named(f"{prefix}plan.0", "pp", "i", [symbols, words])
        fn.leave_if(status.equals(TOO_LARGE), Failure.SIZE)
        return status.equals(0).select(0, self._before_guards - status)


def fitting(
    fn: Function, exported: Exported, messages: Messages, call: Call, dims: Pointer
) -> Iterator[tuple[Variant, Pointer]]:
    """Emit the body, which must leave, for the variant that fits and its plan. Or else fail."""
    if exported.dims:
        fn.leave_if(dims.is_null, Failure.ARGUMENT)
    words, codes = fn.local(max(x.executable.parts[0].words for x in call.variants)), []
    for variant in call.variants:
        codes.append(fn.call(_Fit(exported, messages, call, variant), dims, words))
        with fn.when(codes[-1].equals(0)):
            yield variant, words
    fn.leave_if(codes[0].differs(0), codes[0])


class Execute(NamedRoutine):
    """Runs a variant that has been planned. `rate` points to a float, if it is a step."""

    parameters, returns = "ppppp", "i"

    def __init__(
        self, memories: Memories, messages: Messages, call: Call, variant: Variant
    ) -> None:
        self.kind, self._variant, self._memories = f"{variant.prefix}execute", variant, memories
        self._outputs, self._is_step = call.outputs, call is memories.exported.step
        self._before_checks = messages.before_checks[variant.prefix]

    def emit(
        self,
        fn: Function,
        handle: Pointer,
        words: Pointer,
        inputs: Pointer,
        outputs: Pointer,
        rate: Pointer,
    ) -> Vector:
        (prefix, executable), word = self._variant, lambda i: field(words, i).load()
        total = field(handle, Field.TOTAL_MEMORY).load()
        # The system would grant it, and then kill the process for using it.
        fn.leave_if(word(PlanField.MEMORY) > total, Failure.MEMORY)
        table = new_table(fn, self._variant)
        self._enter_arrays(fn, table, words, inputs, outputs)
        self._enter_memories(fn, table, handle, words, rate)
        if self._is_step:
            field(handle, Field.IS_STALE).store(1)
        elif self._memories.changing:
            with fn.when(field(handle, Field.IS_STALE).load().differs(0)):
                succeed(fn, fn.call(Derive(self._memories, is_first=False), handle))
        table.store_pointer(reserve(fn, handle, word(PlanField.ARENA)))
        is_shared = (word(PlanField.WORK) >= PARALLEL_WORK).select(executable.is_parallel, 0)
        status = run_on_pool(fn, handle, f"{prefix}step", table, is_shared)
        return status.equals(0).select(0, self._before_checks - status)

    def _enter_arrays(
        self, fn: Function, table: Pointer, words: Pointer, inputs: Pointer, outputs: Pointer
    ) -> None:
        """One that has no elements may be null."""
        names = self._memories.exported.inputs
        lists = {"stream": (inputs, names), "anchor": (outputs, self._outputs)}
        for entry, argument, start in self._variant.executable.ends(0):
            arrays, names = lists[argument.kind]
            fn.leave_if(arrays.is_null, Failure.ARGUMENT)
            array = field(arrays, names.index(argument.name)).load_pointer()
            is_missing = array.is_null
            for axis in range(argument.info.rank):
                is_missing &= field(words, start + axis).load().differs(0)
            fn.leave_if(is_missing, Failure.ARGUMENT)
            (table + entry).store_pointer(array)

    def _enter_memories(
        self, fn: Function, table: Pointer, handle: Pointer, words: Pointer, rate: Pointer
    ) -> None:
        memories = self._memories
        kinds = "variable", "derived", "constant", "sizes", "scalar"
        for entry, argument in self._variant.executable.entries(*kinds):
            match argument.kind:
                case "variable" if not argument.in_step:
                    continue
                case "variable":
                    memory = tensor(handle, memories.numbers[argument.name]).load_pointer()
                case "derived":
                    memory = memories.derived(handle, argument.name)
                case "constant":
                    memory = fn.data(argument.data)
                case "sizes":
                    memory = words
                case _:
                    scalar, memory = memories.exported.scalars[argument.name], fn.local(1)
                    value = fn.constant(scalar.value, FLOAT64)
                    if scalar.is_rate:
                        value *= rate.to(FLOAT32).load().convert("fpext", FLOAT64)
                    memory.to(FLOAT64).store(value)
            (table + entry).store_pointer(memory)
