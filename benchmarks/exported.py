"""An exported model in a C program, beside ONNX Runtime and Benday's own session in Python."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from engines import ENGINES
from measuring import THREADS, Effort, Row, Tables, difference, median_seconds, row_of
from processes import Failed, built, fresh
from workloads import WORKLOADS, Workload

DIMENSIONS = {"minilm-b1": (1, 128), "minilm-b8": (8, 128), "resnet50": ()}


def export(workload: Workload, folder: Path) -> None:
    import benday

    session = benday.InferenceSession(workload.path, options=benday.Options(threads=THREADS))
    session.export(folder / "model")
    for number, port in enumerate(session.get_inputs()):
        workload.feed()[port.name].tofile(folder / str(number))
    sources = Path(__file__).with_suffix(".c"), "model.o"
    subprocess.run(["cc", "-O2", "-I.", *sources, "-lm", "-pthread"], cwd=folder, check=True)


def steady(engine: str, workload: Workload, seconds: float) -> tuple[float, np.ndarray]:
    call, feed = ENGINES[engine](workload, THREADS), workload.feed()
    (output,) = call(feed)
    return median_seconds(call, [feed], seconds), output


def in_c(folder: Path, *arguments: object) -> tuple[float, float, float]:
    """Seconds to the first result, peak MiB, and the seconds of a later call."""
    command, launched = ["./a.out", *map(str, arguments)], time.time()
    process = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    if process.returncode:
        raise Failed(process.stderr)
    first, *later = map(float, process.stdout.split())
    peak = int(process.stderr.partition("VmHWM:")[2].split()[0]) / 2**10
    return first - launched, peak, statistics.median(later)


def compare(name: str, effort: Effort) -> Row:
    workload, rounds = built(WORKLOADS[name]), []
    _, expected = fresh("exported.steady", "onnxruntime", workload, 0)
    with tempfile.TemporaryDirectory() as where:
        fresh("exported.export", workload, folder := Path(where))
        for _ in range(effort.rounds):
            ours = in_c(folder, THREADS, effort.seconds, expected.nbytes, *DIMENSIONS[name])
            peer = fresh("startup.start_engine", "onnxruntime", workload, time.time())
            session, _ = fresh("exported.steady", "benday", workload, effort.seconds)
            rounds.append((*ours, *peer, session))
        found = np.fromfile(folder / "output", expected.dtype).reshape(expected.shape)
        size = (folder / "model.o").stat().st_size
    first, peak, call, peer_first, peer_peak, session = np.min(rounds, axis=0).tolist()
    return {
        "Object (KiB)": size // 2**10,
        "First result (s)": first,
        "Peer (s)": peer_first,
        "Time / peer": first / peer_first,
        "Peak (MiB)": peak,
        "Peer (MiB)": peer_peak,
        "A call / the session's": call / session,
        "Difference": difference([found], [expected]),
    }


def measure(effort: Effort) -> Tables:
    rows = [row_of("Workload", x, lambda x=x: compare(x, effort)) for x in DIMENSIONS]
    return {"Exported, from a C program": rows}
