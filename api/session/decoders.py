"""The inputs of a decoder that follow from its tokens, under the names that Optimum gives them."""

from collections.abc import Iterable, Mapping

import numpy as np

from ...support.errors import InputError
from ...support.signature import Port

TOKENS, MASK, POSITIONS, HAS_PAST = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "use_cache_branch",
)
PAST, PRESENT = "past_key_values.", "present."


def implied_inputs(inputs: Iterable[str]) -> list[str]:
    """Those that a sequence with no past need not be given."""
    names = list(inputs)
    found = [x for x in names if x in (POSITIONS, HAS_PAST) or x.startswith(PAST)]
    is_decoder = any(name.startswith(PAST) for name in names)
    return [*found, *[MASK] * (is_decoder and MASK in names)] if TOKENS in names else []


def without_past(ports: Iterable[Port], feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Values for some implied inputs. Positions start at each row's first real token."""
    tokens = feed[TOKENS]
    mask = feed[MASK] if MASK in feed and feed[MASK].shape == tokens.shape else np.ones_like(tokens)
    positions = np.maximum((mask != 0).cumsum(-1) - 1, 0)

    def value(port: Port) -> np.ndarray:
        if port.name.startswith(PAST):
            return empty_cache(port, len(tokens))
        if port.name == HAS_PAST:
            return np.zeros([1] * len(port.shape or ()), port.dtype)
        return (mask if port.name == MASK else positions).astype(port.dtype)

    return {port.name: value(port) for port in ports}


def empty_cache(port: Port, rows: int) -> np.ndarray:
    _, heads, _, features = port.shape if port.shape and len(port.shape) == 4 else [None] * 4
    if not (isinstance(heads, int) and isinstance(features, int)):
        raise InputError(f'"{port.name}" is {port}, but a cache is [batch, heads, past, features]')
    return np.zeros((rows, heads, 0, features), port.dtype)
