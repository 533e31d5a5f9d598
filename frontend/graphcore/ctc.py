"""Connectionist temporal classification: its loss, and decoding by beam search.

All probabilities are logarithms. Scores are [steps, batch, classes].
"""

import math

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.tensor import Tensor, full, iota, where
from ...support.dtypes import FLOATS, INT32, INT64, INTEGERS, UINT32
from ...support.errors import ModelError
from ..ops.operands import element_type
from .domain import imports
from .losses import reduced

NEVER = -math.inf


def _total(terms: Tensor, axis: int) -> Tensor:
    """The probability of any of the events along an axis."""
    peak = terms.max(axis, keepdims=True)
    peak = where(peak.equals(NEVER), 0, peak)
    return (f.log(f.exp(terms - peak).sum(axis, keepdims=True)) + peak).squeeze(axis)


def _either(*terms: Tensor) -> Tensor:
    return _total(f.stack(terms), 0)


def _running(scores: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Whether each step is within each sequence, as [steps, batch, 1]."""
    if scores.rank != 3 or scores.dtype not in FLOATS:
        raise ModelError(f"the log-probabilities must be floats of rank 3, not {scores.info}")
    steps, batch, classes = scores.shape
    if not 0 <= blank < classes:
        raise ModelError(f"the blank {blank} is not one of the {classes} classes")
    return iota(steps).reshape((steps, 1, 1)) < _lengths(lengths, batch, steps)


def _lengths(lengths: Tensor, batch: int, most: int) -> Tensor:
    if lengths.shape != (batch,) or lengths.dtype not in INTEGERS:
        raise ModelError(f"lengths must be {batch} integers, not {lengths.info}")
    wide = lengths.cast(INT64).unsqueeze(1)
    f.check((wide >= 0) & (wide <= most), f"a length is outside 0 to {most}")
    return wide


def _shifted(states: Tensor, by: int, fill: float = NEVER) -> Tensor:
    return f.pad(states, (0, by), (0, -by), fill)


@imports("Ctc", widen=False)
def ctc_loss(
    log_probabilities: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    reduction: str = "Mean",
    blank: int = 0,
    outDataType: int = 0,
    zeroInfinity: int = 0,
) -> list[Tensor]:
    """The loss, and the gradient of each sample's loss, by the forward-backward algorithm."""
    given = log_probabilities.widened()
    scores, running = f.stop_gradient(given), _running(given, input_lengths, blank)
    steps, batch, _ = scores.shape
    if targets.rank != 2 or targets.shape[0] != batch or targets.dtype not in INTEGERS:
        raise ModelError(f"targets must be {batch} rows of integers, not {targets.info}")
    lengths = _lengths(target_lengths, batch, targets.shape[1])
    # The states of an alignment are the targets, with a blank before, between and after them.
    pairs = f.pad(targets.cast(INT64).unsqueeze(2), (0, 0, 1), (0, 0, 0), blank)
    labels = f.pad(pairs.reshape((batch, 2 * targets.shape[1])), (0, 0), (0, 1), blank)
    state = f.positions(labels.shape, 1)
    certain = full(labels.shape, 0, scores.dtype)
    may_skip = (state % 2).equals(1) & labels.differs(_shifted(labels, 2, blank))
    emitted = f.gather(scores, labels.unsqueeze(0), 2)

    def forward(alpha: Tensor, emits: Tensor, runs: Tensor) -> list[Tensor]:
        arriving = _either(alpha, _shifted(alpha, 1), where(may_skip, _shifted(alpha, 2), NEVER))
        return [where(runs, arriving + emits, alpha)] * 2

    def backward(beta: Tensor, emits: Tensor, runs: Tensor) -> list[Tensor]:
        ahead = beta + emits
        leaving = _either(ahead, _shifted(ahead, -1), _shifted(where(may_skip, ahead, NEVER), -2))
        return [where(runs, leaving, beta), beta]

    start = where(state.equals(0), certain, NEVER)
    end = where(state.equals(2 * lengths) | state.equals(2 * lengths - 1), certain, NEVER)
    last, alphas = for_loop(steps, [start], [emitted, running], forward)
    _, betas = for_loop(steps, [end], [emitted, running], backward, reverse=True)
    likelihood = _total(last + end, 1)
    losses, counted = -likelihood, running
    if zeroInfinity:
        possible = likelihood.differs(NEVER)
        losses, counted = where(possible, losses, 0), running & possible.unsqueeze(1)
    visits = where(counted, f.exp(alphas + betas - likelihood.unsqueeze(1)), 0)
    gradient = f.scatter(f.zeros_like(scores), labels.unsqueeze(0), -visits, 2, "add")
    losses = f.custom_gradient(losses, [given], lambda dy: [gradient * dy.unsqueeze(1)])
    if reduction == "Mean":
        losses = losses / f.maximum(lengths.squeeze(1), 1).cast(losses.dtype)
    dtype = element_type(outDataType, log_probabilities.dtype)
    return [reduced(losses, reduction=reduction).cast(dtype), gradient.cast(dtype)]


@imports("CtcBeamSearchDecoder")
def beam_search(
    log_probabilities: Tensor,
    lengths: Tensor,
    *,
    blank: int = 0,
    beam_width: int = 100,
    top_paths: int = 1,
) -> list[Tensor]:
    """The probabilities, lengths and labels of the likeliest prefixes.

    A beam is a prefix, padded with -1, and the probabilities that it ends in a blank and a label.
    """
    scores = f.stop_gradient(log_probabilities)
    running = _running(scores, lengths, blank)
    if not 1 <= top_paths <= beam_width:
        raise ModelError(f"top_paths {top_paths} must be from 1 to the beam width {beam_width}")
    steps, batch, classes = scores.shape
    label, place = iota(classes).cast(INT32), iota(steps).cast(INT32)
    length_of = lambda prefixes: (prefixes >= 0).cast(INT32).sum(2, keepdims=True)

    def step(*arguments: Tensor) -> list[Tensor]:
        prefixes, in_blank, in_label, row, runs = arguments
        row, total, length = row.unsqueeze(1), _either(in_blank, in_label), length_of(prefixes)
        last = f.gather(prefixes, length - 1, 2)
        grown = where(label.equals(last), in_blank.unsqueeze(2), total.unsqueeze(2)) + row
        # Where beam i grows into beam j, that probability joins j's.
        stems = where(place.equals(length - 1), -1, prefixes)
        lasts = last.swap_axes(1, 2)
        joins = prefixes.unsqueeze(2).equals(stems.unsqueeze(1)).min(3)
        joins = joins & (lasts >= 0) & total.differs(NEVER).unsqueeze(1)
        joined = where(joins, f.gather(grown, lasts, 2), NEVER).max(1)
        absorbed = f.scatter(f.zeros_like(grown), lasts, joins.cast(grown.dtype), 2, "add") > 0
        repeated = _either(in_label + f.gather(row, last, 2).squeeze(2), joined)
        # Among the candidates, the blank's column stands for the beam staying as it is.
        stays = label.equals(blank)
        blanks = where(stays, total.unsqueeze(2) + row, NEVER).reshape((batch, -1))
        labels = where(stays, repeated.unsqueeze(2), where(absorbed, NEVER, grown))
        labels = labels.reshape((batch, -1))
        best = f.argsort(_either(blanks, labels), 1, descending=True)[:, :beam_width]
        kept = f.gather(prefixes, (best / classes).unsqueeze(2), 1)
        added = (best % classes).cast(INT32).unsqueeze(2)
        kept = where(place.equals(length_of(kept)) & added.differs(blank), added, kept)
        return [
            where(runs.unsqueeze(2), kept, prefixes),
            where(runs, f.gather(blanks, best, 1), in_blank),
            where(runs, f.gather(labels, best, 1), in_label),
        ]

    never = full((batch, beam_width), NEVER, scores.dtype)
    empty = full((batch, beam_width, steps), -1, INT32)
    initial = [empty, where(iota(beam_width).equals(0), 0, never), never]
    beams = for_loop(steps, initial, [scores, running], step)
    prefixes, in_blank, in_label = (x[:, :top_paths] for x in beams)
    found = length_of(prefixes).squeeze(2), f.maximum(prefixes, 0)
    return [_either(in_blank, in_label), *(x.cast(UINT32) for x in found)]
