"""Ops that are defined by the model, by the standard's bodies, or by the user."""

import numpy as np
import pytest
from onnx import AttributeProto, helper
from onnx.helper import make_node
from oracle import check_gradients, make_model, onnx_runtime, run

from benday.api.extend import functions
from benday.api.extend.ops import register_op
from benday.frontend.coverage import require_supported, unsupported
from benday.frontend.network import Network
from benday.frontend.registry import RULES
from benday.support.errors import InputError, ModelError, UnsupportedError

X = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("f4")


def function(name, inputs, outputs, nodes, opset=17, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("d", 1)]
    return helper.make_function("d", name, inputs, outputs, nodes, opsets, **options)


def call(name, inputs, outputs, **attributes):
    return make_node(name, inputs, outputs, domain="d", **attributes)


def referring(node, name, to):
    node.attribute.add(name=name, ref_attr_name=to, type=AttributeProto.FLOAT)
    return node


def with_functions(nodes, outputs, *defined, x=X):
    model = make_model(nodes, {"x": x}, outputs)
    model.opset_import.add(domain="d", version=1)
    model.functions.extend(defined)
    return model


def test_attributes_pass_through_nested_calls_or_take_defaults():
    body = [referring(make_node("LeakyRelu", ["a"], ["b"]), "alpha", "slope")]
    default = [helper.make_attribute("slope", 0.25)]
    inner = function("Leak", ["a"], ["b"], body, attribute_protos=default)
    body = [make_node("Neg", ["t"], ["b"]), referring(call("Leak", ["a"], ["t"]), "slope", "s")]
    outer = function("Outer", ["a"], ["b"], body, attributes=["s"])
    nodes = [call("Outer", ["x"], ["t"], s=0.5), call("Outer", ["x"], ["b"])]
    given, defaulted = run(with_functions(nodes, ["t", "b"], outer, inner), {"x": X})
    np.testing.assert_array_equal(given, -np.maximum(X, 0.5 * X))
    np.testing.assert_array_equal(defaulted, -np.maximum(X, 0.25 * X))


def test_overloads_and_omitted_inputs_and_outputs():
    body = [make_node("Clip", ["a", "low", "high"], ["b"]), make_node("Neg", ["b"], ["c"])]
    clip = function("F", ["a", "low", "high"], ["b", "c"], body, overload="clip")
    same = function("F", ["a"], ["a"], [], overload="same")
    nodes = [
        make_node("Constant", [], ["top"], value_float=0.5),
        call("F", ["x", "", "top"], ["", "t"], overload="clip"),
        call("F", ["t"], ["u"], overload="clip"),
        call("F", ["u"], ["y"], overload="same"),
    ]
    (y,) = run(with_functions(nodes, ["y"], clip, same), {"x": X})
    np.testing.assert_array_equal(y, -np.minimum(X, 0.5))


def test_a_function_has_its_own_opset():
    old = function("Old", ["a"], ["b"], [make_node("Softmax", ["a"], ["b"], axis=1)], opset=11)
    nodes = [call("Old", ["x"], ["y"]), make_node("Softmax", ["x"], ["z"], axis=1)]
    y, z = run(with_functions(nodes, ["y", "z"], old), {"x": X})
    np.testing.assert_allclose(y, np.exp(X) / np.exp(X).sum((1, 2), keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(z, np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-5)


def test_an_error_names_the_node_within_the_call():
    bad = function("F", ["a"], ["b"], [make_node("Transpose", ["a"], ["b"], "swap", perm=[7])])
    with pytest.raises(ModelError, match='"head/swap"'):
        run(with_functions([call("F", ["x"], ["head"])], ["head"], bad), {"x": X})


@pytest.mark.parametrize(
    ("op_type", "inputs", "opset", "attributes"),
    [
        ("Selu", ["x"], 18, {"gamma": 2.0}),
        ("HardSwish", ["x"], 17, {}),
        ("Gelu", ["x"], 20, {"approximate": "tanh"}),
        ("Clip", ["x", "", "top"], 13, {}),
        ("LayerNormalization", ["x", "scale"], 18, {"epsilon": 0.1}),
    ],
)
def test_an_op_without_a_rule_uses_its_standard_body(
    monkeypatch, op_type, inputs, opset, attributes
):
    monkeypatch.delitem(RULES, ("", op_type), raising=False)
    weights = {"top": np.float32(0.3), "scale": X[0, 0]}
    nodes = [make_node(op_type, inputs, ["y"], **attributes)]
    model = make_model(nodes, {"x": X}, ["y"], weights, opset)
    assert not unsupported(Network(model))
    np.testing.assert_allclose(run(model, {"x": X}), onnx_runtime(model, {"x": X}), atol=1e-5)


def test_every_unsupported_op_is_named_at_once():
    output = [helper.make_empty_tensor_value_info("t")]
    branch = helper.make_graph([call("InBranch", ["b"], ["t"])], "g", [], output)
    nodes = [
        call("Odd", ["x"], ["a"]),
        call("Odd", ["a"], ["b"]),
        call("Unread", ["x"], ["unread"]),
        make_node("If", ["x"], ["c"], then_branch=branch, else_branch=branch),
        call("F", ["c"], ["y"]),
    ]
    defined = function("F", ["a"], ["b"], [call("InFunction", ["a"], ["b"])])
    network = Network(with_functions(nodes, ["y"], defined))
    found = {op.op_type: op.nodes for op in unsupported(network)}
    assert found == {"Odd": ["a", "b"], "InBranch": ["t", "t"], "InFunction": ["F/b"]}
    with pytest.raises(UnsupportedError, match=r'(?s)Odd \(d, opset 1\) at nodes "a", "b".*InFun'):
        require_supported(network)


def test_an_op_of_ones_own_runs_and_has_a_gradient(monkeypatch):
    monkeypatch.setitem(RULES, ("d", "Snake"), [])

    @register_op("Snake", domain="d")
    def snake(x, *, rate=1.0):
        return x + functions.sin(rate * x) * functions.sin(rate * x) / rate

    register_op("Snake", domain="d", since=2)(lambda x, rate: x)
    x = X.astype("f8")
    model = with_functions([call("Snake", ["x"], ["y"], rate=2.0)], ["y"], x=x)
    np.testing.assert_allclose(run(model, {"x": x})[0], x + np.sin(2 * x) ** 2 / 2)
    check_gradients(model, {"x": x})
    with pytest.raises(InputError, match="since"):
        register_op("Snake", domain="d", since=0)
