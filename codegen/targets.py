"""Finds the description of this machine, or of a processor that LLVM knows by name."""

import dataclasses
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..support.errors import InputError, UnsupportedError
from ..support.target import FAMILIES, KIB, Target

_KNOWN = {
    "avx512_bf16": "znver4 znver5",
    "avx512_vnni": "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake "
    "sapphirerapids emeraldrapids graniterapids",
    "avx512": "x86-64-v4 skylake-avx512",
    "avx2_vnni": "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
    "avx2": "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3",
    "neon_dot": "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 cortex-a55 cortex-a76 cortex-a78 "
    "apple-m1 apple-m2 apple-m3 apple-m4 ampere1 grace",
    "neon": "cortex-a53 cortex-a72",
    "baseline": "x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge",
}
_AVX512, _AVX2 = "avx512f avx512bw avx512dq avx512vl", "avx2 fma f16c"
_NEEDS = {
    "avx512_bf16": f"{_AVX512} avx512vnni avx512bf16 sse4a",  # Only AMD has SSE4a.
    "avx512_vnni": f"{_AVX512} avx512vnni",
    "avx512": _AVX512,
    "avx2_vnni": f"{_AVX2} avxvnni",
    "avx2": _AVX2,
    "baseline": "",
}


def _private_caches() -> dict[str, int]:
    sizes: dict[str, int] = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = (
                (folder / f).read_text().strip() for f in ("level", "type", "size")
            )
            if level in "12" and kind != "Instruction":
                sizes[f"l{level}"] = int(size.removesuffix("K")) * KIB
        except (OSError, ValueError):
            continue
    return sizes


def _arm_has_dot_products() -> bool:
    try:
        return bool(llvm.get_host_cpu_features().get("dotprod"))
    except RuntimeError:  # Some systems do not tell LLVM.
        return llvm.get_host_cpu_name() in _KNOWN["neon_dot"].split()


@cache
def host_target() -> Target:
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        family = "neon_dot" if _arm_has_dot_products() else "neon"
        features = FAMILIES[family].features
    elif triple.startswith("x86_64"):
        found = llvm.get_host_cpu_features()
        family = next(name for name, needs in _NEEDS.items() if all(map(found.get, needs.split())))
        features = found.flatten()
    else:
        raise UnsupportedError(f"Benday generates code for x86-64 and AArch64, not for {triple}")
    cpu = llvm.get_host_cpu_name()
    return dataclasses.replace(
        FAMILIES[family], triple=triple, cpu=cpu, features=features, **_private_caches()
    )


def find_target(name: str | None) -> Target:
    """By the name of a family, or LLVM's name for a processor. None is this machine."""
    if name in (None, "native", "host"):
        return host_target()
    if name in FAMILIES:
        target = FAMILIES[name]
    elif family := next((key for key, cpus in _KNOWN.items() if name in cpus.split()), None):
        target = dataclasses.replace(FAMILIES[family], cpu=name)
    else:
        known = ", ".join([*FAMILIES, *" ".join(_KNOWN.values()).split()])
        raise InputError(f'unknown target "{name}"; the targets are: {known}')
    if target.is_x86 == host_target().is_x86:
        target = dataclasses.replace(target, triple=host_target().triple)
    return target


def family_of(target: Target) -> str:
    traits = lambda x: (x.is_x86, x.vector_bytes, x.codes, x.multiplies_bfloat16)
    return next(name for name, family in FAMILIES.items() if traits(family) == traits(target))
