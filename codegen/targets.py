"""Finds the description of this machine, or of a processor that LLVM knows by name."""

import dataclasses
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..support.errors import InputError, UnsupportedError
from ..support.target import FAMILIES, KIB, Target

_KNOWN = {
    "avx512": "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-client icelake-server "
    "tigerlake rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
    "avx2": "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake "
    "lunarlake sierraforest znver1 znver2 znver3",
    "neon": "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 cortex-a53 cortex-a55 cortex-a72 "
    "cortex-a76 cortex-a78 apple-m1 apple-m2 apple-m3 apple-m4 ampere1 grace",
    "baseline": "x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge",
}
_NEEDS = {"avx512": "avx512f avx512bw avx512dq avx512vl", "avx2": "avx2 fma f16c", "baseline": ""}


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


@cache
def host_target() -> Target:
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        family, features = "neon", FAMILIES["neon"].features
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
