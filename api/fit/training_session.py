"""`TrainingSession`: a model, a loss and an optimizer, compiled into one native step."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...frontend.coverage import dependencies
from ...frontend.network import ModelSource
from ...support.arguments import require_count
from ...support.dtypes import infos_of
from ...support.files import FilePath
from ..profile.profile import Profile
from ..profile.profiler import profile
from ..session.options import Options, checked_options
from ..session.session import Session
from ..training.lora import LoRA
from ..training.losses import Loss
from ..training.optimizers import AdamW, Optimizer
from ..training.stopping import exiting_on_termination
from ..training.trainer import Trainer
from ..training.weights import Weights
from .adapter_files import load_adapter, save_adapter
from .checkpoints import Checkpoints
from .datasets import Data, Dataset
from .evaluation import evaluate, predict
from .loop import Fit
from .metrics import Metric, MetricSet
from .selection import Selection


class TrainingSession(Session):
    def __init__(
        self,
        model: ModelSource,
        loss: Loss | str,
        optimizer: Optimizer | None = None,
        *,
        trainable: Sequence[str] | None = None,
        frozen: Sequence[str] | None = None,
        unbatched: Sequence[str] = (),
        lora: LoRA | None = None,
        options: Options | None = None,
    ) -> None:
        """`loss` is a built-in loss, or the name of a scalar in the model. `trainable` and `frozen`
        are glob patterns. Inputs in `unbatched` go whole to every micro-batch."""
        optimizer, options = optimizer or AdamW(), checked_options(options)
        self._trainer = Trainer(model, loss, optimizer, options, trainable, frozen, unbatched, lora)
        self._checkpoints = Checkpoints(self._trainer)
        super().__init__(self._trainer.runner)

    @property
    def trainable(self) -> list[str]:
        """The names of the weights that are trained. A tied matrix is listed once."""
        return list(self._trainer.trainable)

    @property
    def weights(self) -> Weights:
        return self._trainer.weights

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change the hyperparameters. One of the same kind keeps the state."""
        return self._trainer.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._trainer.set_optimizer(optimizer)

    def step(self, feed: Mapping[str, Any], *, fetch: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Make one update from a whole batch. Returns "loss", and the tensors named in `fetch`."""
        with (trainer := self._trainer).ranks.together():
            arrays = self._runner.feeds.convert(feed)
            names = self._runner.names(fetch) if fetch else ()
            return trainer.step(arrays, trainer.batcher.split(arrays), names)

    def gradients(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The gradient of the loss for each trained weight. Nothing changes."""
        with self._trainer.ranks.together():
            return self._trainer.gradients(self._runner.feeds.convert(feed))

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """Run with the current weights, and Dropout and BatchNormalization in inference mode."""
        return self._runner.run(output_names, input_feed)

    def fit(
        self,
        data: Data,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        shuffle: bool = True,
        validation: Data | float | None = None,
        metrics: Iterable[Metric] = (),
        keep_best: str | bool = False,
        patience: int | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        history: FilePath | None = None,
        plot: FilePath | None = None,
        check_numerics: bool = False,
        progress: bool = True,
    ) -> list[dict[str, float]]:
        """Train on a mapping of arrays, on batches, or on a function from the epoch to batches.

        With `resume`, go on from the checkpoint if it exists, or else from where this session
        stopped, until `epochs` are done in all. Returns the metrics of each epoch.
        """
        trainer = self._trainer
        stopping = nullcontext() if checkpoint is None else exiting_on_termination()
        with stopping, trainer.ranks.together():
            training, selection = Dataset(trainer, data, batch_size, shuffle, is_trained=True), None
            if isinstance(validation, int | float):
                held_out = training.split_off(validation)
            else:
                held_out = None if validation is None else Dataset(trainer, validation, batch_size)
            if keep_best or patience is not None:
                watched = keep_best if isinstance(keep_best, str) else "loss"
                waited = None if patience is None else require_count("patience", patience)
                selection = Selection(watched, bool(keep_best), waited)
            return Fit(
                trainer=trainer,
                checkpoints=self._checkpoints,
                data=training,
                validation=held_out,
                metrics=MetricSet(metrics, trainer.loss),
                selection=selection,
                epochs=epochs,
                checkpoint=checkpoint,
                checkpoint_every=checkpoint_every,
                table=history,
                plot=plot,
                check_numerics=check_numerics,
                progress=progress,
            ).run(resume=resume)

    def steps_per_epoch(self, data: Data, *, batch_size: int | None = None) -> int | None:
        """How many updates `fit` makes in each epoch, if the data can tell."""
        return Dataset(self._trainer, data, batch_size, is_trained=True).length

    def evaluate(
        self, data: Data, *, batch_size: int | None = None, metrics: Iterable[Metric] = ()
    ) -> dict[str, float]:
        """The mean "loss" in inference mode, a classifier's "accuracy", and any other metrics."""
        with (trainer := self._trainer).ranks.together():
            return evaluate(
                trainer, Dataset(trainer, data, batch_size), MetricSet(metrics, trainer.loss)
            )

    def predict(
        self, data: Data, *, batch_size: int | None = None, output: str | None = None
    ) -> np.ndarray | list[np.ndarray]:
        """A tensor for every row, in inference mode: by default, the one that the loss judges."""
        trainer, loss = self._trainer, self._trainer.loss
        name = output or (loss.prediction if isinstance(loss, Loss) else self.get_outputs()[0].name)
        reads = dependencies(self._runner.network, [name])
        return predict(trainer, Dataset(trainer, data, batch_size, reads=reads), name)

    def save(self, path: FilePath, *, outputs: Iterable[str] | None = None) -> None:
        """Write an inference model with the current weights, without labels, loss or unused nodes.

        `outputs` names the tensors that it returns, if those are not the model's own."""
        self._trainer.save(path, outputs)

    def save_adapter(self, folder: FilePath) -> None:
        """Write the adapters, and any other trained weights, as PEFT does."""
        save_adapter(self._trainer, folder)

    def load_adapter(self, folder: FilePath) -> None:
        """Take the weights from such a folder. One that does not fit changes nothing."""
        load_adapter(self._trainer, folder)

    def save_checkpoint(self, path: FilePath) -> None:
        """Write the weights, optimizer state, loss scale, random state and position in the data."""
        self._checkpoints.save(path)

    def load_checkpoint(self, path: FilePath) -> None:
        """Go back to a checkpoint. One that is damaged or does not fit changes nothing."""
        self._checkpoints.load(path, is_resuming=False)

    def profile(self, feed: Mapping[str, Any], *, runs: int = 9) -> Profile:
        """Time each kernel of a step. No weight or state changes."""
        trainer, arrays = self._trainer, self._runner.feeds.convert(feed)
        spec = trainer.step_spec(infos_of(arrays), trainer.batcher.split(arrays))
        return profile(trainer.engine, spec, arrays, runs, trainer.scalars())
