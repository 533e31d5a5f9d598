import json
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
import trainers
from numpy.testing import assert_array_equal
from onnx.helper import make_node
from oracle import make_model
from session_models import CLASSES, FEATURES, HIDDEN, batch, classifier, counting_loop, normal
from typer.testing import CliRunner

import benday
from benday.api.cli import app
from benday.api.profile import peak
from benday.codegen.targets import host_target

NAME = '</svg><script>alert("&")</script>\x1b[2J'
FIRST_FLOPS = 2 * 12 * FEATURES * HIDDEN


@pytest.fixture(autouse=True)
def quick_peaks(monkeypatch):
    monkeypatch.setattr(peak, "STREAMED_BYTES", 1 << 20)
    monkeypatch.setattr(peak, "STEPS_PER_TILE", 1 << 10)


def trainer(**options):
    loss, options = benday.CrossEntropy("logits"), benday.Options(**options)
    return benday.TrainingSession(classifier(), loss, benday.Adam(0.1), options=options)


def test_rows_count_the_work_of_the_models_nodes():
    profile = benday.InferenceSession(classifier()).profile({"x": normal(12, FEATURES)})
    first, second = profile.rows
    assert (first.node, second.node, second.op_type) == ("first", "second", "MatMul")
    assert (first.flops, second.flops) == (FIRST_FLOPS, 2 * 12 * HIDDEN * CLASSES)
    columns = host_target().panel(CLASSES, np.dtype("f4"))
    assert second.bytes == 4 * (12 * HIDDEN + HIDDEN * columns + 12 * CLASSES)
    assert first.live_bytes == second.live_bytes == 4 * 12 * HIDDEN
    assert first.share_of_peak == pytest.approx(first.flops / first.seconds / profile.peak_flops)
    assert "second" in str(profile)


@pytest.mark.parametrize("options", [{"replicas": 2, "threads": 4}, {"stages": 2, "threads": 2}])
def test_calls_are_counted_once_however_the_tiles_share_them(options, many_cores, tmp_path):
    profile = trainer(accumulation=3, **options).profile(batch(12), runs=1)
    forward = next(x for x in profile.rows if x.node == "first" and x.flops >= FIRST_FLOPS)
    assert (forward.calls, forward.flops) == (3 * options.get("replicas", 1), FIRST_FLOPS)
    profile.save_html(tmp_path / "report.html")
    assert ("stage 1" in (tmp_path / "report.html").read_text()) == ("stages" in options)


def test_profiling_a_step_changes_nothing():
    profiled, plain = trainer(), trainer()
    for session in profiled, plain:
        session.step(batch())
    kinds = {row.op_type for row in profiled.profile(batch()).rows}
    assert "Adam update" in kinds and any(kind.endswith("gradient") for kind in kinds)
    assert profiled.step(batch())["loss"] == plain.step(batch())["loss"]
    assert_array_equal(profiled.weights["w1"], plain.weights["w1"])


def test_names_stay_text_in_the_table_the_report_and_the_trace(tmp_path):
    profile = benday.InferenceSession(classifier(first=NAME)).profile({"x": normal(3, FEATURES)})
    assert "\x1b" not in str(profile)
    profile.save_html(tmp_path / "report.html")
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert "script" not in tags and tags.count("svg") == 3 and NAME in texts
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {x["name"] for x in events if x["ph"] == "X" and x["dur"] >= 0} == {NAME, "second"}


def test_a_trace_that_overflows_says_so():
    profile = benday.InferenceSession(counting_loop()).profile({"trips": 70_000, "x": 0}, runs=1)
    assert "Only the first" in str(profile)


@pytest.mark.parametrize(("op", "size"), [("NonZero", 5), ("Relu", 0)])
def test_shapes_that_depend_on_data_and_programs_without_kernels(op, size, tmp_path):
    feed = {"x": np.ones(size, "f4")}
    session = benday.InferenceSession(make_model([make_node(op, ["x"], ["y"])], feed, ["y"]))
    profile = session.profile(feed)
    profile.save_html(tmp_path / "report.html")
    assert bool(profile.rows) == bool(size) and "kernels" in str(profile)


@pytest.mark.parametrize("flags", [[], ["--loss", "cross-entropy"]])
def test_the_command(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "m.onnx")
    files = ["--html", "report.html", "--trace", "trace.json"]
    done = CliRunner().invoke(app, ["profile", "m.onnx", "--shape", "x=6x37", *files, *flags])
    assert done.exit_code == 0 and "second" in done.stdout
    assert ("gradient" in done.stdout) == bool(flags)
    assert all("second" in (tmp_path / name).read_text() for name in files[1::2])


def test_totals_by_phase_op_and_module():
    found = trainers.trainer(trainers.mlp(), benday.AdamW(max_grad_norm=1)).profile(
        trainers.batch()
    )
    phases = {(row.op_type, row.phase) for row in found.rows}
    expected = ("MatMul", "forward"), ("MatMul gradient", "backward"), ("AdamW update", "update")
    assert phases >= {*expected} and "ms by phase" in str(found)
    assert {"first", "second", "last"} <= found.totals("module").keys()
    total = sum(row.seconds for row in found.rows)
    assert sum(found.totals("op_type").values()) == pytest.approx(total)
