"""The variables in a `.popef` file load in every later release. Its programs may be discarded.

`stored/` has files of each format, written by the release that introduced it: `session()` after one
run on ones and a `modelToHost`. Never write them again.
"""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import SUM, W, construct, hardware, quadratic, read, run

import popart
from benday.api.compile import cache

STORED = Path(__file__).parent / "stored"
FILES = [f"{kind}-{number}.popef" for kind in ("executable", "variables") for number in (1, 2)]
MOMENTUM = popart.SGD({"defaultMomentum": (0.5, True)})
ONES = {"x": np.ones_like(W)}


def session(weight=W, optimizer=MOMENTUM, **fields):
    builder, loss = quadratic(weight)
    return construct(builder, [loss], loss, optimizer, device=hardware(), **fields)


def loaded(session, path):
    session.loadExecutable(path)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def was_compiled(session):
    return session._serializeIr() != ""


@pytest.mark.parametrize("file", FILES)
def test_training_resumes_from_every_format(file):
    resumed = loaded(session(np.zeros_like(W)), STORED / file)
    assert_allclose(read(resumed, "w"), 0.8 * W, 1e-6)
    assert_allclose(read(resumed, "Accl___w"), W, 1e-6)
    run(resumed, ONES)
    assert_allclose(read(resumed, "w"), 0.54 * W, 1e-5)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("other", [{"weight": W[:2]}, {"optimizer": popart.ConstSGD(0.1)}])
def test_a_file_with_other_variables_is_refused(file, other):
    with pytest.raises(popart.popart_exception, match="was compiled for another model"):
        session(**other).loadExecutable(STORED / file)


@pytest.mark.parametrize("file", ["executable-1.popef", "executable-2.popef", "variables-2.popef"])
def test_a_file_for_other_ops_is_refused(file):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(W), "x")
    y = builder.aiOnnx.add([x, builder.addInitializedInputTensor(W, "w")])
    loss = builder.aiGraphcore.identityloss([y], SUM)
    with pytest.raises(popart.popart_exception, match="was compiled for another model"):
        construct(builder, [loss], loss, MOMENTUM, device=hardware()).loadExecutable(STORED / file)


def test_programs_are_used_only_where_they_are_still_right(tmp_path, monkeypatch):
    session().compileAndExport(tmp_path)
    assert not was_compiled(loaded(session(2 * W), tmp_path))
    assert was_compiled(loaded(session(batches=2), tmp_path))
    faster = popart.SGD({"defaultMomentum": (0.9, True)})
    assert was_compiled(loaded(session(optimizer=faster), tmp_path))
    for stamp in (cache, "_STAMP", "later"), ("popart.lowering.step.source_hash", lambda: "later"):
        with monkeypatch.context() as patch:
            patch.setattr(*stamp)
            later = loaded(session(2 * W), tmp_path)
            assert was_compiled(later)
            assert_array_equal(read(later, "w"), W)


def test_a_program_is_not_used_with_other_values_of_what_it_compiled_in(tmp_path):
    def scaling(factor):
        builder = popart.Builder()
        x = builder.addInputTensor(popart.TensorInfo(W), "x")
        y = builder.aiOnnx.mul([x, builder.addInitializedInputTensor(np.float32(factor))])
        return construct(builder, [y], device=hardware())

    scaling(2).compileAndExport(tmp_path)
    assert_array_equal(run(loaded(scaling(3), tmp_path), {"x": W})["Mul:0"], 3 * W)


def test_unreadable_files_say_why(tmp_path):
    good = (STORED / "variables-2.popef").read_bytes()
    nonsense = b"Benday executable, format 2\n" + hashlib.sha256(b"[]").digest() + b"[]"
    cases = {
        good[:-1]: "is damaged",
        nonsense: "is damaged",
        good.replace(b"format 2", b"format 99"): "later version",
    }
    for data, message in cases.items():
        (file := tmp_path / "x.popef").write_bytes(data)
        with pytest.raises(popart.popart_exception, match=message):
            session().loadExecutable(file)
