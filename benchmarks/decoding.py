"""How the time of a decoded token grows with the cache, beside what reading memory costs."""

import statistics
import time

import numpy as np
from measuring import THREADS, Effort, Row, Tables, seconds_of
from processes import empty_code_cache, fresh
from stream_requests import STREAMS, generate, text
from streams import open_stream

SHORT, LONG = 100, 1000
TOKENS = 40
"""Are timed in a generation, half before the cache has its nominal length and half after."""
ENGINES = "benday", "onnxruntime"


def bandwidth() -> float:
    from benday.api.profile.peak import measure_bandwidth

    time.sleep(0.2)  # Until the engine's threads have stopped spinning.
    return measure_bandwidth(THREADS)


def time_tokens(engine: str, seconds: float) -> Row:
    """The median time of a token at each length, and the bytes that a token adds to the cache.

    A shared host's bandwidth changes by the minute, so it is measured after each generation.
    """
    (decoder,), random = open_stream(engine, STREAMS["llama"]), np.random.default_rng(0)
    times: dict[int, list[float]] = {SHORT: [], LONG: []}
    end, rates = time.perf_counter() + 4 * seconds, []
    while not times[LONG] or time.perf_counter() < end:
        for length, found in times.items():
            steps = generate(text(random, length - TOKENS // 2, TOKENS), decoder)
            token_bytes = sum(x[:, :, 0].nbytes for x in next(steps)[1:])
            found += [seconds_of(next, steps) for _ in range(TOKENS)]
            rates.append(bandwidth())
    medians = {n: statistics.median(found) for n, found in times.items()}
    return {"bytes": token_bytes, "rate": statistics.median(rates)} | medians


def measure(effort: Effort) -> Tables:
    weights = int((STREAMS["llama"].built().folder / "weight_bytes").read_text())
    runs: dict[str, list[Row]] = {engine: [] for engine in ENGINES}
    with empty_code_cache() as cache:
        for _ in range(effort.rounds):
            for engine, found in runs.items():
                call = engine, effort.seconds
                found.append(fresh("decoding.time_tokens", *call, environment=cache))

    def row(engine: str) -> Row:
        best = min(runs[engine], key=lambda run: run[SHORT] + run[LONG])
        times, token_bytes, rate = {n: best[n] for n in (SHORT, LONG)}, best["bytes"], best["rate"]
        shares = {n: (weights + n * token_bytes) / times[n] / rate for n in times}
        return {
            "Engine": engine,
            **{f"Cache of {n} (ms)": 1e3 * times[n] for n in times},
            "Extra (ms)": 1e3 * (times[LONG] - times[SHORT]),
            "Reading the extra (ms)": 1e3 * (LONG - SHORT) * token_bytes / rate,
            "Bandwidth (GB/s)": rate / 1e9,
            **{f"Share at {n} (%)": 100 * shares[n] for n in times},
        }

    return {"One decoded token": [row(engine) for engine in ENGINES]}
