"""What `NAME_create` returns: a record of all that one model owns, and the routines on it."""

from enum import IntEnum
from functools import cached_property

from ...support.dtypes import INT64
from ...support.executable import FIRST_ENTRY, Argument, Preparation
from ...support.exported import Exported, Failure, Variant
from ...support.layout import round_up
from ...support.target import CACHE_LINE, HUGE_PAGE
from ..threads.pool import Run, Stop
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Index, Pointer, Vector

_MADV_HUGEPAGE = 14


class Field(IntEnum):
    """Words of the record."""

    MUTEX = 0
    POOL = 8
    ARENA = 9
    ARENA_SIZE = 10
    DERIVED = 11
    """One block for all derived tensors, so that small ones share huge pages too."""
    IS_STALE = 12
    """Whether a step has been made since they were computed."""
    TOTAL_MEMORY = 13
    TENSORS = 14
    """The address of each that the file has."""


def field(handle: Pointer, word: Index) -> Pointer:
    return handle.to(INT64) + (int(word) if isinstance(word, int) else word)


def tensor(handle: Pointer, number: Index) -> Pointer:
    return field(handle, Field.TENSORS) + number


class Memories:
    """Where a model's tensors are kept, and in which order the derived ones are made."""

    def __init__(self, exported: Exported) -> None:
        self.exported = exported
        self.numbers = {x.name: number for number, x in enumerate(exported.file.tensors)}
        self.offsets: dict[str, int] = {}
        self.derived_size = 0
        self.preparations: list[tuple[Variant, Preparation]] = []
        for variant in exported.variants:
            sizes = {x.name: x.info.nbytes for _, x in variant.executable.entries("derived")}
            for x in variant.executable.preparations:
                if x.derived not in self.offsets:
                    self.offsets[x.derived] = self.derived_size
                    self.derived_size += round_up(sizes[x.derived], CACHE_LINE)
                    self.preparations.append((variant, x))

    @cached_property
    def _variables(self) -> list[Argument]:
        return [
            x for each in self.exported.variants for _, x in each.executable.entries("variable")
        ]

    @property
    def changing(self) -> list[tuple[Variant, Preparation]]:
        """The preparations that a step makes stale."""
        written = {x.name for x in self._variables if x.written}
        return [x for x in self.preparations if not written.isdisjoint(x[1].weights)]

    @property
    def last_uses(self) -> dict[str, str]:
        """For each weight that is needed only in its derived forms, the last of those."""
        kept = {x.name for x in self._variables if x.in_step or self.exported.step}
        return {w: x.derived for _, x in self.preparations for w in x.weights if w not in kept}

    def derived(self, handle: Pointer, name: str) -> Pointer:
        return field(handle, Field.DERIVED).load_pointer() + self.offsets[name]


def new_table(fn: Function, variant: Variant) -> Pointer:
    entries = FIRST_ENTRY + len(variant.executable.arguments)
    libc(fn, "memset", table := fn.local(entries), 0, 8 * entries)
    return table


class Allocate(NamedRoutine):
    """Stores the address of new memory, which kernels stream through. Returns 0 or a failure."""

    kind, parameters, returns = "handle.allocate", "pi", "i"

    def emit(self, fn: Function, result: Pointer, size: Vector) -> Vector:
        alignment, place = (size < HUGE_PAGE).select(CACHE_LINE, HUGE_PAGE), fn.local(1)
        failure = libc(fn, "posix_memalign", place, alignment, size)
        fn.leave_if(failure.differs(0), Failure.MEMORY)
        with fn.when(size >= HUGE_PAGE):
            libc(fn, "madvise", place.load_pointer(), size, _MADV_HUGEPAGE)
        result.store_pointer(place.load_pointer())
        return fn.index(0)


def release(fn: Function, place: Pointer) -> None:
    libc(fn, "free", place.load_pointer())
    place.store(0)


def succeed(fn: Function, code: Vector) -> None:
    """Leave the function with the code, unless it is 0."""
    fn.leave_if(code.differs(0), code)


def reserve(fn: Function, handle: Pointer, size: Index) -> Pointer:
    """The arena, with at least this many bytes."""
    arena, room = field(handle, Field.ARENA), field(handle, Field.ARENA_SIZE)
    with fn.when(room.load() < size):
        release(fn, arena)
        room.store(0)
        succeed(fn, fn.call(Allocate(), arena, size))
        room.store(size)
    return arena.load_pointer()


def run_on_pool(
    fn: Function, handle: Pointer, entry: str, table: Pointer, is_shared: Index
) -> Vector:
    code = fn.address(fn.module.get_global(entry))
    return fn.call(Run(), field(handle, Field.POOL).load_pointer(), code, table, is_shared)


class Derive(NamedRoutine):
    """Computes all the derived tensors, or only those that are stale."""

    parameters, returns = "p", "i"

    def __init__(self, memories: Memories, *, is_first: bool) -> None:
        self.kind, self._memories = f"handle.{'derive' if is_first else 'refresh'}", memories
        self._due = memories.preparations if is_first else memories.changing

    def emit(self, fn: Function, handle: Pointer) -> Vector:
        memories, tables = self._memories, dict[str, Pointer]()
        weight = lambda name: tensor(handle, memories.numbers[name])
        arena = reserve(fn, handle, max((x.arena for _, x in self._due), default=0))
        last_uses = memories.last_uses
        for variant, (derived, weights, (entry, *others), _) in self._due:
            if (table := tables.get(variant.prefix)) is None:
                table = tables[variant.prefix] = new_table(fn, variant)
                table.store_pointer(arena)
                for number, constant in variant.executable.entries("constant"):
                    (table + number).store_pointer(fn.data(constant.data))
            (table + entry).store_pointer(memories.derived(handle, derived))
            for number, name in zip(others, weights, strict=True):
                (table + number).store_pointer(weight(name).load_pointer())
            run_on_pool(fn, handle, f"{variant.prefix}prepare", table, 1)
            (table + entry).store(0)
            for name in (x for x in weights if last_uses.get(x) == derived):
                release(fn, weight(name))
        field(handle, Field.IS_STALE).store(0)
        return fn.index(0)


class Destroy(NamedRoutine):
    """Frees a handle, however far it had got."""

    parameters = "p"

    def __init__(self, exported: Exported) -> None:
        self.kind, self._tensors = f"{exported.name}_destroy", len(exported.file.tensors)

    def emit(self, fn: Function, handle: Pointer) -> None:
        fn.leave_if(handle.is_null)
        with fn.when(~(pool := field(handle, Field.POOL).load_pointer()).is_null):
            fn.call(Stop(), pool)
        for number in fn.loop(0, self._tensors):
            release(fn, tensor(handle, number))
        for word in Field.ARENA, Field.DERIVED:
            release(fn, field(handle, word))
        libc(fn, "free", handle)
