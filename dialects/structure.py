"""Structural hashing: when two ops, or two runs of ops, compute the same thing.

xDSL's `OperationInfo` cannot stand in. It compares operands by identity, cannot leave a property
out, hashes every type anew, and gives a hash that differs from one process to the next.
"""

import hashlib
from collections.abc import Container, Hashable, Iterable

from xdsl.ir import Operation, SSAValue

from .graph import Primitive
from .marks import ORIGIN


def structure(op: Operation, operands: Iterable[Hashable], ignore: Container[str] = ()) -> Hashable:
    """A key that is equal for ops that do the same to equal `operands`.

    It leaves out the op's regions, location and origin, and the properties named in `ignore`.
    """
    fields = (op.properties | op.attributes).items()
    kept = sorted(field for field in fields if field[0] not in ORIGIN and field[0] not in ignore)
    # A primitive's type follows from its operands and properties.
    types = () if isinstance(op, Primitive) else op.result_types
    return op.name, tuple(operands), tuple(kept), types


def fingerprint(ops: Iterable[Operation], ignore: Container[str] = ()) -> str:
    """A digest, the same in every process, of ops that use only the results of earlier ones."""
    numbers: dict[SSAValue, int] = {}
    digest = hashlib.blake2b(digest_size=16)
    for op in ops:
        digest.update(repr(structure(op, (numbers[x] for x in op.operands), ignore)).encode())
        for result in op.results:
            numbers[result] = len(numbers)
    return digest.hexdigest()
