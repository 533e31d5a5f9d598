"""The main table: the time of one call or one training step, beside the peers'."""

import time
from collections.abc import Sequence
from functools import partial

from engines import ENGINES, ENVIRONMENTS, TRAINERS
from measuring import (
    FEWEST_CALLS,
    THREADS,
    Effort,
    Row,
    Tables,
    difference,
    median_seconds,
    row_of,
    with_mean,
)
from processes import Failed, built, empty_code_cache, fresh
from workloads import CHECKED_STEPS, GROUPS, Workload

OUTPUT_TOLERANCE = 1e-4
LOSS_TOLERANCE = 1e-3
"""Wider, since each step builds on the rounding of those before it."""


def time_engine(engine: str, workload: Workload, seconds: float, steps: int) -> Row:
    """The results of the first `steps` calls, which also warm it up, and then its speed."""
    batches, start = workload.batches(), time.perf_counter()
    call = ENGINES[engine](workload, THREADS)
    results = call(batches[0])
    first = time.perf_counter() - start
    results += [y for batch in batches[1:steps] for y in call(batch)]
    return {"results": results, "first": first, "time": median_seconds(call, batches, seconds)}


def alternate(engines: list[str], workload: Workload, effort: Effort) -> dict[str, list[Row]]:
    runs: dict[str, list[Row]] = {engine: [] for engine in engines}
    with empty_code_cache() as cache:
        for round in range(effort.rounds):
            for engine in engines:
                call = engine, workload, effort.seconds, FEWEST_CALLS if round else CHECKED_STEPS
                environment = cache | ENVIRONMENTS.get(engine, {})
                runs[engine].append(fresh("speed.time_engine", *call, environment=environment))
    return runs


def compare(workload: Workload, extra_peers: Sequence[str], effort: Effort) -> Row:
    engines = list(dict.fromkeys(["benday", workload.peer, *extra_peers]))
    engines = [engine for engine in engines if engine in TRAINERS or not workload.optimizer]
    runs = alternate(engines, built(workload), effort)
    results = {engine: runs[engine][0]["results"] for engine in engines}
    errors = {engine: difference(results[engine], results[workload.peer]) for engine in engines}
    for engine, error in errors.items():
        if error > (LOSS_TOLERANCE if workload.optimizer else OUTPUT_TOLERANCE):
            raise Failed(f"{engine} differs from {workload.peer} by {error:.1e}")
    times = {engine: min(run["time"] for run in runs[engine]) for engine in engines}
    gflop = int((workload.folder / "flops").read_text()) / 1e9
    return {
        "GFLOP": gflop,
        "benday (ms)": 1e3 * times["benday"],
        "Peer": workload.peer,
        "Peer (ms)": 1e3 * times[workload.peer],
        **{f"{engine} (ms)": 1e3 * times[engine] for engine in engines if engine in extra_peers},
        "Speed-up": times[workload.peer] / times["benday"],
        "FMA peak (%)": None,
        "Cold compile (s)": runs["benday"][0]["first"],
        "Difference": errors["benday"],
    }


def measure(effort: Effort, names: Sequence[str], extra_peers: Sequence[str]) -> Tables:
    tables: Tables = {}
    peak = 0.0
    for title, group in GROUPS.items():
        rows = []
        for name in (name for name in group if name in names):
            rows.append(
                row_of("Workload", name, partial(compare, group[name], extra_peers, effort))
            )
            if "Failed" not in rows[-1]:
                peak = max(peak, *(fresh("measuring.fma_peak", THREADS) for _ in range(2)))
        if rows:
            tables[title] = with_mean(rows)
    # A shared machine's peak comes and goes. The times are the best seen, so the peak is too.
    for row in (row for rows in tables.values() for row in rows if "GFLOP" in row):
        row["FMA peak (%)"] = 1e5 * row["GFLOP"] / row["benday (ms)"] / peak
    return tables
