"""What a file's exporter left behind that tells one weight from another."""

import onnx

from .reads import Graph, Kind, Origin, Read


def module_of(node: onnx.NodeProto) -> str:
    """Going by the scopes in its name."""
    path: list[str] = []
    for scope in filter(None, node.name.split("/")[:-1]):
        # The child of a list repeats the list's name: /blocks/blocks.0/dense/MatMul.
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)


class Exporter:
    """One that leaves nothing: each initializer is the tensor that its name says."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.doubts: dict[str, str] = {}
        """Why a weight cannot be trained as its author's was, as far as `restore` has seen."""

    def restore(self) -> dict[str, str]:
        """Put back the parameters that the exporter took out. Says which were split from what."""
        return {}

    def origin(self, read: Read) -> Origin:
        return Origin(read.tensor, Kind.UNKNOWN)

    def name_for(self, read: Read) -> str:
        """For the tensor that a read gets when it is split from the others."""
        return read.tensor

    def module(self, read: Read) -> str:
        """The path of the PyTorch module that made the node, such as `encoder.layer.0.dense`."""
        return module_of(read.node)

    def may_be_copy(self, copy: str, source: str) -> bool:
        """Whether a weight with another's values, perhaps transposed, is the same parameter."""
        reads = self.graph.reads
        is_table = any(x.node.op_type == "Gather" and x.position == 0 for x in reads[source])
        is_head = all(x.node.op_type == "MatMul" and x.position == 1 for x in reads[copy])
        return is_table and is_head and not self.graph.is_uniform(copy)

    def padding_row(self, read: Read) -> int | None:
        """For the table of a Gather, the `padding_idx` of the embedding that it was."""
        return None

    def repeated_parameter(self, weight: str) -> str | None:
        """The parameter that a weight was gathered or expanded from, if it was."""
        return None
