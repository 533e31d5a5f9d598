"""Writes a model of one dense layer and a softmax to the path that it is given.

A second argument replaces the number of rows, perhaps with a name.
"""

import sys

import onnx

TEXT = """
<ir_version: 10, opset_import: ["": 17]>
dense (float[30, 200] x, float[200, 64] w) => (float[30, 64] y) {
    h = MatMul(x, w)
    y = Softmax(h)
}
"""
path, rows, *_ = *sys.argv[1:], "30"
onnx.save(onnx.parser.parse_model(TEXT.replace("30", rows)), path)
