"""Exports a session, links it to a C program, and calls that: natively, or under QEMU."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import benday
from benday.codegen.targets import find_target, host_target

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"this needs {' and '.join(missing)}")


class Failed(benday.InputError):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Linked:
    """An export under the name "model", in a folder of its own, and the program that holds it."""

    def __init__(self, session, folder, target=None, **settings):
        is_foreign = host_target().is_x86 and not find_target(target).is_x86
        compiler, self.launcher = ([ARM_COMPILER, "-static"], [ARM_EMULATOR, "-cpu", "max"])
        if not is_foreign:
            compiler, self.launcher = ["cc"], []
        require(compiler[0], *self.launcher[:1])
        self.folder = folder = Path(folder)
        session.export(folder / "model", target=target, **settings)
        self.header, self.weights = (folder / "model.h").read_text(), folder / "model.weights"
        flags = ["-std=c99", *STRICT, "-I.", *["-DTRAINS"] * ("model_step" in self.header)]
        sources = [Path(__file__).with_name("driver.c"), "model.o", "-lm", "-pthread"]
        subprocess.run([*compiler, *flags, *sources], cwd=folder, check=True)

    @property
    def output_types(self):
        found = re.findall(r'model_OUTPUT_.*": (\w+?)(?:_t)? (?:\(.* (\w+)\))?', self.header)
        names = {"float": "float32", "1": "bool"}
        return [np.dtype(names.get(real or held, real or held)) for held, real in found]

    def code(self, name):
        return int(re.search(rf"model_ERROR_{name} = (-\d+)", self.header)[1])

    @contextmanager
    def started(self, threads=0, launcher=None, **settings):
        """With `threads=None` it has no handle yet."""
        tool, *flags = [*(self.launcher if launcher is None else launcher), self.folder / "a.out"]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen([shutil.which(tool), *flags], env={}, **pipes, **settings) as process:
            yield (
                Model(process) if threads is None else Model(process).create(self.weights, threads)
            )
        assert process.returncode == 0


class Model:
    def __init__(self, process):
        self._process = process

    def _call(self, name, *arguments):
        is_text = lambda x: isinstance(x, str | Path)
        blobs = [os.fsencode(x) + b"\0" if is_text(x) else x.tobytes() for x in (name, *arguments)]
        word = lambda n: n.to_bytes(8, "little")
        self._process.stdin.write(word(len(blobs)) + b"".join(word(len(x)) + x for x in blobs))
        self._process.stdin.flush()
        read = self._process.stdout.read
        code, message, _, *left = (
            read(int.from_bytes(read(8), "little")) for _ in range(2 + len(blobs))
        )
        assert code, f"the program ended with the status {self._process.wait()}"
        if (code := int.from_bytes(code, "little", signed=True)) < 0:
            raise Failed(code, message.decode())
        return code, left

    def create(self, weights, threads=0):
        self._call("create", weights, np.int32(threads))
        return self

    def output_shape(self, dims, output):
        room = np.zeros(32, np.int64)
        rank, left = self._call("output_shape", np.int64(dims), np.int32(output), room)
        return tuple(np.frombuffer(left[-1], np.int64)[:rank].tolist())

    def run(self, dims, inputs, dtypes=("f4",), shapes=None):
        """The outputs start as NaN."""
        shapes = shapes or [self.output_shape(dims, i) for i in range(len(dtypes))]
        outputs = [np.empty(*pair) for pair in zip(shapes, dtypes, strict=True)]
        poisoned = (np.full(y.nbytes, 0xFF, "u1") for y in outputs)
        _, (_, *left) = self._call("run", np.int64(dims), *poisoned, *inputs)
        return [np.ndarray(y.shape, y.dtype, x) for x, y in zip(left, outputs, strict=False)]

    def step(self, dims, inputs, lr):
        _, left = self._call("step", np.int64(dims), np.float32(lr), np.float32(0), *inputs)
        return float(np.frombuffer(left[2], "f4")[0])

    def save(self, path):
        self._call("save", path)
        return Path(path).read_bytes()
