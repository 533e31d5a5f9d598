"""What code that was written for ONNX Runtime relies on, and what Benday adds to it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from oracle import make_model
from session_models import FEATURES, classifier, logits, normal, weights

import benday
from benday.runtime import loaded

X = normal(5, FEATURES)


def two_inputs():
    nodes = [make_node("Neg", ["a"], ["minus"]), make_node("Add", ["minus", "b"], ["y"], "sum")]
    return make_model(nodes, {"a": ("f4", ["n"]), "b": ("f4", ["n"])}, ["y"])


def test_the_same_code_runs_on_onnx_runtime_and_on_benday(tmp_path):
    model = onnx.shape_inference.infer_shapes(classifier())
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "a classifier"
    onnx.helper.set_model_props(model, {"classes": "7"})
    onnx.save(model, path := tmp_path / "m.onnx")

    def use(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        assert "CPUExecutionProvider" in ort.get_available_providers()
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        session.get_inputs()[0].shape[0] = 1
        ports = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        meta = session.get_modelmeta()
        facts = meta.producer_name, meta.graph_name, meta.version, meta.description
        (y,) = session.run(output_names=[], input_feed={"x": X}, run_options=None)
        return y, ports, facts, meta.custom_metadata_map, session.get_providers()

    (ours, *our_facts), (theirs, *their_facts) = use(benday), use(onnxruntime)
    assert_allclose(ours, theirs, atol=1e-5)
    assert our_facts == their_facts


def test_an_inner_tensor_needs_only_the_inputs_that_it_depends_on():
    session = benday.InferenceSession(two_inputs())
    assert_array_equal(session.run(["minus"], {"a": X[0]})[0], -X[0])
    with pytest.raises(benday.InputError, match='lacks the input "b"'):
        session.run(None, {"a": X[0]})


def test_an_initializer_that_is_an_input_can_be_overridden():
    inputs = {"x": X[0], "offset": X[1]}
    model = make_model([make_node("Add", ["x", "offset"], ["y"])], inputs, ["y"], {"offset": X[1]})
    session = benday.InferenceSession(model)
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [x.name for x in session.get_overridable_initializers()] == ["offset"]
    for feed, offset in ({}, X[1]), ({"offset": X[2]}, X[2]), ({}, X[1]):
        assert_array_equal(session.run(None, {"x": X[0], **feed})[0], X[0] + offset)


def test_results_belong_to_the_caller_even_if_they_are_inputs_weights_or_repeated():
    session, x = benday.InferenceSession(classifier()), X.copy()
    names, expected = ["logits", "x", "w1", "logits"], [logits(X), X, weights()["w1"], logits(X)]
    for _ in range(2):
        results = session.run(names, {"x": x})
        session.run(names, {"x": x + 1})
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, atol=1e-5)
            result.fill(np.nan)
    assert_array_equal(x, X)


def test_one_compile_serves_every_size_and_order_of_the_feed(compilations):
    session = benday.InferenceSession(two_inputs())
    session.compile({"a": [3], "b": (np.int64(3),)})
    assert len(compilations) == 1
    for size in 3, 0, 11, 3, 11:
        a, b = X[:2, :size]
        for feed in {"a": a, "b": b}, {"b": b, "a": a}:
            assert_array_equal(session.run(None, feed)[0], b - a)
    assert len(compilations) == 1


def test_the_least_recently_used_program_is_dropped(compilations, monkeypatch, tmp_path):
    monkeypatch.setattr(loaded, "KEPT_PROGRAMS", 2)
    onnx.save(classifier(), tmp_path / "m.onnx")
    session = benday.InferenceSession(tmp_path / "m.onnx")
    a, b, c = ["logits"], ["logits", "sums"], ["logits", "hidden"]
    for names, count in (a, 1), (b, 2), (a, 2), (c, 3), (a, 3), (b, 4):
        assert_allclose(session.run(names, {"x": X})[0], logits(X), atol=1e-5)
        assert len(compilations) == count


@pytest.mark.parametrize("shapes", [None, {"x": (-1, FEATURES)}, {"x": 3}, {"x": (1.5, 2)}, [1]])
def test_compile_needs_whole_shapes(shapes):
    with pytest.raises(benday.InputError, match="shape"):
        benday.InferenceSession(classifier()).compile(shapes)


def test_a_closed_session_says_so():
    with benday.InferenceSession(classifier()) as session:
        (y,) = session.run(None, {"x": X})
    session.close()
    assert_allclose(y, logits(X), atol=1e-5)
    calls = lambda: session.run(None, {"x": X}), lambda: session.compile({"x": X.shape})
    for call in (*calls, lambda: session.profile({"x": X})):
        with pytest.raises(benday.InputError, match="closed"):
            call()


def test_feeds_may_be_lists_strided_unaligned_or_read_only():
    session = benday.InferenceSession(classifier())
    unaligned = np.frombuffer(b"\0" + X.tobytes(), "f4", offset=1).reshape(X.shape)
    for x in X.tolist(), np.asfortranarray(X), X.astype(">f8"), unaligned:
        assert_allclose(session.run(None, {"x": x})[0], logits(X), atol=1e-5)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {}, 'lacks the input "x"'),
        (None, {"x": X, "z": X}, 'no input "z"'),
        (None, [X], "maps input names"),
        (None, {"x": X[0]}, "rank must be 2"),
        (None, {"x": X[:, 1:]}, "axis 1 must have the size 37"),
        (None, {"x": "text"}, "real numbers"),
        (None, {"x": None}, "real numbers"),
        (["logit"], {"x": X}, 'did you mean "logits"'),
        ([3], {"x": X}, "no output"),
        ("logits", {"x": X}, "list of names"),
        ([["logits"]], {"x": X}, "list of names"),
        (0, {"x": X}, "list of names"),
    ],
)
def test_a_bad_call_names_its_fault(names, feed, message):
    with pytest.raises(benday.InputError, match=message):
        benday.InferenceSession(classifier()).run(names, feed)


def test_sizes_that_do_not_fit_each_other_are_shown():
    with pytest.raises(benday.InputError, match=r'"sum".*"a" is float32\[3\].*"b" is float32\[4\]'):
        benday.InferenceSession(two_inputs()).run(None, {"a": X[0, :3], "b": X[0, :4]})


def test_the_feed_is_not_blamed_for_shapes_that_the_model_fixes():
    feed = {"a": X[0, :3], "b": X[0, :4]}
    model = make_model([make_node("Add", ["a", "b"], ["y"])], feed, ["y"])
    with pytest.raises(benday.ModelError) as caught:
        benday.InferenceSession(model).run(None, feed)
    assert not isinstance(caught.value, benday.InputError)


def test_a_session_works_after_an_index_out_of_range():
    model = make_model(
        [make_node("Gather", ["t", "i"], ["y"])], {"i": ("i8", [2])}, ["y"], {"t": X}
    )
    session = benday.InferenceSession(model)
    with pytest.raises(benday.InputError, match="Gather"):
        session.run(None, {"i": [0, 5]})
    assert_array_equal(session.run(None, {"i": [4, -5]})[0], X[[4, 0]])


def test_unsupported_ops_raise_at_construction():
    model = make_model([make_node("NoSuchOp", ["x"], ["y"])], {"x": X}, ["y"])
    with pytest.raises(benday.UnsupportedError, match="NoSuchOp"):
        benday.InferenceSession(model)


HUGE = 10**14
TOO_LARGE = {
    "Expand": {"x": np.float32(1), "shape": np.array([10**7, 10**7])},
    "ConstantOfShape": {"shape": np.array([HUGE])},
    "Range": {"start": np.int64(0), "limit": np.int64(HUGE), "step": np.int64(1)},
    "Tile": {"x": X[0], "repeats": np.array([HUGE])},
    "Pad": {"x": X[0], "pads": np.array([0, HUGE])},
    "OneHot": {"i": np.array([1]), "depth": np.int64(HUGE), "values": X[0, :2]},
    "HannWindow": {"size": np.int64(HUGE)},
}


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("op", TOO_LARGE)
def test_a_result_larger_than_memory_is_a_resource_error(op, is_fed):
    operands = TOO_LARGE[op]
    feed, constants = (operands, {}) if is_fed else ({}, operands)
    model = make_model([make_node(op, list(operands), ["y"])], feed, ["y"], constants)
    with pytest.raises(benday.ResourceError, match="memory"):
        benday.InferenceSession(model).run(None, feed)


def test_working_memory_larger_than_memory_is_a_resource_error():
    nodes = [
        make_node("Expand", ["x", "shape"], ["wide"]),
        make_node("CumSum", ["wide", "axis"], ["sums"]),
        make_node("ReduceMax", ["sums"], ["y"]),
    ]
    constants = {"shape": np.array([HUGE]), "axis": np.int64(0)}
    session = benday.InferenceSession(make_model(nodes, {"x": ("f4", [1])}, ["y"], constants))
    with pytest.raises(benday.ResourceError, match="GiB of memory"):
        session.run(None, {"x": [1]})
