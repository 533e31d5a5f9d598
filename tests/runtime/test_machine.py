"""What a session may use of the machine that it finds itself on."""

import re

import onnx
import pytest
from command_line import benday_command
from onnx.helper import make_node
from oracle import make_model

import benday
from benday.api.session.options import tiles_per_call
from benday.runtime import machine


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the files of a system with 16 processors."""
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(machine, "_allowed_cpus", lambda: range(16))

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    return write


def limits():
    return machine.available_cores(), machine.total_memory.__wrapped__()


def test_the_least_limit_of_a_group_and_its_ancestors_counts(write):
    write("proc/self/cgroup", "0::/a/b/c")
    for group, cpu, memory in ("a", 250, 9000), ("a/b", 500, 7000), ("a/b/c", "max", "max"):
        write(f"sys/fs/cgroup/{group}/cpu.max", f"{cpu} 100")
        write(f"sys/fs/cgroup/{group}/memory.max", memory)
    write("sys/fs/cgroup/other/cpu.max", "100 100")
    assert limits() == (3, 7000)


@pytest.mark.parametrize("limited", ["", "jobs", "jobs/7"])
def test_version_1_of_control_groups(write, limited):
    """A container sees its own group at the root, whatever its path."""
    write("proc/self/cgroup", "5:cpuset:/\n4:memory:/jobs/7\n3:cpu,cpuacct:/jobs/7\n0::/")
    for group in "", limited:
        write(f"sys/fs/cgroup/cpu/{group}/cpu.cfs_quota_us", 400 if group == limited else -1)
        write(f"sys/fs/cgroup/cpu/{group}/cpu.cfs_period_us", 100)
    write(f"sys/fs/cgroup/memory/{limited}/memory.limit_in_bytes", 5000)
    assert limits() == (4, 5000)


def test_hyper_threads_are_used_only_when_asked_for(write, monkeypatch):
    tiles = lambda **options: tiles_per_call(benday.Options(**options))
    assert tiles() == 16
    for cpu in range(16):
        siblings = f"{cpu % 8},{cpu % 8 + 8}"
        write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    assert [tiles(), tiles(concurrency=2), tiles(threads=12), tiles(threads=99)] == [8, 4, 12, 16]
    monkeypatch.setattr(machine, "_allowed_cpus", lambda: {0, 1, 2, 8})
    assert tiles() == 3


@pytest.mark.parametrize("target", ["neoverse-v1", "neoverse-v2", "neoverse-n2", "apple-m4"])
def test_code_for_arm_needs_no_sve(tmp_path, target):
    """NEON has no division of integers, which tempts LLVM."""
    model = make_model([make_node("Div", ["x", "x"], ["y"])], {"x": ("i8", [37])}, ["y"])
    onnx.save(model, tmp_path / "m.onnx")
    status, out, _ = benday_command(f"compile {tmp_path}/m.onnx --emit-ir asm --target {target}")
    assert status == 0 and "sdiv" in out and not re.search(r"\b[zp]\d+[./]", out)
