"""What Benday notes in a model's metadata, where other runtimes pass over it."""

import onnx

from .files import protos

ADDED_WEIGHT = "benday.parameter"
"""On the declaration of a weight from `Model.weight`, which is trained whatever it looks like."""
DROPS_IN_TRAINING = "benday.drops_in_training"
"""On a Dropout from `benday.ops`, which drops in a training step and nowhere else."""
PADDING_ROW = "benday.padding_row"
"""On the Gather of an embedding: the row that gets no gradient, as by PyTorch's `padding_idx`."""
CLASSES = "id2label"
"""On a classifier, as JSON: the name of each class by its number, as Hugging Face has them."""
FEATURES = "benday.features"
"""On a model that was trained on a table, as JSON: the columns that its input is made of."""
IMAGES = "benday.images"
"""On a model that was trained on image files, as JSON: how they become its input."""


def forget_shapes(graph: onnx.GraphProto) -> None:
    """Drop declarations that an edit may have made stale. Those of weights say what is trained."""
    weights = {x.name for x in graph.initializer if x.data_type != onnx.TensorProto.INT64}
    noted = (x for x in graph.value_info if x.name in weights and x.metadata_props)
    protos.replace_all(graph.value_info, noted)
