"""What the compiler knows about a processor. No pass or emitter has such numbers of its own."""

from dataclasses import dataclass, replace

from .dtypes import INT8, INT16, UINT8, DType
from .layout import ceil_div

KIB = 1024
CACHE_LINE, HUGE_PAGE = 64, 2 << 20
MOST_REGISTER_ROWS = 16
"""More rows than this hide no more latency, and only make the code longer."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    """How many vector registers there are."""
    panel_vectors: int
    """The width of the best register block, in vectors."""
    l1: int
    l2: int
    """The size of each private cache, in bytes."""
    fma: bool = True
    converts_half: bool = True
    codes: DType = INT16
    """The type that its quickest exact instruction multiplies by signed weights."""
    multiplies_bfloat16: bool = False
    """Whether it does so faster than float32. Intel's vector instruction is no faster."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def panel(self, columns: int, dtype: DType) -> int:
        """The width of the register block, such that the last panel is as full as can be."""
        vectors = ceil_div(columns, self.lanes(dtype))
        return ceil_div(vectors, ceil_div(vectors, self.panel_vectors)) * self.lanes(dtype)

    def register_rows(self, panel: int, dtype: DType) -> int:
        """The most rows of sums that leave registers for a row of the panel and one broadcast."""
        vectors, rest = divmod(panel, self.lanes(dtype))
        if rest:
            raise ValueError(f"panels of {panel} columns were packed for another target")
        spare = vectors + (1 if self.fma else 2)
        return min((self.registers - spare) // vectors, MOST_REGISTER_ROWS)


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_NEON_ONLY = "+neon,-sve,-sve2,-sme,-sme2"
"""LLVM uses all that a processor's name implies, but a kernel or hypervisor may switch SVE off."""

_AVX512 = Target(_X86, "x86-64-v4", "", 64, 32, 4, 32 * KIB, 1024 * KIB)
_AVX2 = Target(_X86, "x86-64-v3", "", 32, 16, 2, 32 * KIB, 512 * KIB)
_NEON = Target(_ARM, "generic", _NEON_ONLY, 16, 32, 4, 64 * KIB, 1024 * KIB)

FAMILIES = {
    "avx512_bf16": replace(
        _AVX512, features="+avx512vnni,+avx512bf16", codes=UINT8, multiplies_bfloat16=True
    ),
    "avx512_vnni": replace(_AVX512, features="+avx512vnni", codes=UINT8),
    "avx512": _AVX512,
    "avx2_vnni": replace(_AVX2, features="+avxvnni", codes=UINT8),
    "avx2": _AVX2,
    "neon_dot": replace(_NEON, features=f"{_NEON_ONLY},+dotprod", codes=INT8),
    "neon": _NEON,
    "baseline": Target(_X86, "x86-64", "", 16, 16, 2, 32 * KIB, 256 * KIB, False, False),
}
