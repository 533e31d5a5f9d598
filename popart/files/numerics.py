"""`NumericsReport`, which compares how two trainings changed the same weights."""

import numpy as np

from ..errors import popart_exception
from .models import ModelOrFilename, load_model, to_array


def _weights(source: ModelOrFilename) -> dict[str, np.ndarray]:
    model = load_model(source)
    return {tensor.name: to_array(tensor).astype(np.float64) for tensor in model.graph.initializer}


class NumericsReport:
    """Takes the models before and after training A, and before and after training B."""

    def __init__(
        self, A0: ModelOrFilename, A1: ModelOrFilename, B0: ModelOrFilename, B1: ModelOrFilename
    ) -> None:
        models = a0, a1, b0, b1 = [_weights(source) for source in (A0, A1, B0, B1)]
        self._errors: dict[str, float] = {}
        self._reports: dict[str, str] = {}
        for id in sorted(a0):
            if any(id not in model or model[id].shape != a0[id].shape for model in models):
                raise popart_exception(f"The four models do not agree on the weight '{id}'")
            a, b = a1[id] - a0[id], b1[id] - b0[id]
            size_a, size_b, apart = (float(np.sum(change**2)) for change in (a, b, a - b))
            self._errors[id] = apart / ((size_a * size_b) ** 0.5 + 1e-8)
            self._reports[id] = (
                f"|dA - dB|^2 / (|dA||dB| + 1e-8) = {self._errors[id]:g}\n"
                f"|dA|^2 = {size_a:g}\n|dB|^2 = {size_b:g}"
            )

    def getRelativeErrors(self) -> dict[str, float]:
        return dict(self._errors)

    def report(self, id: str) -> str:
        if id not in self._reports:
            raise popart_exception(f"No report available for {id}")
        return self._reports[id]

    def fullReport(self) -> str:
        return "".join(f"\n{id} : \n{report}\n" for id, report in self._reports.items())
