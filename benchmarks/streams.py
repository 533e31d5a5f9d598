"""Streams of requests whose sizes vary, timed from creating the session to its last answer."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
from engines import ENVIRONMENTS, Call, inference_session, open_benday
from measuring import THREADS, Effort, Row, Tables, difference, peak_memory, row_of, with_mean
from processes import Failed, empty_code_cache, fresh
from stream_requests import GROUPS, Answers, Stream
from workloads import LABELS, Feed


def import_engine(engine: str, stream: Stream) -> None:
    """What a program imports before it makes a session. Imports after that are timed."""
    if engine == "pytorch":
        __import__("stream_models")
        __import__("torch._dynamo")  # The first optimizer would import it.
        if stream.adapted:
            __import__("peft")
    else:
        getattr(__import__(engine), "TrainingSession" if stream.optimizer else "InferenceSession")


def pytorch_trainer(stream: Stream) -> Call:
    """Tuned as in engines.py."""
    import torch

    torch.set_num_threads(THREADS)
    module, (kind, settings) = pytorch_module(stream), stream.optimizer
    trained = [x for x in module.parameters() if x.requires_grad]
    optimizer = getattr(torch.optim, kind)(trained, fused=True, **settings)

    def step(feed: Feed) -> list[np.ndarray]:
        inputs = {name: torch.from_numpy(x) for name, x in feed.items()}
        labels = inputs.pop(LABELS)
        optimizer.zero_grad()
        logits = module(**inputs)
        if labels.ndim > 1:  # As transformers does, it shifts the labels and not the logits.
            labels = torch.nn.functional.pad(labels, (-1, 1), value=-100)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return [loss.detach().numpy()]

    return step


def pytorch_module(stream: Stream):
    from stream_models import Classifier, distilgpt2

    if not stream.adapted:
        return Classifier(stream.folder)
    from peft import PeftModel

    adapted = lambda x: PeftModel.from_pretrained(x, stream.folder / "lora", is_trainable=True)
    if stream.model == "adapted_decoder":
        return adapted(distilgpt2()).eval()
    module = Classifier(stream.folder)
    module.encoder = adapted(module.encoder)
    return module.eval()


def lora_trainer(stream: Stream) -> Call:
    import benday

    kind, settings = stream.optimizer
    trainer = benday.TrainingSession(
        stream.path,
        benday.CrossEntropy("logits", shift=int(stream.model == "adapted_decoder")),
        getattr(benday, kind)(**settings),
        lora=benday.LoRA(targets=stream.adapted),
        options=benday.Options(threads=THREADS),
    )
    trainer.load_adapter(stream.folder / "lora")
    return lambda feed: [trainer.step(feed)["loss"]]


def open_stream(engine: str, stream: Stream) -> list[Call]:
    if engine == "pytorch":
        return [pytorch_trainer(stream)]
    if stream.optimizer:
        return [lora_trainer(stream) if stream.adapted else open_benday(stream, THREADS)]
    sessions = (inference_session(engine, str(stream.folder / x), THREADS) for x in stream.files)
    return [partial(session.run, None) for session in sessions]


def answers(engine: str, stream: Stream, requests: Sequence[Feed]) -> Answers:
    calls = open_stream(engine, stream)
    for request in requests:
        yield from stream.answer(request, *calls)


@contextmanager
def counting_compiles() -> Iterator[mock.Mock]:
    """Gives a counter of them. This imports the compiler, which a warm start does not."""
    from benday.api.compile.compilation import Compilation

    compile, counter = Compilation.executable, mock.Mock()

    def counted(compilation):
        counter()
        return compile(compilation)

    with mock.patch.object(Compilation, "executable", counted):
        yield counter


def warm(stream: Stream) -> Row:
    """Answers one request that is not in the stream. The time is that of the first answer."""
    request, start = stream.other_request(), time.perf_counter()
    with counting_compiles() as counter:
        times = [time.perf_counter() - start for _ in answers("benday", stream, [request])]
    return {"first": times[0], "compiles": counter.call_count}


def check(stream: Stream) -> Row:
    """Runs both engines in step and untimed, so that no timed process has to keep its answers."""
    requests, errors = stream.requests(), [0.0]
    both = (answers(engine, stream, requests) for engine in ("benday", stream.peer))
    with counting_compiles() as counter:
        for ours, theirs in zip(*both, strict=True):
            # Equal arrays may be empty or all zeros, and then have no largest value to divide by.
            pairs = zip(ours, theirs, strict=True)
            errors += [difference([x], [y]) for x, y in pairs if not np.array_equal(x, y)]
    return {"difference": max(errors), "compiles": counter.call_count}


def time_engine(engine: str, stream: Stream) -> tuple[float, float]:
    """The time, and the peak memory."""
    import_engine(engine, stream)
    requests, start = stream.requests(), time.perf_counter()
    for _ in answers(engine, stream, requests):
        end = time.perf_counter()
    return end - start, peak_memory()


@contextmanager
def warmed_code_cache(stream: Stream) -> Iterator[tuple[dict[str, str], Row]]:
    """Each is used once, since a process leaves in it whatever the stream made it compile."""
    with empty_code_cache() as cache:
        yield cache, fresh("streams.warm", stream, environment=cache)


def compare(stream: Stream, effort: Effort) -> Row:
    with warmed_code_cache(stream) as (cache, warming):
        checked = fresh("streams.check", stream, environment=cache)
    if checked["difference"] > stream.tolerance:
        raise Failed(f"benday differs from {stream.peer} by {checked['difference']:.1e}")
    compiles = warming["compiles"] + checked["compiles"]
    return timed(stream, effort) | {"Compiles": compiles, "Difference": checked["difference"]}


def timed(stream: Stream, effort: Effort) -> Row:
    run, rounds = partial(fresh, "streams.time_engine"), []
    for _ in range(effort.rounds):
        with warmed_code_cache(stream) as (cache, warming):
            ours = run("benday", stream, environment=cache)
        theirs = run(stream.peer, stream, environment=ENVIRONMENTS.get(stream.peer))
        rounds.append((*ours, *theirs, warming["first"]))
    ours, memory, theirs, peer_memory, cold = map(float, np.min(rounds, axis=0))
    return {
        "Requests": stream.count,
        "benday (s)": ours,
        "Peer": stream.peer,
        "Peer (s)": theirs,
        "Speed-up": theirs / ours,
        "Memory / peer": memory / peer_memory,
        "Cold compile (s)": cold,
    }


def measure(effort: Effort, names: Sequence[str]) -> Tables:
    tables: Tables = {}
    compare_built = lambda stream: compare(stream.built(), effort)
    for title, group in GROUPS.items():
        rows = [
            row_of("Stream", name, partial(compare_built, stream))
            for name, stream in group.items()
            if name in names
        ]
        if rows:
            tables[title] = with_mean(rows)
    return tables
