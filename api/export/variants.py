"""Compiles the programs of one call. A session compiles another when it needs it, and an exported
object cannot, so it gets them all in advance."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from ...codegen.object_file import ObjectFile
from ...dialects import graph
from ...dialects.attributes import Provenance
from ...passes.rewriting import find
from ...support.assumptions import Example, Guard
from ...support.dims import lone_factor
from ...support.errors import BendayError, InputError, ModelError, UnsupportedError
from ...support.exported import Variant
from ..compile.compilation import Compilation
from ..compile.spec import ProgramSpec

MOST_VARIANTS = 4
Sizes = Mapping[str, int]
SpecFor = Callable[[Sizes], ProgramSpec]
_DISTANCES = sorted({*range(1, 9), *(2**power for power in range(21))})


def imported(spec: ProgramSpec, sizes: Sizes) -> Compilation:
    """Raises if the program would need Python's help."""
    spec.results.reads(spec.model.network)
    compilation, label = Compilation(spec, Example(sizes)), spec.model.label
    for op in find(compilation.module, graph.MeasureOp):
        raise UnsupportedError(
            f"{label}, {Provenance.of(op)}: a size depends on data, so it cannot be exported"
        )
    for op in find(compilation.module, graph.ReportOp):
        raise UnsupportedError(
            f"{label}, {Provenance.of(op)}: it calls into Python, so it cannot be exported"
        )
    for assembly in compilation.importer.assemblies:
        raise UnsupportedError(
            f'{label}: the output "{assembly.output}" is no plain tensor, so it cannot be '
            "exported; --fetch, or outputs=, chooses others"
        )
    return compilation


def _first(spec_for: SpecFor, examples: Iterable[Sizes]) -> tuple[Compilation, Sizes]:
    failures: list[tuple[BendayError, Sizes]] = []
    for sizes in examples:
        try:
            return imported(spec_for(sizes), sizes), sizes
        except (ModelError, InputError) as error:
            failures.append((error, sizes))
    error, sizes = failures[0]
    if sizes and isinstance(error, ModelError):
        shown = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        error.args = (f"{error}; that is for {shown}, and --example, or examples=, gives others",)
    raise error


def _beyond(guard: Guard, sizes: Sizes) -> Iterator[Sizes]:
    """Sizes near these for which a guard fails, if the model may take them all the same.

    Dimensions that must agree are not tried: a size of 1 would only broadcast.
    """
    if guard.relation == "==" and len(guard.size.symbols) > 1:
        return
    for name in sorted(guard.size.symbols & sizes.keys()):
        near = (sizes[name] + sign * distance for distance in _DISTANCES for sign in (1, -1))
        tried = ({**sizes, name: n} for n in (*near, guard.bound, 1) if n > 0)
        if found := next(filter(guard.fails, tried), None):
            yield found


def _pinned(variant: Variant) -> dict[str, Guard]:
    guards = (x for x in variant.executable.conditions.guards if x.relation == "==")
    return {str(x.size): x for x in guards if (lone := lone_factor(x.size)) and not lone.function}


def compile_variants(
    code: ObjectFile, spec_for: SpecFor, examples: Iterable[Sizes], baked: set[str]
) -> tuple[Variant, ...]:
    """`baked` gets the initializers whose values are compiled in."""

    def added(compilation: Compilation) -> Variant:
        baked.update(compilation.importer.baked)
        return code.add(compilation.tile())

    compilation, sizes = _first(spec_for, examples)
    variants, label = [added(compilation)], compilation.spec.model.label
    pending, refused = [(variants[0], sizes)], set[str]()
    for variant, sizes in pending:
        guards = variant.executable.conditions.guards
        for guard, other in ((x, other) for x in guards for other in _beyond(x, sizes)):
            is_served = any(x.executable.conditions.admit(other) for x in variants)
            if is_served or str(guard) in refused or len(variants) == MOST_VARIANTS:
                continue
            try:
                variants.append(new := added(imported(spec_for(other), other)))
            except BendayError:
                refused.add(str(guard))  # The model does not take such sizes either.
                continue
            pending.append((new, other))
            for name, pin in _pinned(new).items():
                if name in _pinned(variant) and min(pin.bound, _pinned(variant)[name].bound) > 1:
                    raise UnsupportedError(
                        f'{label}: {pin.cause} needs a program for each size of "{name}", so it '
                        "cannot be exported unless --shape, or shapes=, fixes that"
                    )
    return tuple(variants)
