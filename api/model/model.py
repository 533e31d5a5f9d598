"""`Model`: an ONNX model to which a head or a loss can be added."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...frontend import notes
from ...frontend.editing import Editor, empty_model
from ...frontend.files import protos
from ...frontend.network import ModelSource, Network, open_network
from ...frontend.parameters import recover_parameters
from ...frontend.parameters.linear_layers import find_head
from ...frontend.saving import save_model
from ...support.arguments import as_array
from ...support.dtypes import DTYPES, FLOAT32, FLOAT64, DType
from ...support.errors import InputError, unknown_name
from ...support.files import FilePath
from ...support.signature import Port
from .layers import features_of, linear_layer
from .listing import Initializers, Node
from .values import Value, Values

Sizes = Sequence[int | str | None]


class Model:
    """Everything added is a standard node of the model's opset, so symbolic dimensions stay.

    Edits reach neither the source nor the sessions that were made before them.
    """

    def __init__(self, source: ModelSource | None = None) -> None:
        """Without a source, the model starts empty."""
        self._editor = Editor(open_network(empty_model() if source is None else source))
        self._values = Values(self._editor)

    @property
    def opset(self) -> int:
        """The version of the standard ops. Assign a higher one to convert the model."""
        return self._editor.opset

    @opset.setter
    def opset(self, opset: int) -> None:
        self._editor.raise_opset(opset)

    @property
    def nodes(self) -> list[Node]:
        """Those of the main graph, producers first."""
        return list(map(Node.of, self.network().nodes))

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        return Initializers(self._editor)

    @property
    def inputs(self) -> dict[str, Value]:
        """The inputs that must be fed."""
        return {name: self[name] for name in self._editor.inputs()}

    @property
    def outputs(self) -> dict[str, Value]:
        return {value.name: self[value.name] for value in self._editor.graph.output}

    def __contains__(self, name: object) -> bool:
        return name in self._editor.names

    def __getitem__(self, name: str) -> Value:
        """An input, a weight or the output of any node."""
        if name not in self:
            raise InputError(unknown_name("tensor", name, self._editor.names))
        return self._values[name]

    def __repr__(self) -> str:
        ins, outs = (", ".join(map(str, ends.values())) for ends in (self.inputs, self.outputs))
        return f"Model({ins} -> {outs})"

    def weight(self, name: str, value: ArrayLike, *, dtype: DTypeLike | None = None) -> Value:
        """Add a weight, with a copy of `value`.

        Unless `dtype` says otherwise, float64 becomes float32 in a model that has no float64.
        """
        array = as_array(value, None if dtype is None else _dtype(dtype), f'weight "{name}"')
        if dtype is None and array.dtype == FLOAT64:
            given = [*self._editor.contents.initializers.values(), *self.inputs.values()]
            if not any(x.dtype is not None and x.dtype == FLOAT64 for x in given):
                array = as_array(array, FLOAT32, f'weight "{name}"')
        self._editor.add_weight(name, array)
        return self[name]

    def input(self, name: str, dtype: DTypeLike, shape: Sizes) -> Value:
        """Add an input. Each axis has a size, a symbol or None."""
        self._editor.add_input(Port(name, _dtype(dtype), _sizes(shape)))
        return self[name]

    def set_outputs(self, outputs: Mapping[str, Value | str] | Iterable[Value | str]) -> None:
        """Replace the outputs: by values under new names, or by a list of tensors as they are.

        If a node's output already has one of the names, it gets the suffix `_original`.
        """
        if isinstance(outputs, Mapping):
            names = {str(name): self._name(value) for name, value in outputs.items()}
        else:
            listed = [outputs] if isinstance(outputs, str | Value) else outputs
            names = {name: name for name in map(self._name, listed)}
        if not names:
            raise InputError("a model needs at least one output")
        self._values.rename(self._editor.set_outputs(names))

    def replace(self, old: Value | str, new: Value | str) -> None:
        """Make everything that reads `old` read `new`, which may be computed from `old`.

        An input that `new` is not computed from stops being one.
        """
        before, after = (self[self._name(value)] for value in (old, new))
        sizes = zip(before.shape or (), after.shape or (), strict=False)
        ranks = {len(x.shape) for x in (before, after) if x.shape is not None}
        dtypes = {x.dtype for x in (before, after) if x.dtype is not None}
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        if differ or len(ranks) > 1 or len(dtypes) > 1:
            raise InputError(f"{after!r} cannot take the place of {before!r}")
        if before.name != after.name:
            self._values.rename(self._editor.replace(before.name, after.name))

    def replace_head(self, outputs: int, name: str = "new_head") -> None:
        """Put a new linear layer in place of the one that makes the first output.

        A Softmax or Sigmoid after that layer goes with it, so the output is logits.
        If that output is a row of features and comes from no such layer, the head goes on top.
        """
        old = next(iter(self.outputs.values()), None)
        head = None if old is None else find_head(recover_parameters(self.network()), old.name)
        if old is None or not (head or len(old.shape or ()) == 2):
            raise InputError(
                f"no linear layer makes the first output of {self!r}: add a head with benday.nn"
            )
        features = self[head.source] if head else old
        if head and head.image_axes:
            features = features.mean(range(2, 2 + head.image_axes))
        y = linear_layer(features, head.inputs if head else features_of(old, name), outputs, name)
        self.set_outputs({old.name if head else "logits": y})
        properties = self._editor.contents.proto.metadata_props
        protos.replace_all(properties, (x for x in properties if x.key != notes.CLASSES))

    def _name(self, value: object) -> str:
        if not isinstance(value, str | Value):
            raise InputError(f"a tensor is given as a value or a name, not {type(value).__name__}")
        return self._values.name_of(self[value] if isinstance(value, str) else value)

    def set_input_shape(self, name: str, shape: Sizes) -> None:
        """Declare an input anew. Reshape targets that hold its old batch size are mended."""
        if name not in (inputs := self._editor.inputs()):
            raise InputError(unknown_name("input", name, inputs))
        sizes = _sizes(shape)
        try:
            self._editor.set_input_shape(name, sizes)
        except InputError as error:
            raise InputError(f'input "{name}" cannot take the shape {sizes}: {error}') from None

    def save(self, path: FilePath, *, metadata: Mapping[str, str] | None = None) -> None:
        """Write an inference model, with only what the outputs need."""
        save_model(self.network(), path, {}, metadata=metadata)

    def network(self) -> Network:
        """For sessions: the model as it is now. The weights are shared, not copied."""
        return self._editor.network()


def values_of(model: Model) -> Values:
    return model._values


def _dtype(dtype: DTypeLike) -> DType:
    with suppress(TypeError):
        if (found := np.dtype(dtype)) in DTYPES:
            return found
    raise InputError(f"{dtype!r} is not one of the element types {', '.join(map(str, DTYPES))}")


def _sizes(shape: Sizes) -> list[int | str | None]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise InputError(f"a shape is a sequence of sizes, symbols and None, not {shape!r}")
    sizes: list[int | str | None] = []
    for size in shape:
        if isinstance(size, Integral) and -1 <= int(size) < 2**63:
            sizes.append(None if size == -1 else int(size))
        elif size is None or isinstance(size, str):
            sizes.append(size or None)
        else:
            raise InputError(f"an axis has a size, a symbol or None, not {size!r}")
    return sizes
