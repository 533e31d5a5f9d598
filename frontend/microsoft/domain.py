"""What the rules of this domain share."""

from functools import partial

from ...dialects.tensor import Tensor
from .. import registry

DOMAIN = "com.microsoft"

imports = partial(registry.imports, domain=DOMAIN)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
