"""Measures Benday beside its peers, alternately and in fresh processes, with two threads.

Without a section's flag it measures the main table. Models are built once, into the user's cache.
"""

import argparse
import importlib.metadata
import json
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import classical
import decoding
import exported
import growth
import llama_cpp
import many_cores
import narrow
import scaling
import speed
import startup
import streams
from measuring import THREADS, Effort, Row, Tables
from processes import Failed, fresh
from report import markdown
from stream_requests import STREAMS
from workloads import CACHE, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"rows of the main table: {', '.join(WORKLOADS)}")
    add("--rounds", type=int, default=3, help="fresh processes for each engine (default 3)")
    add("--seconds", type=float, default=1.0, help="of timed calls in each process (default 1)")
    optional_peers = ["openvino", "pytorch", "torch.compile"]
    add("--peer", action="append", default=[], choices=optional_peers, help="add a column")
    add("--startup", action="store_true", help="first results, peak memory and a small call")
    add("--exported", action="store_true", help="an exported object in a C program")
    add("--scaling", action="store_true", help="threads, stages, replicas, ranks, recomputation")
    add("--many-cores", action="store_true", help="the speed-up that schedules allow, to 128 tiles")
    add("--growth", action="store_true", help="compile time and memory at ten times the layers")
    varying = f"requests whose sizes vary: all, or some of {', '.join(STREAMS)}"
    add("--streams", nargs="*", choices=STREAMS, metavar="NAME", help=varying)
    add("--decoding", action="store_true", help="a token's time with a short and a long cache")
    add("--narrow", action="store_true", help="int8 and 4-bit files, and bfloat16")
    add("--llama-cpp", action="store_true", help="the 4-bit decoder's tokens per second")
    add("--classical", action="store_true", help="trees and a linear model from scikit-learn")
    add("--all", action="store_true", help="the main table and every section")
    add("--json", type=Path, default=CACHE / "results.json", help="where the results go")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def machine(peers: list[str]) -> Row:
    cpuinfo = Path("/proc/cpuinfo")
    described = cpuinfo.read_text().partition("model name\t: ")[2] if cpuinfo.exists() else ""
    packages = ["benday", "onnxruntime", "torch", *({"openvino"} & set(peers))]
    return {
        "Processor": described.partition("\n")[0] or platform.machine(),
        "Threads": THREADS,
        "FMA peak (GFLOP/s)": fresh("measuring.fma_peak", THREADS),
        **{package: importlib.metadata.version(package) for package in packages},
    }


def sections(arguments: argparse.Namespace) -> Iterator[Tables]:
    effort = Effort(arguments.rounds, arguments.seconds)
    yield {"Machine": [machine(arguments.peer)]}
    with_streams = arguments.streams is not None
    whole = {
        "decoding": decoding,
        "narrow": narrow,
        "llama_cpp": llama_cpp,
        "classical": classical,
        "startup": startup,
        "exported": exported,
        "scaling": scaling,
        "many_cores": many_cores,
        "growth": growth,
    }
    others = [section for flag, section in whole.items() if arguments.all or vars(arguments)[flag]]
    if arguments.all or arguments.names or not (with_streams or others):
        yield speed.measure(effort, arguments.names or list(WORKLOADS), arguments.peer)
    if arguments.all or with_streams:
        yield streams.measure(effort, arguments.streams or list(STREAMS))
    yield from (section.measure(effort) for section in others)


def main() -> None:
    arguments, tables = parse_arguments(), {}
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    try:
        for section in sections(arguments):
            print(markdown(section), end="\n\n", flush=True)
            tables |= section
            arguments.json.write_text(json.dumps(tables, indent=1))
    except (Failed, importlib.metadata.PackageNotFoundError) as failure:
        sys.exit(f"error: {failure}")
    print(f"Wrote {arguments.json}", file=sys.stderr)
    sys.exit(any("Failed" in row for rows in tables.values() for row in rows))


if __name__ == "__main__":
    main()
