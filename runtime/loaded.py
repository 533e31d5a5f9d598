"""The programs that a session keeps loaded, and the choice among them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator

from .planning import Sizes
from .program import Program

KEPT_PROGRAMS = 32


class LoadedPrograms:
    """Calls read it without a lock, so a spec's programs are replaced and never changed."""

    def __init__(self) -> None:
        self._by_spec: dict[Hashable, tuple[Program, ...]] = {}
        self._by_use: OrderedDict[Program, Hashable] = OrderedDict()

    def __iter__(self) -> Iterator[Program]:
        return iter(list(self._by_use))

    def find(
        self, spec: Hashable, sizes: Sizes, known: Sizes, *, thoroughly: bool = False
    ) -> Program | None:
        """A program for the inputs' `sizes`. `known` has those too, and any that were measured.

        What a call will measure is not known at first, so the last one to be right is tried.
        """
        programs = self._by_spec.get(spec, ())
        is_thorough = thoroughly or len(known) > len(sizes)
        for program in programs:
            if (
                program.executable.conditions.admit(known)
                if is_thorough
                else program.planner.passes(sizes)
            ):
                if is_thorough and program is not programs[0]:
                    self._put_first(spec, program)
                try:  # noqa: SIM105  (`suppress` would add a tenth to a small call)
                    self._by_use.move_to_end(program)
                except KeyError:
                    pass
                return program
        return None

    def add(self, spec: Hashable, program: Program) -> None:
        self._put_first(spec, program)
        self._by_use[program] = spec
        while len(self._by_use) > KEPT_PROGRAMS:
            old, its_spec = self._by_use.popitem(last=False)
            if others := tuple(x for x in self._by_spec.pop(its_spec, ()) if x is not old):
                self._by_spec[its_spec] = others

    def explain(self, spec: Hashable, known: Sizes) -> None:
        """Log why the spec's latest program will not do."""
        for program in self._by_spec.get(spec, ())[:1]:
            import logging

            if guard := next(
                (x for x in program.executable.conditions.guards if x.fails(known)), None
            ):
                sizes = {name: known[name] for name in sorted(guard.size.symbols)}
                logging.getLogger("benday").debug(
                    "compiling again: %s assumed %s, and now %s", guard.cause, guard, sizes
                )

    def _put_first(self, spec: Hashable, program: Program) -> None:
        others = (x for x in self._by_spec.get(spec, ()) if x is not program)
        self._by_spec[spec] = (program, *others)
