"""Continues a sequence of tokens with a decoder, with or without a key-value cache."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from ...support.arguments import as_array, require_amount, require_count
from ...support.dtypes import INT64
from ...support.errors import InputError, quoted
from ...support.signature import Port
from .decoders import HAS_PAST, MASK, PAST, POSITIONS, PRESENT, TOKENS, empty_cache

_FILLED = TOKENS, MASK, POSITIONS, HAS_PAST


class Decoder(Protocol):
    def get_inputs(self) -> list[Port]: ...
    def get_outputs(self) -> list[Port]: ...
    def run(self, output_names: Any, input_feed: Any, /) -> list[Any]: ...


def generate(
    session: Decoder,
    prompt: Sequence[int],
    *,
    max_new_tokens: int = 20,
    stop: Iterable[int] | int = (),
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
) -> Iterator[int]:
    """The new tokens, one at a time, up to a `stop` token. A temperature of 0 is greedy."""
    tokens = as_array(prompt, INT64, "the prompt")
    if not tokens.size or tokens.shape[-1:] != (tokens.size,):
        raise InputError(f"the prompt must be one row of tokens, not {list(tokens.shape)}")
    count = require_count("max_new_tokens", max_new_tokens)
    require_amount("temperature", temperature)
    most = None if top_k is None else require_count("top_k", top_k)
    if not 0 < top_p <= 1:
        raise InputError(f"top_p must be more than 0 and at most 1, not {top_p!r}")
    random = np.random.default_rng(seed)
    ends = set(map(int, stop)) if isinstance(stop, Iterable) else {stop}

    def choose(logits: np.ndarray) -> int:
        if not temperature:
            return int(logits.argmax())
        likeliest = np.argsort(-logits, stable=True)[:most]
        weights = np.exp((logits[likeliest] - logits.max()) / temperature)
        weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
        return int(random.choice(likeliest, p=weights / weights.sum()))

    state = _Continuation(session, tokens.ravel().tolist())
    chosen = (state.add(choose(state.logits())) for _ in range(count))
    return itertools.takewhile(lambda token: token not in ends, chosen)


class _Continuation:
    def __init__(self, session: Decoder, tokens: list[int]) -> None:
        ports = {port.name: port for port in session.get_inputs()}
        outputs = [port.name for port in session.get_outputs()]
        if TOKENS not in ports:
            raise InputError(f'generate needs an input "{TOKENS}", and there are {quoted(ports)}')
        self.session, self.tokens, self.cached = session, tokens, 0
        self.inputs = [name for name in _FILLED if name in ports]
        self.cache = {name: empty_cache(x, 1) for name, x in ports.items() if name.startswith(PAST)}
        self.outputs = ["logits" if "logits" in outputs else outputs[0]]
        self.outputs += [name.replace(PAST, PRESENT) for name in self.cache]

    def logits(self) -> np.ndarray:
        """For the next token."""
        total = len(self.tokens)
        new, positions = [self.tokens[self.cached :]], [range(self.cached, total)]
        values = new, np.ones((1, total), INT64), positions, [self.cached > 0]
        feed = {name: x for name, x in zip(_FILLED, values, strict=True) if name in self.inputs}
        logits, *present = self.session.run(self.outputs, feed | self.cache)
        self.cache, self.cached = dict(zip(self.cache, present, strict=True)), total * bool(present)
        return logits.reshape(-1, logits.shape[-1])[-1].astype(np.float64)

    def add(self, token: int) -> int:
        self.tokens.append(token)
        return token
