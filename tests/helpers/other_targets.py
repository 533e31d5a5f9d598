"""Runs a model's code for another processor: x86 in this process, and Arm under QEMU."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from compiling import run_spec

from benday.api.compile.compilation import Compilation
from benday.api.compile.opened_model import ParsedModel
from benday.api.compile.spec import Fetch, ProgramSpec, listed
from benday.codegen.targets import find_target, host_target
from benday.frontend.network import Network
from benday.support.dtypes import INT64, infos_of
from benday.support.errors import InputError
from benday.support.executable import TEAM_DEPTH, BarrierField, PoolField

TILES = 2
_QEMU, _COMPILER = "qemu-aarch64", "aarch64-linux-gnu-gcc"
_ALIGNMENT = 64
_DRIVER = """
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

void *benday_worker(void *pool);
long benday_run(void *pool, void *entry, void **table);

#define RUN(entry, ...) { \\
    void entry(void *, void **); \\
    if (!status) status = benday_run(memory, entry, (void *[]){__VA_ARGS__}); \\
}

int main(void) {
    int file = open("memory", O_RDWR);
    char *memory = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return perror("mmap"), 1;
    pthread_t worker;
    for (int tile = 1; tile < TILES; tile++)
        if (pthread_create(&worker, 0, benday_worker, memory)) return 1;
    long status = 0;
#include "calls.h"
    printf("%ld", status);
}
"""


def run_on(target_name, model, feed):
    """The model's outputs, compiled for the feed's shapes. Skips a test that cannot run here."""
    target, names = find_target(target_name), tuple(output.name for output in model.graph.output)
    inputs = listed(infos_of(feed))
    spec = ProgramSpec(
        ParsedModel(Network(model)), inputs, Fetch(names), target=target, tiles=TILES
    )
    if target.is_x86:
        if not _runs_here(target):
            pytest.skip(f"this processor cannot run code for {target_name}")
        results = run_spec(spec, feed)[0]
    else:
        if missing := [tool for tool in (_QEMU, _COMPILER) if not shutil.which(tool)]:
            pytest.skip(f"Arm code needs {' and '.join(missing)}")
        results = _emulate(Compilation(spec).executable(), spec.model.initializers, feed)
    return [results[name] for name in names]


def _runs_here(target):
    """Goes by the vector width and the listed features. LLVM does not tell what a name implies."""
    host = host_target()
    features = lambda x: {name for name in x.features.split(",") if name.startswith("+")}
    is_wide_enough = host.is_x86 and host.vector_bytes >= target.vector_bytes
    return is_wide_enough and features(target) <= features(host)


def _emulate(executable, weights, feed):
    """Does what `Program` and `Pool` do, with all memory in one file that the driver maps."""
    needs_python = executable.host_calls or executable.growths or executable.assemblies
    assert not needs_python, "the driver cannot run a program that needs Python's help"
    (part,) = executable.parts

    # The pool comes first. In glibc, zeros are a new mutex and a new condition.
    pool = np.zeros((PoolField.BARRIERS + TEAM_DEPTH * TILES * BarrierField.SIZE) // 8, INT64)
    pool[PoolField.TILES // 8] = TILES
    memory = bytearray(pool.tobytes())
    # What the code has yet to write is NaN, so reading it shows.
    unwritten = lambda size: b"\xff" * size

    def place(data):
        memory.extend(unwritten(-len(memory) % _ALIGNMENT))
        memory.extend(data)
        return len(memory) - len(data)

    def contents(argument):
        match argument.kind:
            case "stream":
                return feed[argument.name].tobytes()
            case "variable" if argument.name in weights:
                return weights[argument.name].tobytes()
            case "constant":
                return argument.data
            case "sizes":
                return np.array(part.sizes, INT64).tobytes()
            case "anchor" | "derived":
                return unwritten(argument.info.nbytes)
            case _:
                return bytes(argument.info.nbytes)

    arena = place(unwritten(max(x.arena for x in (part, *executable.preparations))))
    offsets = [place(contents(x)) for x in executable.arguments]
    named = {(x.kind, x.name): at for x, at in zip(executable.arguments, offsets, strict=True)}

    def call(function, replaced=()):
        table = dict(enumerate(offsets, 2)) | dict(replaced)
        pointers = [f"memory + {arena}", "0", *(f"memory + {x}" for x in table.values())]
        return f"RUN({function}, {', '.join(pointers)})\n"

    calls = ""
    for preparation in executable.preparations:
        own = [("derived", preparation.derived), *(("variable", x) for x in preparation.weights)]
        entries = zip(preparation.entries, (named[x] for x in own), strict=True)
        calls += call(preparation.function, entries)
    status, memory = _link_and_run(executable, calls + call("step"), memory)
    if status:
        raise InputError(executable.checks[status - 1])
    return {
        x.name: np.ndarray(x.info.shape, x.info.dtype, memory, named[x.kind, x.name]).copy()
        for x in executable.arguments
        if x.kind == "anchor"
    }


def _link_and_run(executable, calls, memory):
    """Returns the status, and the memory as the calls left it."""
    objects = {f"{i}.o": x for i, x in enumerate([executable.threading, *executable.objects])}
    files = objects | {"driver.c": _DRIVER.encode(), "calls.h": calls.encode(), "memory": memory}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        # The runtime loads the threading code apart from a program, so both have the barrier.
        flags = ["-static", "-pthread", "-Wl,--allow-multiple-definition", f"-DTILES={TILES}"]
        subprocess.run([_COMPILER, *flags, "driver.c", *objects, "-lm"], cwd=folder, check=True)
        status = subprocess.check_output([_QEMU, "-cpu", "max", "a.out"], cwd=folder, timeout=300)
        return int(status), Path(folder, "memory").read_bytes()
