"""Predict a year's progress of diabetes from a CSV file of ten measurements.

Needs the extra "csv", and scikit-learn, which ships the data (Efron et al., 2004).
"""

import numpy as np
from sklearn.datasets import load_diabetes

import benday
from benday import nn, ops

patients = load_diabetes()
table = np.column_stack([patients.data, patients.target])
header = ",".join([*patients.feature_names, "progress"])
for path, rows in ("training.csv", table[:350]), ("test.csv", table[350:]):
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")

model = benday.Model()
hidden = ops.Tanh(nn.linear(model.input("x", "float32", ["n", 10]) * 20, 16, "hidden"))
model.set_outputs({"y": 150 + 75 * nn.linear(hidden, 1, "output")})
trainer = benday.TrainingSession(model, benday.Huber("y", "progress", delta=50), benday.AdamW(0.01))
job = {"epochs": 200, "validation": 0.2, "metrics": ["mae"], "keep_best": "mae", "patience": 10}
trainer.fit("training.csv", progress=False, **job)
trainer.save("regression.onnx")

guess = abs(table[350:, -1] - table[:350, -1].mean()).mean()
error = trainer.evaluate("test.csv", metrics=["mae"])["mae"]
print(f"mean error on the test file: {error:.1f}, where guessing the mean gives {guess:.1f}")
