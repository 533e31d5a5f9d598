"""Sessions among threads, signals and forks. What could hang runs in a process of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import trainers
from numpy.testing import assert_allclose, assert_array_equal
from session_models import FEATURES, batch, classifier, logits, normal, run_python

import benday
from benday.api.compile import compilation
from benday.runtime.program import Program

PATIENCE = 60


@pytest.mark.parametrize("concurrency", [1, 3])
def test_calls_from_many_threads_get_their_own_results(concurrency, many_cores):
    options = benday.Options(threads=2 * concurrency, concurrency=concurrency)
    session = benday.InferenceSession(classifier(), options=options)

    def call(seed):
        x = normal(3 + 200 * (seed % 2), FEATURES, seed=seed)
        assert_allclose(session.run(None, {"x": x})[0], logits(x), atol=1e-5)

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(call, range(100)))


def test_as_many_calls_as_concurrency_says_run_at_once(monkeypatch):
    session = benday.InferenceSession(classifier(), options=benday.Options(concurrency=2))
    meeting, run, x = threading.Barrier(2, timeout=PATIENCE), Program.run, normal(3, FEATURES)
    session.compile({"x": x.shape})
    monkeypatch.setattr(Program, "run", lambda *arguments: (meeting.wait(), run(*arguments))[1])
    with ThreadPoolExecutor(2) as threads:
        for (y,) in threads.map(lambda _: session.run(None, {"x": x}), range(2)):
            assert_allclose(y, logits(x), atol=1e-5)


@contextmanager
def stalled_in_its_compile(call, *arguments):
    """Makes a call in another thread, whose first compile lasts until the block ends."""
    compiling, may_go_on = threading.Event(), threading.Event()

    def stall(name, module):
        if not compiling.is_set():
            compiling.set()
            assert may_go_on.wait(PATIENCE)

    compilation.observers.append(stall)
    try:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(call, *arguments)
            assert compiling.wait(PATIENCE)
            try:
                yield result
            finally:
                may_go_on.set()
    finally:
        compilation.observers.remove(stall)


def test_compiling_a_new_program_blocks_no_other_call():
    session, x = benday.InferenceSession(classifier()), normal(3, FEATURES)
    session.compile({"x": x.shape})
    with stalled_in_its_compile(session.run, ["logits", "sums"], {"x": x[:2]}) as other:
        for known_or_new in ["logits"], ["logits", "hidden"]:
            assert_allclose(session.run(known_or_new, {"x": x})[0], logits(x), atol=1e-5)
    assert_allclose(other.result()[0], logits(x[:2]), atol=1e-5)


def test_calls_that_need_one_program_compile_it_once():
    session, feed = benday.InferenceSession(classifier()), {"x": normal(3, FEATURES)}
    with trainers.watching("import") as compiles, ThreadPoolExecutor(4) as threads:
        list(threads.map(session.run, [None] * 4, [feed] * 4))
    assert len(compiles) == 1


@pytest.mark.parametrize(
    ("stalled", "keywords"), [("step", {"fetch": ["logits"]}), ("gradients", {}), ("evaluate", {})]
)
def test_a_trainer_goes_on_while_it_compiles(stalled, keywords):
    shared, alone = (trainers.trainer(trainers.mlp(stateful=True)) for _ in range(2))
    first, last = trainers.batch(rows=5), trainers.batch(rows=7)

    def work(trainer):
        trainer.step(first)
        trainer.weights["last.bias"] = trainer.run(None, {"x": first["x"]})[0][0]
        trainer.optimizer = benday.Adam(0.1, max_grad_norm=0.01)

    call = lambda trainer: getattr(trainer, stalled)(last, **keywords)
    shared.step(first), alone.step(first)
    with stalled_in_its_compile(call, shared) as other:
        work(shared)
    work(alone)
    trainers.assert_close(other.result(), call(alone), 0)
    trainers.assert_close(shared.weights, alone.weights, 0)


def test_a_step_blocks_no_call_while_it_compiles_for_a_value_that_it_has_measured():
    net = trainers.Layers()
    sums = net.op("CumSum", net.dense("x", 7, 5, "only", output="logits"), "axis")
    net.op("ReduceSum", sums, output="total", keepdims=0)
    model = net.model(["n", 7], ["logits", "total"], axis=("int64", []))
    trainer, x = benday.TrainingSession(model, "total", benday.SGD(1)), trainers.batch()["x"]
    feed = lambda axis: {"x": x, "axis": axis}
    start = trainer.weights["only.bias"]
    trainer.step(feed(0))
    with stalled_in_its_compile(trainer.step, feed(1)) as other:
        trainer.step(feed(0)), trainer.step(feed(0))
    other.result()
    down, across = sum(range(13)), 12 * np.arange(5, 0, -1)
    assert_allclose(start - trainer.weights["only.bias"], 3 * down + across, 1e-6)


def test_a_scalar_that_is_assigned_during_a_compile_is_not_lost():
    net = trainers.Layers()
    gain = net.constant(np.float32(2), "gain")
    net.op("Mul", net.dense("x", 7, 5, "only"), gain, output="logits")
    trainer, feed = trainers.trainer(net.model(["n", 7])), {"x": trainers.batch()["x"]}
    with stalled_in_its_compile(trainer.run, None, feed):
        trainer.weights["gain"] = 0
    assert not trainer.run(None, feed)[0].any()


def test_steps_from_many_threads_take_turns():
    loss, options = benday.CrossEntropy("logits"), benday.Options(concurrency=2)
    shared, alone = (benday.TrainingSession(classifier(), loss, options=options) for _ in range(2))

    def work(_):
        shared.step(batch())
        assert np.isfinite(shared.run(None, {"x": batch()["x"]})[0]).all()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(30)))
    for _ in range(30):
        alone.step(batch())
    assert_array_equal(shared.weights["w1"], alone.weights["w1"])


def test_ctrl_c_ends_a_call_and_leaves_the_last_whole_update():
    code = """
        import os, signal, threading, benday
        from session_models import *
        from benday.api.training.update import UPDATES

        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt(call, after):
            try:
                threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    call()
            except KeyboardInterrupt:
                pass

        session = benday.InferenceSession(counting_loop())
        assert session.run(None, {"trips": 3, "x": 1}) == [4]
        interrupt(lambda: session.run(None, {"trips": 2**62, "x": 1}), 0.2)
        fixed = benday.InferenceSession(counting_loop(trips=2**40))
        fixed.compile()
        interrupt(lambda: fixed.run(None, {"x": 1}), 0.2)
        for n in range(40):
            interrupt(lambda: session.run(None, {"trips": 3, "x": 1}), 0.002)
        assert session.run(None, {"trips": 3, "x": 1}) == [4]

        loss, feed = benday.CrossEntropy("logits"), batch(20_000)
        stopped, steady = (benday.TrainingSession(classifier(), loss) for _ in range(2))
        stopped.step(feed)
        for n in range(10):
            interrupt(lambda: stopped.step(feed), 0.003 * n + 0.002)
        for _ in range(stopped._runner.engine.store[UPDATES]):
            steady.step(feed)
        for trainer in stopped, steady:
            trainer.step(feed)
        print(all((stopped.weights[name] == steady.weights[name]).all() for name in weights()))
    """
    assert run_python(code) == "True\n"


def test_a_child_can_use_sessions_that_other_threads_were_using_at_the_fork():
    code = """
        import gc, itertools, os, signal, threading, time, benday
        from session_models import *

        options = benday.Options(cache=False)
        session = benday.InferenceSession(classifier(), options=options)
        trainer = benday.TrainingSession(classifier(), benday.CrossEntropy("logits"))

        def check(rows):
            x = normal(rows, FEATURES)
            assert abs(session.run(None, {"x": x})[0] - logits(x)).max() < 1e-5

        check(300), trainer.step(batch())
        done = threading.Event()

        def repeat(call):
            for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
                call(n)

        for call in check, lambda _: check(300), lambda _: trainer.step(batch()):
            threading.Thread(target=repeat, args=[call]).start()
        for _ in range(3):
            time.sleep(0.05)
            if not (child := os.fork()):
                signal.alarm(60)
                try:
                    check(300), check(1001), trainer.step(batch()), session.close()
                    os._exit(0 if gc.isenabled() else 2)
                finally:
                    os._exit(1)
            print(os.waitpid(child, 0)[1])
        done.set()
        check(300)
    """
    assert run_python(code).split() == ["0"] * 3
