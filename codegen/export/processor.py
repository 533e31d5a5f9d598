"""Finds out whether the processor has the instructions that an object was compiled for."""

from ...support.dtypes import INT8, INT32, INT64, UINT8
from ...support.target import Target
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Vector

_AT_HWCAP, _HWCAP_DOT_PRODUCTS = 16, 1 << 20
_EAX, _EBX, _ECX = range(3)
Bits = dict[tuple[int, int, int], tuple[int, ...]]
"""For a leaf of `cpuid`, its subleaf and a register, the bits that must be set."""
_X86_64_V3: Bits = {
    (1, 0, _ECX): (12, 22, 23, 27, 28, 29),  # FMA, MOVBE, POPCNT, XGETBV, AVX, F16C
    (7, 0, _EBX): (3, 5, 8),  # BMI, AVX2, BMI2
    (0x80000001, 0, _ECX): (5,),  # LZCNT
}
_AVX512: Bits = {(7, 0, _EBX): (16, 17, 28, 30, 31)}  # F, DQ, CD, BW, VL
_AVX512_VNNI: Bits = {(7, 0, _ECX): (11,)}
_AVX512_BF16: Bits = {(7, 1, _EAX): (5,)}
_AVX_VNNI: Bits = {(7, 1, _EAX): (4,)}
_SAVED_STATE = {32: 0x06, 64: 0xE6}
"""The registers that the operating system must preserve, by the bytes of a vector."""


class _Assembled(NamedRoutine):
    """llvmlite has no assembler for another architecture than its own, so these are bytes."""

    instructions: tuple[str, ...]

    def emit(self, fn: Function, *_: object) -> Vector:
        code = bytes.fromhex(" ".join(self.instructions))
        listed = ", ".join(f"i8 {byte}" for byte in code)
        fn.add_attributes(f"prologue [{len(code)} x i8] [{listed}]")
        return fn.index(0)


class Cpuid(_Assembled):
    kind, parameters, returns = "x86.cpuid", "nnp", "i"
    instructions = (
        "49 89 d8",  # mov r8, rbx
        "49 89 d1",  # mov r9, rdx
        "89 f8",  # mov eax, edi
        "89 f1",  # mov ecx, esi
        "0f a2",  # cpuid
        "41 89 01",  # mov [r9], eax
        "41 89 59 04",  # mov [r9 + 4], ebx
        "41 89 49 08",  # mov [r9 + 8], ecx
        "4c 89 c3",  # mov rbx, r8
        "c3",  # ret
    )


class SavedState(_Assembled):
    kind, parameters, returns = "x86.saved_state", "", "i"
    instructions = (
        "31 c9",  # xor ecx, ecx
        "0f 01 d0",  # xgetbv
        "c3",  # ret
    )


def _needs(target: Target) -> list[Bits]:
    is_wide = target.vector_bytes == 64
    needs = [_X86_64_V3, *[_AVX512] * is_wide, *[_AVX512_BF16] * target.multiplies_bfloat16]
    return needs + [_AVX512_VNNI if is_wide else _AVX_VNNI] * (target.codes == UINT8)


def require_instructions(fn: Function, failure: int) -> None:
    """Leave the function unless the processor has them."""
    target = fn.target
    lacks = lambda found, mask: (found & mask).differs(mask)
    if not target.is_x86 and target.codes == INT8:
        fn.leave_if(lacks(libc(fn, "getauxval", _AT_HWCAP), _HWCAP_DOT_PRODUCTS), failure)
    if target.is_x86 and target.vector_bytes in _SAVED_STATE:
        registers = fn.local(2).to(INT32)
        for (leaf, subleaf, register), bits in (x for need in _needs(target) for x in need.items()):
            fn.call(Cpuid(), leaf, subleaf, registers)
            found = (registers + register).load().convert("zext", INT64)
            fn.leave_if(lacks(found, sum(1 << bit for bit in bits)), failure)
        fn.leave_if(lacks(fn.call(SavedState()), _SAVED_STATE[target.vector_bytes]), failure)
