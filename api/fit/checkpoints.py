"""All that training changes in a session: taking it for a checkpoint, and putting it back."""

import dataclasses
import hashlib
import os

import numpy as np

from ...runtime.machine import allocate
from ...support.dtypes import FLOAT32, HALVES, INT64, SMALL, STRING, UINT64, TensorInfo, infos_of
from ...support.errors import ModelError, quoted
from ...support.executable import SEED
from ...support.files import FilePath
from ...support.stored import Identity, bytes_of
from ..training import scaling
from ..training.optimizers import SLOTS, Optimizer
from ..training.schedules import ConstantSchedule
from ..training.trainer import SCHEDULE_START, Trainer
from ..training.update import UPDATES, UpdateCounts
from .checkpoint_format import Checkpoint, contents_of, read_checkpoint, write_checkpoint
from .encoding import Encoding
from .history import History
from .selection import BEST


class Checkpoints:
    """Saves and loads a trainer, together with how far its run has come."""

    def __init__(self, trainer: Trainer, encoding: Encoding) -> None:
        self.trainer, self.encoding, self.history = trainer, encoding, History()
        self._first_trained: list[str] | None = None
        """The weights that the run began with."""
        self._loaded: set[str] = set()
        """The weights that were learned before a checkpoint."""
        self._last_written: Identity | None = None
        self._digests: dict[str, str] = {}

    @property
    def _learned(self) -> set[str]:
        """The weights whose values come from training."""
        return self._loaded | self.trainer.ever_chosen | self.trainer.parameters.statistics

    def begin_run(self) -> None:
        self.history, self._first_trained = History(), list(self.trainer.chosen)

    def go_on(self) -> None:
        self._first_trained = self._first_trained or list(self.trainer.chosen)

    def _reassigned(self) -> dict[str, list[str]]:
        first, now = self._first_trained, list(self.trainer.chosen)
        return {"first": first, "now": now} if first and first != now else {}

    def wrote(self, path: FilePath) -> bool:
        """Whether the file is one that the trainer has gone on from, and not another run's."""
        return os.path.lexists(path) and Identity.of(os.lstat(path)) == self._last_written

    def save(self, path: FilePath) -> None:
        if (trainer := self.trainer).ranks.rank:
            return
        with trainer.engine.exclusive():
            trainer.notice_changes()
            trainer.require_finite(path)
            write_checkpoint(path, self._taken())
            self._last_written = Identity.of(os.lstat(path))

    def _taken(self) -> Checkpoint:
        trainer, store = self.trainer, self.trainer.engine.store
        possible, optimizer = _possible_state(trainer).items(), trainer.optimizer
        frozen = self._untouched()
        kept = ((x, info) for x, info in possible if x in store and x not in frozen)
        tensors = {x: store[x].reshape(info.shape) for x, info in kept}
        contents = tensors, self.history, sorted(self._learned), _described(optimizer), frozen
        notes = self._missed(), self.encoding.metadata(), self._reassigned()
        return Checkpoint(trainer.structure, optimizer.STATE, *contents, *notes)

    def for_export(
        self, read: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """One that also holds all that exported code reads, and stays true as that code trains.

        So it has no run of `fit`, and nothing on the updates of weights that are frozen now.
        """
        whole, trainer = self._taken(), self.trainer
        learned = {*trainer.chosen, *trainer.parameters.statistics}
        is_kept = lambda x: x in trainer.weights or not x.startswith((*SLOTS, BEST))
        checkpoint = dataclasses.replace(
            whole,
            tensors=read | {name: x for name, x in whole.tensors.items() if is_kept(name)},
            history=History(),
            learned=sorted(learned),
            frozen={name: x for name, x in whole.frozen.items() if name not in read},
            missed={name: x for name, x in whole.missed.items() if name in learned},
            reassigned={},
        )
        return contents_of(checkpoint)

    def _missed(self) -> dict[str, int]:
        trainer, updates = self.trainer, int(self.trainer.engine.store[UPDATES])
        made, others = trainer.counts.at(updates), trainer.parameters.statistics
        names = sorted(self._learned - others - trainer.weights.ties.keys())
        return {name: missed for name in names if (missed := updates - made.get(name, 0))}

    def _untouched(self) -> dict[str, str]:
        """Digests of the weights, quantised ones too, that neither training nor the user set."""
        trainer, store = self.trainer, self.trainer.engine.store
        weights = trainer.runner.network.initializers.items()
        is_large = lambda x: x.size > SMALL and x.dtype != STRING
        frozen = (name for name, x in weights if name in trainer.weights or is_large(x))
        learned = self._learned
        names = [x for x in frozen if x not in learned and store.versions((x,)) == (0,)]
        self._digests = {x: self._digests.get(x) or _digest(store[x]) for x in names}
        return self._digests

    def load(self, path: FilePath, *, is_resuming: bool) -> None:
        """Rank 0 reads the file. Nothing changes until all of it has been checked."""
        trainer, possible = self.trainer, _possible_state(self.trainer)
        ranks, store, tensors = trainer.ranks, trainer.engine.store, dict[str, np.ndarray]()

        def read() -> tuple[Checkpoint, list[str]]:
            checkpoint = _checked(trainer, path, is_resuming)
            if is_resuming:
                _require_same_encoding(self.encoding, checkpoint, path)
            tensors.update(checkpoint.tensors)
            return dataclasses.replace(checkpoint, tensors={}), list(tensors)

        with trainer.engine.exclusive(), ranks.together():
            trainer.notice_changes()
            checkpoint, names = ranks.from_first(read)
            if ranks.rank:
                tensors.update({name: allocate(possible[name], f'"{name}"') for name in names})
            ranks.broadcast(tensors.values())
            tensors[SEED] = ranks.seed(tensors[SEED], trainer.runner.options.replicas)
            if trainer.loss_scale == "auto":
                tensors.setdefault(scaling.SCALE, np.array(scaling.INITIAL, FLOAT32))
            else:
                tensors.pop(scaling.STREAK, None)
            store.discard(lambda name: name in possible and name not in trainer.weights)
            while tensors:
                trainer.weights.overwrite(*tensors.popitem())
            trainer.weights.review_ties()
            updates, learned = int(store[UPDATES]), checkpoint.learned or ()
            trainer.counts = UpdateCounts(
                {x: updates - checkpoint.missed.get(x, 0) for x in learned}
            )
            trainer.set_optimizer(trainer.optimizer)  # The ties decide what it updates.
            # A session that is set up as the run was at first catches up with it.
            if is_resuming and checkpoint.reassigned.get("first") == list(trainer.chosen):
                trainer.set_trainable(checkpoint.reassigned["now"])
            self.history, self._last_written = checkpoint.history, None
            self._loaded.update(learned)
            self.encoding.update(Encoding.of(checkpoint.encoding))


def _checked(trainer: Trainer, path: FilePath, is_resuming: bool) -> Checkpoint:
    checkpoint = read_checkpoint(path)
    if checkpoint.learned is None and checkpoint.model == trainer.structure:
        _upgrade(trainer, checkpoint)
    faults = (find(trainer, checkpoint) for find in (_take_out_constants, _fill_in, _mismatch))
    if fault := next(filter(None, faults), None):
        raise ModelError(f"{path} is a checkpoint of {fault}")
    if is_resuming:
        _require_same_base(trainer, checkpoint, path)
    checkpoint.tensors[SCHEDULE_START] = _schedule_start(trainer, checkpoint, is_resuming)
    return checkpoint


def _digest(x: np.ndarray) -> str:
    return hashlib.sha256(bytes_of(x)).hexdigest()[:16]


def _take_out_constants(trainer: Trainer, checkpoint: Checkpoint) -> str | None:
    """Exported code also saves what no session can change, such as quantised matrices."""
    fixed = trainer.runner.network.initializers.keys() - trainer.weights.keys()
    for name in fixed & checkpoint.tensors.keys():
        if _digest(checkpoint.tensors.pop(name)) != _digest(trainer.engine.store[name]):
            return f'a model with other values for "{name}"'
    return None


def _fill_in(trainer: Trainer, checkpoint: Checkpoint) -> str | None:
    """Add the weights that were left out, from the session or its model. Says what does not fit."""
    network, store = trainer.runner.network, trainer.engine.store
    for name, digest in checkpoint.frozen.items():
        if name not in network.initializers:
            return f'another model: this one has no "{name}"'
        candidates = (read(name) for read in (store.__getitem__, network.read))
        if (found := next((x for x in candidates if _digest(x) == digest), None)) is None:
            return (
                f'a model with other values for the frozen "{name}": open the file that it was '
                "trained from, or give this run a checkpoint of its own"
            )
        if name in trainer.weights:
            checkpoint.tensors[name] = found.copy()  # MPI sends only from writable memory.
    return None


def _possible_state(trainer: Trainer) -> dict[str, TensorInfo]:
    """The tensors that a checkpoint of this model may have."""
    arrays = trainer.runner.network.initializers
    weights = infos_of({name: arrays[name] for name in trainer.weights})
    wide = lambda x: x._replace(dtype=FLOAT32) if x.dtype in HALVES else x
    counters = dict.fromkeys((UPDATES, SCHEDULE_START, scaling.STREAK, BEST), INT64)
    counters |= {SEED: UINT64, scaling.SCALE: FLOAT32}
    return {
        **{slot + name: wide(info) for name, info in weights.items() for slot in SLOTS},
        **{BEST + name: info for name, info in weights.items()},
        **{name: TensorInfo(dtype, ()) for name, dtype in counters.items()},
        **weights,
    }


def _described(optimizer: Optimizer) -> str:
    """Its schedule, in words that are the same in another process."""
    if (rate := optimizer.schedule) is None:
        return ""
    if isinstance(rate, ConstantSchedule):
        return repr(rate)
    return f"a function from {float(rate(0))}, {float(rate(1))}"


def _upgrade(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Version 1 has the file's initializers, and not the weights that were recovered from it."""
    parameters, tensors = trainer.parameters, checkpoint.tensors
    arrays = parameters.network.initializers
    origins = {tie.source: (copy, tie) for copy, tie in parameters.ties.items() if tie.rows}
    origins |= {name: (origin, None) for name, origin in parameters.split_from.items()}
    for name in [name for name in parameters.aliases if name not in tensors]:
        origin, tie = origins.get(name, ("", None))
        if origin not in tensors:
            tensors[name] = parameters.network.read(name)
            continue
        for prefix in (x for x in ("", *SLOTS) if x + origin in tensors):
            value = tensors[prefix + origin]
            tensors[prefix + name] = tie.source_of(value, arrays[name].shape) if tie else value
    tensors[SCHEDULE_START] = np.zeros((), INT64)
    # Plain SGD leaves no state, so then any parameter may have been trained.
    has_state = {name for name in parameters.aliases for slot in SLOTS if slot + name in tensors}
    frozen = parameters.trained.difference(trainer.chosen, has_state) if has_state else ()
    checkpoint.learned = [name for name in parameters.aliases if name not in frozen]


def _mismatch(trainer: Trainer, checkpoint: Checkpoint) -> str | None:
    possible = _possible_state(trainer)
    for name in [*trainer.weights, SEED, UPDATES]:
        if name not in checkpoint.tensors:
            return f'another model: it lacks "{name}"'
    for name, info in infos_of(checkpoint.tensors).items():
        if name not in possible:
            return f'another model: this one has no "{name}"'
        if info != possible[name]:
            return f'another model: its "{name}" is {info}, and here that is {possible[name]}'
    if checkpoint.model != trainer.structure:
        return "another model: the weights fit, but the nodes differ"
    if checkpoint.optimizer != trainer.optimizer.STATE:
        return f"another optimizer: {checkpoint.optimizer}, not {type(trainer.optimizer).__name__}"
    return None


def _require_same_base(trainer: Trainer, checkpoint: Checkpoint, path: FilePath) -> None:
    """Whether the old values or the new ones are wanted, only the user knows."""
    store, learned = trainer.engine.store, set(checkpoint.learned or ())
    frozen = (name for name in trainer.weights if name not in learned)
    is_same = lambda x: np.array_equal(bytes_of(store[x]), bytes_of(checkpoint.tensors[x]))
    if replaced := [name for name in frozen if not is_same(name)]:
        raise ModelError(
            f"{path} is of a run with other values for the frozen {quoted(replaced)}: give this "
            "run a checkpoint of its own, or go back to the old values with load_checkpoint"
        )


def _require_same_encoding(encoding: Encoding, checkpoint: Checkpoint, path: FilePath) -> None:
    for key, value in encoding.metadata().items():
        if (old := checkpoint.encoding.get(key, value)) != value:
            raise ModelError(f"{path} is of a run with {key} {old:.300}, and not {value:.300}")


def _schedule_start(trainer: Trainer, checkpoint: Checkpoint, is_resuming: bool) -> np.ndarray:
    """Another schedule begins anew, but one that a run is resumed with stands in for the old."""
    stored, updates = checkpoint.tensors[SCHEDULE_START], checkpoint.tensors[UPDATES]
    if checkpoint.schedule in (None, _described(trainer.optimizer)):
        return stored
    if not is_resuming:
        return updates.copy()
    own = trainer.engine.store[SCHEDULE_START]
    return own.copy() if 0 < own <= updates else stored
