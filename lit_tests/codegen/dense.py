"""Writes a model of one dense layer and a softmax to the path that it is given."""

import sys

import onnx

TEXT = """
<ir_version: 10, opset_import: ["": 17]>
dense (float[30, 200] x, float[200, 64] w) => (float[30, 64] y) {
    h = MatMul(x, w)
    y = Softmax(h)
}
"""
onnx.save(onnx.parser.parse_model(TEXT), sys.argv[1])
